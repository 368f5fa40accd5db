"""The error of few-shot learning by prototypes, predicted from the groups' geometry."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxcap.compiling import memory
from jaxcap.core.checks import choice, flat_list, positive
from jaxcap.core.data import as_numbers, check_finite
from jaxcap.core.groups import Groups, Rows, as_rows
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.tables import nan_if_blurred
from jaxcap.core.types import ArrayLike, is_traced, pytree, static
from jaxcap.manifolds.draws import several_groups
from jaxcap.results import files, plotting
from jaxcap.results.plotting import Axes


@pytree
class FewShot(files.Saved):
    """Entry [a, b] of each matrix is for points of group a, when the other group is b.

    With Δ the difference of the means, A and B the covariances, and r = tr A:

    Attributes:
        error: Φ(−`snr`). It is ½ on the diagonal, where a group meets itself.
        snr: (`signal` + `bias`/m)/2, over the root of 1/(`dimension` m) + `overlap_own` +
            (`overlap_other` + `overlap_noise`)/m, for m shots.
        signal: |Δ|²/r.
        bias: tr B/r − 1.
        dimension: each group's participation ratio, r²/tr A².
        overlap_own: ΔᵀAΔ/r².
        overlap_other: ΔᵀBΔ/r².
        overlap_noise: tr AB/r².
        shots: m. If that is a list, it gives `error` and `snr` a first axis.
        groups: their names, in sorted order.

    >>> x = np.array([[[-1, 0], [1, 0]], [[-1, 3], [1, 3]]])
    >>> jaxcap.manifolds.few_shot(x).signal
    array([[0., 9.],
           [9., 0.]])
    """

    error: Any
    snr: Any
    signal: Any
    bias: Any
    dimension: Any
    overlap_own: Any
    overlap_other: Any
    overlap_noise: Any
    shots: Any
    groups: tuple[Any, ...] = static()

    _KIND = "few_shot"

    @property
    def mean_error(self) -> Any:
        """Over all pairs of different groups."""
        return self.error[..., ~np.eye(len(self.groups), dtype=bool)].mean(axis=-1)

    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Axes:
        """Draw a matrix, by default `error`, as a heat map. With several shots, draw its mean."""
        ax, count, name = plotting.axes(ax), len(self.groups), name or "error"
        matrices = {
            k: v for k, v in vars(self).items() if k not in ("dimension", "shots", "groups")
        }
        values = np.where(np.eye(count), np.nan, choice("matrix", name, matrices))
        title = "predicted few-shot error" if name == "error" else name
        if values.ndim > 2:
            means = np.nanmean(values, axis=(1, 2))
            plotting.markers(
                ax, self.shots, means, None, label or "all pairs", plotting.next_look(ax)
            )
            plotting.finish(ax, "shots", title)
            return ax
        image = ax.imshow(values, cmap="magma_r", vmin=min(np.nanmin(values), 0))
        ax.figure.colorbar(image, ax=ax, label=title)
        places = range(0, count, -(-count // 20))
        names = [plotting.plain(str(self.groups[place])) for place in places]
        ax.set_xticks(places, names, rotation=90 if sum(map(len, names)) > 40 else 0)
        ax.set_yticks(places, names)
        ax.set(xlabel="against the group", ylabel="points of the group")
        ax.set_title(plotting.plain(label or ""))
        return ax

    def __repr__(self) -> str:
        heading = f"FewShot: {len(self.groups)} groups"
        if is_traced(self.error):
            return heading
        errors = ", ".join(f"{each:.3g}" for each in np.ravel(self.mean_error))
        return f"{heading}, mean error {errors}"


@standard_arithmetic
def few_shot(x: Rows, groups: Groups = None, shots: ArrayLike = 1) -> FewShot:
    """How often a new point goes to the wrong one of two prototypes. Approximate.

    Each group's prototype is the mean of `shots` random examples, and a point goes to the nearer.
    The formula takes the deciding difference as Gaussian, so errors below 0.01 are rough. It also
    takes a group's points as about equally far from its mean, which matters for one shot. It works
    under `jit` and `grad` in `x`. A plain call computes in float64.

    Args:
        x, groups: as in `capacity`. Each group needs at least two different points.
        shots: the number of examples of each group, or a list of such numbers.

    Returns:
        A `FewShot`, with the error of every pair and the geometry behind it.

    >>> rng = np.random.default_rng(0)
    >>> x = 0.5 * rng.normal(size=(6, 1, 30)) + rng.normal(size=(6, 50, 30))
    >>> [round(float(jaxcap.manifolds.few_shot(x, shots=m).mean_error), 2) for m in (1, 5)]
    [0.24, 0.1]

    References:
        Sorscher, Ganguli and Sompolinsky, PNAS 119, e2200800119 (2022).
    """
    (given, labels), shots = as_rows(x, groups), as_numbers("shots", shots)
    shots = flat_list("shots", shots, positive) if shots.ndim else positive("shots", shots)
    if is_traced(labels):
        raise TypeError("groups decide the shapes of the result, so they cannot be traced")
    check_finite("x", given)
    names, members = several_groups(labels, len(given))
    xp: Any = jnp if is_traced(given) else np
    size = 8.0 * len(names) * (4 * len(given) + 16 * len(names))
    memory.check(size, "few_shot needs", "use fewer groups or points", on_host=xp is np)
    rows = nan_if_blurred(given.astype(float)) if is_traced(given) else np.asarray(given, float)
    places = [np.flatnonzero(members == k) for k in range(len(names))]
    for name, own in zip(names.tolist(), places, strict=True):
        if len(own) < 2 or not (
            is_traced(given) or np.ptp(np.asarray(given[own], float), axis=0).any()
        ):
            raise ValueError(f"the group {name!r} has no two different points, so it has no radius")

    averaging = xp.asarray(
        (members == np.arange(len(names))[:, None]) / np.bincount(members)[members], rows.dtype
    )
    rows = rows - rows[0]
    rows = rows / xp.abs(rows).max()  # no ratio changes, and no fourth power can overflow
    means = averaging @ rows
    residuals = rows - means[members]
    radii = (averaging @ xp.sum(residuals**2, axis=1))[:, None]  # squared
    along = residuals @ means.T
    own = averaging @ (along - along[np.arange(len(rows)), members, None]) ** 2
    products = _covariance_products(residuals, averaging, places)
    lengths = xp.sum(means**2, axis=1)
    distances = (lengths[:, None] + lengths - 2 * means @ means.T) * ~np.eye(len(names), dtype=bool)

    signal, bias = distances / radii, radii.T / radii - 1
    dimension = radii[:, 0] ** 2 / xp.diagonal(products)
    overlaps = own / radii**2, own.T / radii**2, products / radii**2
    m = shots[:, None, None] if np.ndim(shots) else shots
    noise = overlaps[0] + (1 / dimension[:, None] + overlaps[1] + overlaps[2]) / m
    snr = (signal + bias / m) / (2 * noise**0.5)
    error = (jax.scipy if is_traced(snr) else scipy).special.ndtr(-snr)
    return FewShot(error, snr, signal, bias, dimension, *overlaps, shots, tuple(names.tolist()))


def _covariance_products(residuals: Any, averaging: Any, places: list[np.ndarray]) -> Any:
    """tr AB for all pairs: from the covariances, or from the points' overlaps if fewer."""
    xp, (rows, columns) = residuals.__array_namespace__(), residuals.shape
    numbers = min(rows**2, len(places) * columns**2)
    memory.check(16.0 * numbers, "few_shot needs", "use fewer points or features", on_host=xp is np)
    if numbers == rows**2:
        return averaging @ (residuals @ residuals.T) ** 2 @ averaging.T
    parts = (residuals[own] for own in places)
    covariances = xp.stack([(part.T @ part).ravel() / len(part) for part in parts])
    return covariances @ covariances.T

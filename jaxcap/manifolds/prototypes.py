"""The error of few-shot learning by prototypes, predicted from the groups' geometry."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxcap.compiling import memory
from jaxcap.core.checks import check_finite, is_traced, nan_if_blurred, positive
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.types import ArrayLike, Scalar, static
from jaxcap.manifolds.groups import Manifolds, as_rows, group_names
from jaxcap.results import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FewShot:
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
    groups: tuple[Any, ...] = static()

    @property
    def mean_error(self) -> Any:
        """Over all pairs of different groups."""
        return self.error[~np.eye(len(self.groups), dtype=bool)].mean()

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the errors of all pairs as a heat map. Returns the axes."""
        ax, count = plotting.axes(ax), len(self.groups)
        image = ax.imshow(np.where(np.eye(count), np.nan, self.error), cmap="magma_r", vmin=0)
        ax.figure.colorbar(image, ax=ax, label="predicted few-shot error")
        places = range(0, count, -(-count // 20))
        names = [plotting.plain(str(self.groups[place])) for place in places]
        ax.set_xticks(places, names, rotation=90 if sum(map(len, names)) > 40 else 0)
        ax.set_yticks(places, names)
        ax.set(xlabel="against the group", ylabel="points of the group")
        return ax

    def __repr__(self) -> str:
        is_plain = not is_traced(self.error) and np.ndim(self.error) == 2
        return f"FewShot: {len(self.groups)} groups" + (
            f", mean error {self.mean_error:.3g}" if is_plain else ""
        )


@standard_arithmetic
def few_shot(x: Manifolds, groups: ArrayLike | None = None, shots: Scalar = 1) -> FewShot:
    """How often a new point goes to the wrong one of two prototypes. Approximate.

    Each group's prototype is the mean of `shots` random examples, and a point goes to the nearer.
    The formula takes the deciding difference as Gaussian, so errors below 0.01 are rough. It also
    takes a group's points as about equally far from its mean, which matters for one shot. It works
    under `jit` and `grad` in `x`. A plain call computes in float64.

    Args:
        x, groups: as in `capacity`. Each group needs at least two different points.
        shots: the number of examples of each group.

    Returns:
        A `FewShot`, with the error of every pair and the geometry behind it.

    >>> rng = np.random.default_rng(0)
    >>> x = 0.5 * rng.normal(size=(6, 1, 30)) + rng.normal(size=(6, 50, 30))
    >>> [round(float(jaxcap.manifolds.few_shot(x, shots=m).mean_error), 2) for m in (1, 5)]
    [0.24, 0.1]

    References:
        Sorscher, Ganguli and Sompolinsky, PNAS 119, e2200800119 (2022).
    """
    (given, labels), shots = as_rows(x, groups), positive("shots", shots)
    if is_traced(labels):
        raise TypeError("groups decide the shapes of the result, so they cannot be traced")
    check_finite("x", given)
    names, members = group_names(labels, len(given))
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
    noise = overlaps[0] + (1 / dimension[:, None] + overlaps[1] + overlaps[2]) / shots
    snr = (signal + bias / shots) / (2 * noise**0.5)
    error = (jax.scipy if is_traced(snr) else scipy).special.ndtr(-snr)
    return FewShot(error, snr, signal, bias, dimension, *overlaps, tuple(names.tolist()))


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

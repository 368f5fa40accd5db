"""The critical dimension as a pure function, to train on."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling.programs import call
from jaxcap.core.checks import flag, non_negative, whole_number
from jaxcap.core.data import check_finite, one_per_row
from jaxcap.core.groups import Groups, Rows, as_rows
from jaxcap.core.precision import in_float64, standard_arithmetic
from jaxcap.core.random import as_key
from jaxcap.core.tables import as_inputs, nan_if_blurred, without_last_bits
from jaxcap.core.types import ArrayLike, Scalar, is_traced
from jaxcap.manifolds.draws import (
    GroupLabels,
    Labelling,
    about_mean,
    as_labelling,
    several_groups,
    with_constant,
    with_narrow_gaps,
)
from jaxcap.solvers.cone import Projection, prepare, project


@standard_arithmetic
def critical_dimension(
    x: Rows,
    groups: Groups = None,
    key: Array | None = None,
    *,
    draws: int = 16,
    kappa: Scalar = 0.0,
    labels: GroupLabels = "balanced",
    center: bool = True,
) -> Array:
    """The critical dimension N*, as a function that works under `jit`, `vmap` and `grad`.

    N* is the number of groups divided by their `capacity`.

    Each draw projects a Gaussian vector t onto the weights that separate the groups, and gives the
    squared distance |v − t|² to the projection v. Let S be the matrix of the constraints and a
    their Lagrange multipliers, so that t − v = Sᵀa. The derivative in S is 2 a vᵀ, so the gradient
    costs no second solve. Where the groups cannot be separated v tends to be 0, and so does the
    gradient. Start with enough features to avoid that. There is no second derivative.

    Args:
        x, groups, kappa, labels, center: as in `capacity`. `x`, `groups` and `kappa` may be traced.
            It computes in the precision of `x`.
        key: a JAX key. Use a new one at each step of training; None means a fixed one.
        draws: how many labellings and Gaussian vectors to average over.

    Returns:
        One number. It is NaN if a projection fails its check, and infinite if `kappa` is positive
        and a labelling cannot be separated.

    >>> x = jax.random.normal(jax.random.key(0), (4, 3, 20))
    >>> loss = jax.value_and_grad(jaxcap.manifolds.critical_dimension)
    >>> before, gradient = loss(x)
    >>> print(loss(x - 0.5 * gradient)[0] < before)
    True

    References:
        Wakhloo, Sussman and Chung, Phys. Rev. Lett. 131, 027301 (2023).
    """
    draws, kappa = whole_number("draws", draws), non_negative("kappa", kappa)
    return _of_rows(*as_rows(x, groups), key, draws, kappa, labels, center)


@in_float64(unless_narrow="x")
def _of_rows(
    x: ArrayLike,
    groups: Any,
    key: Array | None,
    draws: int,
    kappa: Scalar,
    labels: GroupLabels,
    center: bool,
) -> Array:
    center = flag("center", center)
    if center and isinstance(x, np.ndarray) and x.dtype == np.float64:
        check_finite("x", x)
        x = without_last_bits(x, x.dtype)
        x = x - x[0]  # before JAX rounds it
    rows = as_inputs(x)
    rows = nan_if_blurred(rows) if center and is_traced(rows) else rows
    if is_traced(groups):
        groups = one_per_row("groups", groups, len(rows))
        names, members = None, jnp.unique(groups, size=len(rows), return_inverse=True)[1]
    else:
        names, members = several_groups(groups, len(rows))
    labelling = as_labelling(labels, members, names, draws, center)
    return call(_mean_square, rows, labelling, as_key(key), kappa, draws=draws, center=center)


def _mean_square(
    rows: Array, labelling: Labelling, key: Array, kappa: Scalar, draws: int, center: bool
) -> Array:
    rows = jnp.where(kappa == 0, with_narrow_gaps(rows, center), rows)
    rows = about_mean(rows, labelling.members) if center else rows
    rows = with_constant(rows) if labelling.has_bias else rows
    signs, ts = jax.vmap(lambda index: labelling.draw(key, index, rows))(jnp.arange(draws))
    return _squares(rows, jnp.asarray(kappa, rows.dtype), signs, ts).mean()


@jax.custom_jvp
def _squares(rows: Array, kappa: Array, signs: Array, ts: Array) -> Array:
    return _projections(rows, kappa, signs, ts).square


@_squares.defjvp
@standard_arithmetic
def _squares_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (rows, _, signs, ts), (d_rows, d_kappa, _, _) = primals, tangents
    found = _projections(*primals)
    multipliers = jnp.where(jnp.isfinite(found.square)[:, None], found.multipliers, jnp.nan)
    vs = ts - (signs * multipliers) @ rows
    by_rows = jnp.sum((signs * multipliers) @ d_rows * vs, axis=1)
    return found.square, 2 * (by_rows + multipliers.sum(axis=1) * d_kappa)


@jax.custom_jvp
def _projections(rows: Array, kappa: Array, signs: Array, ts: Array) -> Projection:
    points = prepare(rows, with_gram=False)
    found = lax.map(lambda draw: project(points, draw[0], draw[1], kappa), (signs, ts))
    # Rows that are not finite would be ignored by the solver's comparisons.
    return found._replace(square=jnp.where(jnp.isfinite(rows).all(), found.square, jnp.nan))


@_projections.defjvp
def _refuse(*_: object) -> NoReturn:
    raise TypeError("critical_dimension has a first derivative only")

"""Groups of points, and the random problem behind their capacity."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.checks import choice
from jaxcap.core.data import as_table
from jaxcap.core.groups import Groups, Rows, as_dichotomies, as_groups, as_rows
from jaxcap.core.norms import wide_norm
from jaxcap.core.precision import epsilon
from jaxcap.core.random import normal, signs
from jaxcap.core.tables import without_rounding
from jaxcap.core.types import ArrayLike, Count, pytree, refuse_traced, static
from jaxcap.engine.program import trial_keys
from jaxcap.tasks.data import balanced_signs


class Manifolds(NamedTuple):
    """Checked float64 rows, each group's together."""

    rows: np.ndarray
    members: np.ndarray  # each row's group, as an index into `names`
    names: np.ndarray
    order: np.ndarray  # each row's place in the user's table

    @classmethod
    def checked(cls, x: Rows, groups: Groups) -> "Manifolds":
        rows, groups = as_rows(x, groups)
        refuse_traced((rows, groups), "use jaxcap.manifolds.critical_dimension")
        table = without_rounding(as_table(rows), rows.dtype)
        names, members = several_groups(groups, len(table))
        if np.all(table[1] == table[0]) and np.all(table == table[0]):
            raise ValueError("all rows of x are equal, so there is nothing to separate")
        order = np.argsort(members, kind="stable")
        if np.any(np.diff(members) < 0):
            table, members = table[order], members[order]
        return cls(np.ascontiguousarray(table), members, names, order)

    def fingerprint(self) -> str:
        """What tells a checkpoint of other data, without storing the data."""
        return fingerprint(self.rows, self.members, self.names)


def several_groups(groups: Groups, rows: int) -> tuple[np.ndarray, np.ndarray]:
    names, members = as_groups(groups, rows)
    if len(names) < 2:
        raise ValueError("there is only one group, and separating takes at least two")
    return names, members


GroupLabels: TypeAlias = str | ArrayLike | Mapping[Hashable, Hashable]

_IS_BALANCED = {"balanced": True, "random": False}
# The constant input is so many times the longest row. Its weight then changes N* by about 0.1%.
_CONSTANT = 32


@pytree
class Labelling:
    """How the rows get their signs."""

    members: Array | np.ndarray  # each row's group, from 0 up
    given: np.ndarray | None  # shape (labellings, groups), taken in turn
    is_balanced: bool = static()
    has_bias: bool = static(False)  # whether the rows end with the column of `with_constant`

    def draw(self, key: Array, index: Count, like: Array) -> tuple[Array, Array]:
        """Draw number `index` of the signs and of t, for rows of the shape and type of `like`."""
        label_key, t_key = trial_keys(key, index)
        (rows, columns), dtype = like.shape, like.dtype
        if self.given is not None:
            labels = jnp.asarray(self.given, dtype)[index % len(self.given)]
        elif self.is_balanced:
            labels = balanced_signs(label_key, rows, jnp.max(self.members) + 1, dtype)
        else:
            labels = signs(label_key, (rows,), dtype)
        t = normal(t_key, (columns,), dtype)
        return labels[self.members], t.at[-1].set(0) if self.has_bias else t


def as_labelling(
    labels: GroupLabels,
    members: Array | np.ndarray,
    names: np.ndarray | None,
    draws: int,
    center: bool,
) -> Labelling:
    """`names` is None where the groups are traced."""
    if isinstance(labels, str):
        return Labelling(members, None, choice("labels", labels, _IS_BALANCED))
    if names is None:
        raise ValueError("given labels need groups that are not traced")
    given = as_dichotomies("labels", labels, names)
    if len(given) > draws:
        raise ValueError(f"{len(given)} labellings need at least as many draws, not {draws}")
    # Centring stands in for a bias only if the two labels have about equally many groups.
    return Labelling(members, given, False, center and bool(np.abs(given.sum(axis=1)).max() > 1))


def with_narrow_gaps(rows: Any, center: bool) -> Any:
    """Columns rescaled so that none is lost beside much larger ones. It holds only for κ = 0.

    As the ratio between two sets of columns grows, N* soon reaches a limit. So a wide gap in their
    sizes is narrowed to one at which that limit is reached. Columns that are as small as the
    rounding of the largest may be nothing else, and stay as they are.
    """
    xp = jnp if isinstance(rows, Array) else np
    fixed, eps = jax.lax.stop_gradient(rows) if xp is jnp else rows, epsilon(rows)
    largest = xp.abs(fixed).max(axis=0)
    sizes = xp.ptp(fixed, axis=0) if center else largest
    sizes = xp.where(sizes > 8 * eps * largest, sizes, 0)  # or else constant but for rounding
    order = xp.argsort(-sizes)
    falling = sizes[order]
    powers = xp.log2(xp.where(falling > 0, falling, 1))
    widest = math.log2(0.05 / eps**0.5)  # the solver squares a ratio, and must still resolve it
    excess = xp.ceil(xp.maximum(-xp.diff(powers, prepend=powers[:1]) - widest, 0))
    raised = xp.cumsum(xp.where(falling > eps**0.9 * falling[0], excess, 0))[xp.argsort(order)]
    return rows * xp.ldexp(xp.ones_like(sizes), xp.where(sizes > 0, raised, 0).astype(np.int32))


def about_mean(rows: Array, members: Array | np.ndarray) -> Array:
    """The rows less the mean of the groups' centres, so that no group counts for its size.

    A row that is that mean but for rounding becomes exactly 0.
    """
    shares = 1 / jnp.bincount(members, length=len(rows))[members].astype(rows.dtype)
    rows = rows - rows[0]  # so that a large offset does not round the mean
    rows = rows - shares @ rows / shares.sum()
    lengths = jax.lax.stop_gradient(wide_norm(rows))
    return jnp.where((lengths < 8 * epsilon(rows) * lengths[0])[:, None], 0, rows)


def with_constant(rows: Array) -> Array:
    """One more column, so large that its weight is a bias of almost no cost."""
    size = _CONSTANT * jax.lax.stop_gradient(wide_norm(rows).max())
    return jnp.column_stack([rows, jnp.full(len(rows), size)])

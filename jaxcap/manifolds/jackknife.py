"""The jackknife: how N* changes when some of the groups, or of their points, are deleted."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.checks import choice
from jaxcap.core.labels import as_categories
from jaxcap.core.norms import wide_norm
from jaxcap.core.precision import epsilon
from jaxcap.core.types import ArrayLike
from jaxcap.manifolds.groups import Manifolds
from jaxcap.solvers.cone.projection import Points

COVERS = {"draws": "over draws", "points": "over new points", "groups": "over new groups"}
_MOST_GROUP_PARTS, _POINT_PARTS = 10, 5
_LEAST_GROUPS, _LEAST_POINTS = 4, 3


class Parts(NamedTuple):
    """All parts are of one size, since N* depends on it. What is left over is never deleted."""

    of_row: np.ndarray  # −1 for those
    number: int
    fraction: float  # of the groups or the points, that one part holds
    sets: int = 1  # the parts fall into so many sets, and the draws take those in turn

    @classmethod
    def of(
        cls, over: str, data: Manifolds, trial_ids: ArrayLike | None, seed: int
    ) -> "Parts | None":
        choice("value of over", over, COVERS)
        ids = np.arange(len(data.rows)) if trial_ids is None else trial_ids
        trials = as_categories("trial_ids", ids, len(data.rows))[1][data.order]
        if over == "draws":
            return None
        return cls._of_groups(data, seed) if over == "groups" else cls._of_points(data, trials)

    @classmethod
    def _of_groups(cls, data: Manifolds, seed: int) -> "Parts":
        if (groups := len(data.names)) < _LEAST_GROUPS:
            raise ValueError(f'over="groups" needs at least {_LEAST_GROUPS} groups, not {groups}')
        size = -(-groups // _MOST_GROUP_PARTS)
        parts = np.random.default_rng(seed).permutation(groups) // size
        # Among many groups a deletion costs most of a fresh solution, so each draw does only half.
        sets = 2 if size > 1 and groups // size > 6 else 1
        count = groups // size // sets * sets
        return cls(np.where(parts < count, parts, -1)[data.members], count, size / groups, sets)

    @classmethod
    def _of_points(cls, data: Manifolds, trials: np.ndarray) -> "Parts":
        by_group = [trials[data.members == k] for k in range(len(data.names))]
        places = np.concatenate([np.unique(own, return_inverse=True)[1] for own in by_group])
        sizes = np.array([places[data.members == k].max() + 1 for k in range(len(data.names))])
        if sizes.min() < _LEAST_POINTS:
            unit = "points" if trials.max() + 1 == len(trials) else "trials"
            raise ValueError(
                f'over="points" needs at least {_LEAST_POINTS} {unit} '
                f"in every group, but {data.names[sizes.argmin()].item()!r} has {sizes.min()}"
            )
        count = int(min(_POINT_PARTS, sizes.min()))
        is_deleted = places < (sizes // count * count)[data.members]
        return cls(
            np.where(is_deleted, places % count, -1), count, float(np.mean(sizes // count / sizes))
        )

    def weights(self, members: np.ndarray) -> np.ndarray:
        """By set and part, each remaining row's weight in the mean of the remaining centres."""
        is_kept = self.of_row != np.arange(self.number)[:, None]
        sizes = np.array([np.bincount(members, kept)[members] for kept in is_kept])
        weights = is_kept / np.maximum(sizes, 1)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights.reshape(self.sets, -1, len(members))


def deletions(points: Points, weights: Array, center: bool) -> tuple[Array, Array, Array]:
    """The arguments of `moved`, by set and part."""
    rows = points.directions * points.lengths[:, None]
    origins = center * weights @ rows
    lengths = lax.map(lambda some: lax.map(lambda origin: wide_norm(rows - origin), some), origins)
    # A row at the new origin has no direction. It stays zero, with a length of one.
    lengths = jnp.where(lengths > 8 * epsilon(rows) * points.lengths, lengths, 1)
    return origins, origins @ points.directions.T, jnp.where(weights > 0, lengths, jnp.inf)


def deviations(table: np.ndarray) -> np.ndarray:
    """From N* by draw and deleted part, each part's effect on ln N* within each draw."""
    relative = table / table.mean()
    return relative - relative.mean(axis=1, keepdims=True)


def variance(effects: np.ndarray, fraction: float) -> Any:
    """That of ln N* over new data, from its `deviations`, less the noise of the draws."""
    draws, parts = effects.shape
    if draws < 2:
        return np.nan
    squares = np.sum(effects.mean(axis=0) ** 2 - effects.var(axis=0, ddof=1) / draws)
    return (1 - fraction) ** 2 / (fraction * (parts - 1)) * squares

"""What a recording's design allows: its blocks, its folds, and the shuffles that it keeps valid."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxcap.core.checks import choice, warn, whole_number
from jaxcap.core.groups import per_unit
from jaxcap.core.labels import as_categories, as_cells
from jaxcap.core.types import ArrayLike
from jaxcap.decoding.recording import Recording

# With fewer arrangements of the blocks, no shuffle test can be trusted to reach p = 0.05.
_LEAST_ARRANGEMENTS = 40
DRIFT = "this design cannot tell what differs between its blocks from drift"


class Blocks(NamedTuple):
    """Runs of trials, in the order of time. Conditions that meet in blocks are of one kind."""

    of_trial: np.ndarray
    kinds: np.ndarray  # of each block
    condition_kinds: np.ndarray

    @classmethod
    def checked(cls, blocks: ArrayLike, recording: Recording) -> "Blocks":
        names, of_row = as_categories("blocks", blocks, len(recording.members))
        turns = np.unique(of_row, return_index=True)[1].argsort().argsort()
        of_trial = turns[recording.per_trial("blocks", of_row, names)]
        conditions = recording.conditions
        holds = scipy.sparse.csr_array((np.ones(len(of_trial)), (of_trial, conditions)))
        condition_kinds = scipy.sparse.csgraph.connected_components(holds.T @ holds)[1]
        firsts = np.unique(of_trial, return_index=True)[1]
        return cls(of_trial, condition_kinds[conditions[firsts]], condition_kinds)

    def folds(self, most: int = 10) -> np.ndarray:
        """Each block's. They are runs of blocks, with room for two of each kind."""
        count = np.clip(len(self.kinds) // (2 * (self.kinds.max() + 1)), 2, most)
        return np.arange(len(self.kinds)) * count // len(self.kinds)

    def is_confounded(self, strata: np.ndarray) -> bool:
        """Whether the kinds have too few arrangements within the blocks' strata. It warns."""
        counts = np.zeros((strata.max() + 1, self.kinds.max() + 1))
        np.add.at(counts, (strata, self.kinds), 1)
        log_factorial = scipy.special.gammaln(counts + 1).sum()
        log_count = scipy.special.gammaln(counts.sum(axis=1) + 1).sum() - log_factorial
        if is_few := self.kinds.any() and log_count < np.log(_LEAST_ARRANGEMENTS - 0.5):
            count = round(np.exp(log_count))
            warn(f"{DRIFT}: its {len(self.kinds)} blocks have only {count} arrangements")
        return bool(is_few)


class Folds(NamedTuple):
    """A shuffle moves conditions between trials, so every fold's rows serve for all shuffles."""

    of_trial: np.ndarray
    conditions: np.ndarray  # of each trial
    strata: np.ndarray  # the trials among which conditions are shuffled
    seed: int
    blocks: Blocks | None = None
    block_strata: np.ndarray | None = None  # the blocks among which kinds are shuffled

    @classmethod
    def checked(
        cls, folds: Any, blocks: Any, within: Any, recording: Recording, seed: int
    ) -> "Folds":
        names, conditions = [within] if isinstance(within, str) else within, recording.conditions
        kept = [choice("variable", name, recording.variables) for name in names]
        runs = None if blocks is None else Blocks.checked(blocks, recording)
        if as_cells("folds", folds).ndim:
            fold_names, of_row = as_categories("folds", folds, len(recording.members))
            of_trial = recording.per_trial("folds", of_row, fold_names)
            if runs is not None:
                named_blocks = as_categories("blocks", blocks, len(of_row))
                per_unit("folds", of_row, fold_names, "block", named_blocks)
        elif runs is None:
            of_trial = _dealt(whole_number("folds", folds, least=2), recording, seed)
        else:
            of_trial = runs.folds(whole_number("folds", folds, least=2))[runs.of_trial]
        if not of_trial.any():
            raise ValueError("there is only one fold or block, which leaves none to train on")
        among = of_trial if runs is None else runs.of_trial
        strata = _combinations(among, *(levels[conditions] for levels in kept))
        if runs is None:
            return cls(of_trial, conditions, strata, seed)
        if np.ptp(np.bincount(runs.condition_kinds)):
            raise ValueError(
                "what varies within blocks must be crossed with what varies between them, but the "
                "kinds of block hold different numbers of conditions"
            )
        firsts, by_kind = np.unique(runs.of_trial, return_index=True)[1], _by_kind(runs)
        between = [levels for levels in kept if not np.ptp(levels[by_kind], axis=1).any()]
        columns = [of_trial, *(levels[conditions] for levels in between)]
        block_strata = _combinations(*(column[firsts] for column in columns))
        return cls(of_trial, conditions, strata, seed, runs, block_strata)

    @property
    def number(self) -> int:
        return int(self.of_trial.max()) + 1

    def is_trained(self) -> np.ndarray:
        """By fold and condition, whether the other folds have any of its trials."""
        counts = np.zeros((self.number, self.conditions.max() + 1))
        np.add.at(counts, (self.of_trial, self.conditions), 1)
        return counts < counts.sum(axis=0)

    def can_shuffle(self) -> bool:
        among_trials = _combinations(self.strata, self.conditions).max() > self.strata.max()
        if among_trials or self.blocks is None or self.block_strata is None:
            return among_trials
        return bool(self.blocks.kinds.any())  # if they cannot move, there has been a warning

    def shuffled(self, index: int) -> np.ndarray:
        """Each trial's condition. Blocks trade their kinds, and keep what varies within them."""
        rng = np.random.default_rng([self.seed, 1, index])
        conditions = _permuted(self.conditions, self.strata, rng)
        if self.blocks is None or self.block_strata is None:
            return conditions
        by_kind, kinds = _by_kind(self.blocks), _permuted(self.blocks.kinds, self.block_strata, rng)
        ranks = by_kind.ravel().argsort() % by_kind.shape[1]
        return by_kind[kinds[self.blocks.of_trial], ranks[conditions]]

    def effective_trials(self, weights: np.ndarray, is_between: np.ndarray) -> np.ndarray:
        """For the interval of an accuracy that gives the conditions these weights, by row.

        They are halved, since the folds share their training rows. That factor is empirical.
        """
        variances = np.sum(weights**2 / np.bincount(self.conditions), axis=-1)
        if self.blocks is not None and self.blocks.kinds.any():
            of_kinds = weights[..., _by_kind(self.blocks)].sum(axis=-1) ** 2
            between = of_kinds @ (1 / np.bincount(self.blocks.kinds))
            variances = np.where(is_between, between, variances)
        return 1 / (2 * variances)

    def is_between(self, signs: np.ndarray) -> np.ndarray:
        """Whether each dichotomy keeps all the conditions of each kind of block on one side."""
        if self.blocks is None:
            return np.zeros(len(signs), bool)
        return ~np.ptp(signs[:, _by_kind(self.blocks)], axis=2).any(axis=1)


def _dealt(count: int, recording: Recording, seed: int) -> np.ndarray:
    """Each trial's fold. Each condition's trials are assigned to them in a random order."""
    conditions, sizes = recording.conditions, np.bincount(recording.conditions)
    if (least := int(sizes.min())) < count:
        remedy = f"pass folds={least}" if least > 1 else "cross-validation needs at least 2"
        raise ValueError(
            f"the condition {recording.names[sizes.argmin()].item()!r} has {least} "
            f"trial{'s' * (least > 1)}, too few for {count} folds; {remedy}"
        )
    order = np.lexsort([np.random.default_rng([seed, 0]).random(len(conditions)), conditions])
    return np.argsort(order) % count


def _by_kind(blocks: Blocks) -> np.ndarray:
    """The conditions, with a row for each kind."""
    return np.argsort(blocks.condition_kinds, kind="stable").reshape(blocks.kinds.max() + 1, -1)


def _combinations(*columns: np.ndarray) -> np.ndarray:
    return np.unique(np.transpose(columns), axis=0, return_inverse=True)[1].ravel()


def _permuted(values: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    permuted, order = np.empty_like(values), np.lexsort([rng.random(len(values)), strata])
    permuted[np.argsort(strata, kind="stable")] = values[order]
    return permuted

"""`decode`: cross-validated accuracy, with a null from shuffled trials."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.data import check_same_order
from jaxcap.core.groups import Groups, Rows
from jaxcap.core.labels import as_categories, as_cells
from jaxcap.core.random import as_seed
from jaxcap.core.types import ArrayLike
from jaxcap.decoding.decoder import (
    SIDE_BY_SIDE,
    Decoder,
    condition_weights,
    correctness,
    warn_if_unconverged,
    working_bytes,
)
from jaxcap.decoding.recording import Dichotomies, DichotomiesLike, Recording
from jaxcap.decoding.results import Decoding
from jaxcap.engine.checkpoint import saved_or_begun
from jaxcap.engine.program import Program, Trial
from jaxcap.engine.progress import report
from jaxcap.engine.run import run, run_each
from jaxcap.results.files import PathLike
from jaxcap.solvers.readouts import Basis

_MOST_IN_A_BLOCK = 25  # shuffles


class _Folds(NamedTuple):
    """A shuffle moves conditions between trials, so every fold's rows and basis serve for all."""

    recording: Recording
    signs: np.ndarray
    decoder: Decoder
    of_trial: np.ndarray
    strata: np.ndarray  # the trials among which conditions are shuffled
    bases: dict[int, Basis]
    seed: int
    block: int


def decode(
    x: Rows,
    conditions: Groups = None,
    dichotomies: DichotomiesLike = None,
    trial_ids: ArrayLike | None = None,
    folds: int | ArrayLike = 10,
    loss: str = "squared_hinge",
    C: float = 1.0,
    standardize: bool = True,
    shuffles: int = 100,
    seed: int = 0,
    *,
    variables: Mapping[str, ArrayLike] | None = None,
    within: str | Sequence[str] = (),
    checkpoint: PathLike | None = None,
) -> Decoding:
    """The cross-validated accuracy of a linear decoder for each dichotomy, and its p-value.

    Both sides count equally, in training and in the accuracy, and so do the conditions within a
    side, however many rows they have. Chance is therefore ½.

    Args:
        x: the activity, with shape (rows, neurons). Without `conditions` it is one (rows, neurons)
            array for each condition, as in `manifolds.capacity`.
        conditions: each row's condition, under any names. A data frame or a dictionary of columns
            names several variables, and each combination of their values is a condition.
        dichotomies: by default all the balanced ones. Or else: an array of shape (count,
            conditions) of ±1, with the conditions in sorted order; a dictionary from names to such
            rows; a list of names of variables; or a number of balanced ones to sample.
        trial_ids: each row's trial, if trials have several rows. Those rows then stay together in
            the folds and in the shuffles. Without it, correlated rows give false discoveries.
        folds: how many, or each row's fold.
        loss: "squared_hinge", as in scikit-learn's `LinearSVC`, or "square", which is far quicker.
        C: the weight of the loss against the penalty (|w|² + b²)/2.
        standardize: scale each neuron by the mean and deviation of the training rows.
        shuffles: the size of the null distribution. The least p-value is 1/(`shuffles` + 1).
        seed: decides the folds, the shuffles and any sample of dichotomies.
        variables: more named variables, each with a value for each row or for each condition.
            They label their dichotomies.
        within: names of variables whose values a shuffle keeps. That tests the other variables
            when these are coded too.
        checkpoint: a file that keeps the accuracies and the finished shuffles, from which the same
            call goes on.

    Returns:
        A `Decoding`.

    >>> rng = np.random.default_rng(0)
    >>> trials = {"context": np.arange(80) // 40, "stimulus": np.arange(80) % 2}
    >>> x = rng.normal(size=(80, 12)) + 2 * trials["context"][:, None]
    >>> result = jaxcap.decoding.decode(x, trials, shuffles=19)
    >>> print(result.labels[0], result.accuracy[0], result.p_value[0])
    context 1.0 0.05

    References:
        Bernardi, Benna, Rigotti, Munuera, Fusi and Salzman, Cell 183, 954 (2020).
    """
    decoder, seed = Decoder.checked(loss, C, standardize), as_seed(seed)
    shuffles = whole_number("shuffles", shuffles, least=0)
    check_same_order(x=x, folds=folds)
    recording = Recording.checked(x, conditions, trial_ids, variables, decoder.standardize)
    decoder.check_scale(recording.x)
    chosen = Dichotomies.checked(dichotomies, recording, seed)
    of_trial = _folds(folds, recording, seed)
    (rows, neurons), count = recording.x.shape, int(of_trial.max()) + 1
    strata = _strata(of_trial, within, recording)
    conditions_of_trials = recording.per_trial("conditions", recording.members, recording.names)
    if shuffles and len(np.unique([strata, conditions_of_trials], axis=1).T) == strata.max() + 1:
        raise ValueError(
            "shuffles stay within a fold and the values of `within`, and there no two conditions "
            "meet; use folds that mix conditions, or shuffles=0"
        )
    block = min(-(-SIDE_BY_SIDE // len(chosen.signs)), _MOST_IN_A_BLOCK)
    each = working_bytes(rows, neurons) + 8 * 4 * rows * block * len(chosen.signs)
    kept = 8 * (count * rows * min(rows, neurons + 1) + len(chosen.signs) * shuffles)
    memory.check(
        each + kept, "decoding needs", "use fewer folds, rows or dichotomies", on_host=True
    )

    plan = _Folds(recording, chosen.signs, decoder, of_trial, strata, {}, seed, block)
    settings = recording.settings(seed) | decoder._asdict()
    settings |= {"folds": count, "shuffled among": fingerprint(strata)}
    empty = Decoding(
        conditions=recording.names,
        dichotomies=chosen.signs,
        labels=chosen.labels,
        drawn_from=chosen.drawn_from,
        accuracy=np.full(len(chosen.signs), np.nan),
        arrays={"null_accuracy": np.empty((len(chosen.signs), 0))},
        settings=settings,
    )

    def each_fold(work: Trial) -> np.ndarray:
        program = Program(work, plan, on_host=True, host_bytes=each)
        return run_each(program, count, np.dtype(float), "fold", "")

    def observe() -> Decoding:
        each_fold(_prepare_fold)
        return dataclasses.replace(empty, accuracy=each_fold(_observe_fold).sum(axis=-1).round(12))

    saved = saved_or_begun(checkpoint, empty, observe)
    result = dataclasses.replace(empty, accuracy=saved.accuracy)
    if saved.trials < shuffles and not plan.bases:  # the accuracies came from the checkpoint
        each_fold(_prepare_fold)
    if shuffles:
        shuffling = Program(_shuffle_block, plan, on_host=True, host_bytes=each, block=block)
        result = run(result, shuffling, dict, shuffles, checkpoint)
    warn_if_unconverged(result.failed)
    return result


def _folds(folds: Any, recording: Recording, seed: int) -> np.ndarray:
    """Each trial's fold. Each condition's trials are dealt out in a random order."""
    names = recording.names.tolist()
    conditions = recording.per_trial("conditions", recording.members, recording.names)
    if as_cells("folds", folds).ndim:
        fold_names, of_row = as_categories("folds", folds, len(recording.x))
        of_trial = recording.per_trial("folds", of_row, fold_names)
        for index, name in enumerate(names):
            if not np.ptp(of_trial[conditions == index]):
                raise ValueError(
                    f"all trials of the condition {name!r} are in one fold, which leaves none of "
                    "them to train on"
                )
        return of_trial
    count, sizes = whole_number("folds", folds, least=2), np.bincount(conditions)
    if (least := int(sizes.min())) < count:
        remedy = f"pass folds={least}" if least > 1 else "cross-validation needs at least 2"
        raise ValueError(
            f"the condition {names[sizes.argmin()]!r} has {least} trial{'s' * (least > 1)}, too "
            f"few for {count} folds; {remedy}"
        )
    order = np.lexsort([np.random.default_rng([seed, 0]).random(len(conditions)), conditions])
    return np.argsort(order) % count


def _strata(folds: np.ndarray, within: str | Sequence[str], recording: Recording) -> np.ndarray:
    conditions = recording.per_trial("conditions", recording.members, recording.names)
    names = [within] if isinstance(within, str) else within
    levels = [choice("variable", name, recording.variables)[conditions] for name in names]
    return np.unique(np.transpose([folds, *levels]), axis=0, return_inverse=True)[1].ravel()


def _prepare_fold(plan: _Folds, fold: int) -> np.ndarray:
    """It leaves the fold's basis in the plan, and has no arrays to give."""
    is_test = plan.of_trial[plan.recording.trials] == fold
    plan.bases[fold] = plan.decoder.basis(plan.recording.x, is_test)
    return np.empty(0)


def _observe_fold(plan: _Folds, fold: int) -> np.ndarray:
    return _fold_accuracy(plan, fold, plan.recording.members[None])[:, 0]


def _shuffle_block(plan: _Folds, block: int) -> dict[str, np.ndarray]:
    recording, in_place = plan.recording, np.argsort(plan.strata, kind="stable")
    conditions = recording.per_trial("conditions", recording.members, recording.names)
    shuffled = np.empty((plan.block, len(conditions)), int)
    for row, shuffle in zip(shuffled, block * plan.block + np.arange(plan.block), strict=True):
        scores = np.random.default_rng([plan.seed, 1, int(shuffle)]).random(len(row))
        row[in_place] = conditions[np.lexsort([scores, plan.strata])]
    accuracy = np.zeros((len(plan.signs), plan.block))
    for fold in range(len(plan.bases)):
        accuracy += _fold_accuracy(plan, fold, shuffled[:, recording.trials])
        report(plan.block / len(plan.bases))
    return {"null_accuracy": accuracy}


def _fold_accuracy(plan: _Folds, fold: int, members: np.ndarray) -> np.ndarray:
    """A fold's part of the accuracy, for each dichotomy and each row of `members`."""
    is_test = plan.of_trial[plan.recording.trials] == fold
    fields = plan.decoder.fields(plan.bases[fold], plan.signs, members[:, ~is_test])
    sides = np.moveaxis(plan.signs[:, members[:, is_test]], 0, 1)
    weights = np.array([1 / np.bincount(each)[each[is_test]] for each in members])
    parts = np.moveaxis(condition_weights(plan.signs)[:, members[:, is_test]], 0, 1)
    return np.einsum("adr,ar->da", correctness(sides * fields) * parts, weights)

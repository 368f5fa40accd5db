"""`decode` and `classify`: cross-validated accuracy, with a null from shuffled trials."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.checks import whole_number
from jaxcap.core.data import check_same_order
from jaxcap.core.groups import Groups, Rows
from jaxcap.core.random import as_seed
from jaxcap.core.types import ArrayLike
from jaxcap.decoding.decoder import (
    SIDE_BY_SIDE,
    Decoder,
    balanced,
    correctness,
    row_shares,
    warn_if_unconverged,
    working_bytes,
)
from jaxcap.decoding.design import DRIFT, Folds
from jaxcap.decoding.recording import Dichotomies, DichotomiesLike, Recording
from jaxcap.decoding.results import Classification, Decoding
from jaxcap.engine.checkpoint import saved_or_begun
from jaxcap.engine.program import Program, Trial
from jaxcap.engine.progress import report
from jaxcap.engine.run import run, run_each
from jaxcap.results.files import PathLike
from jaxcap.solvers.readouts import Basis

_MOST_IN_A_BLOCK = 25  # shuffles
_TIE = 1e-9  # between the fields of two classes
R = TypeVar("R", Decoding, Classification)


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
    blocks: ArrayLike | None = None,
    checkpoint: PathLike | None = None,
) -> Decoding:
    """The cross-validated accuracy of a linear decoder for each dichotomy, and its p-value.

    Both sides count equally, in training and in the accuracy, and so do the conditions within a
    side, however many rows they have. Chance is therefore ½.

    Args:
        x: the activity, with shape (rows, neurons). Without `conditions` it is one (rows, neurons)
            array for each condition, as in `manifolds.capacity`. With shape (rows, neurons, times),
            each time is decoded by itself, and the results get a last axis "time".
        conditions: each row's condition, under any names. A data frame or a dictionary of columns
            names several variables, and each combination of their values is a condition.
        dichotomies: by default all the balanced ones. Or else: an array of shape (count,
            conditions) of ±1, with the conditions sorted or in their categories' order; a
            dictionary from names to such rows; a list of names of variables; or a number of
            balanced ones to sample.
        trial_ids: each row's trial, if trials have several rows. Those rows then stay together in
            the folds and in the shuffles. Without it, correlated rows give false discoveries.
        folds: how many, or each row's fold. With `blocks` there may be fewer, so that each has
            room for two blocks of each kind.
        loss: "squared_hinge", as in scikit-learn's `LinearSVC`, or "square", which is far quicker.
        C: the weight of the loss against the penalty (|w|² + b²)/2.
        standardize: scale each neuron by the mean and deviation of the training rows.
        shuffles: the size of the null distribution. The least p-value is 1/(`shuffles` + 1).
        seed: decides the folds, the shuffles and any sample of dichotomies.
        variables: more named variables, each with a value for each row or for each condition.
            They label their dichotomies.
        within: names of variables whose values a shuffle keeps. That tests the other variables
            when these are coded too.
        blocks: each row's block, if the activity may drift. They must first appear in the order of
            time. Folds are then runs of whole blocks, and what is constant in a block is shuffled
            only between whole blocks. It warns if there are too few to tell that from drift.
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
    check_same_order(x=x, folds=folds, blocks=blocks)
    recording = Recording.checked(x, conditions, trial_ids, variables, decoder.standardize)
    signs, labels, drawn_from = Dichotomies.checked(dichotomies, recording, seed)
    design = Folds.checked(folds, blocks, within, recording, seed)
    if design.blocks is None:
        _check_trained(design, recording)
    # With very few blocks, a fold may hold all the trials of one side.
    is_trained = np.all([(signs == side) @ design.is_trained().T for side in (1, -1)], axis=(0, 2))
    if not is_trained.any() or (dichotomies is not None and not is_trained.all()):
        _check_trained(design, recording)
    signs, labels = signs[is_trained], labels[is_trained]
    weights = balanced(np.ones(len(recording.names)), signs)
    levels = recording.variables or {"the conditions": recording.members}
    many = [name for name, each in levels.items() if each.max() > 1]
    notes = [f"to tell all the values of {name} apart, use decoding.classify" for name in many[:1]]
    if lost := np.sum(~is_trained):
        notes.append(f"left out for want of blocks to train on: {lost} dichotomies")
    make = functools.partial(
        Decoding,
        dichotomies=signs,
        labels=labels,
        drawn_from=drawn_from,
        accuracy=np.full((len(signs), *np.shape(recording.times)), np.nan),
        effective_trials=design.effective_trials(weights, design.is_between(signs)),
    )
    plan = _Plan(recording, design, signs, decoder, False, {})
    return _cross_validated(plan, make, notes, shuffles, checkpoint)


def classify(
    x: Rows,
    conditions: Groups = None,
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
    blocks: ArrayLike | None = None,
    checkpoint: PathLike | None = None,
) -> Classification:
    """The cross-validated accuracy of telling all K conditions apart, and its confusion matrix.

    One decoder is fitted for each condition against the rest, and the largest field wins. The
    conditions count equally, in training and in the accuracy, so chance is 1/K. This is
    scikit-learn's `LinearSVC` with balanced sample weights.

    Args:
        x, conditions, trial_ids, folds, loss, C, standardize, shuffles, seed: as in `decode`.
        variables, within, blocks, checkpoint: likewise.

    Returns:
        A `Classification`.

    >>> rng, objects = np.random.default_rng(0), np.arange(70) % 7
    >>> x = rng.normal(size=(70, 30)) + 2 * rng.normal(size=(7, 30))[objects]
    >>> jaxcap.decoding.classify(x, objects, shuffles=19)
    Classification of 7 conditions: 10 folds, 19 shuffles, chance 0.143
      accuracy 1.000 (95%: 0.901 to 1.000), p = 0.05
    """
    decoder, seed = Decoder.checked(loss, C, standardize), as_seed(seed)
    check_same_order(x=x, folds=folds, blocks=blocks)
    recording = Recording.checked(x, conditions, trial_ids, variables, decoder.standardize)
    design, count = Folds.checked(folds, blocks, within, recording, seed), len(recording.names)
    _check_trained(design, recording)
    make = functools.partial(
        Classification,
        confusion=np.full((count, count, *np.shape(recording.times)), np.nan),
        effective_trials=design.effective_trials(np.full(count, 1 / count), np.array(True)),
    )
    plan = _Plan(recording, design, 2 * np.eye(count, dtype=int) - 1, decoder, True, {})
    return _cross_validated(plan, make, [], shuffles, checkpoint)


class _Plan(NamedTuple):
    recording: Recording
    folds: Folds
    signs: np.ndarray
    decoder: Decoder
    is_classes: bool
    bases: dict[int, Basis]  # by part, which is one fold at one time

    @property
    def parts(self) -> int:
        return len(self.recording.x) * self.folds.number

    @property
    def together(self) -> int:
        """How many shuffles are fitted side by side."""
        return min(-(-SIDE_BY_SIDE // len(self.signs)), _MOST_IN_A_BLOCK)

    def is_test(self, part: int) -> np.ndarray:
        return self.folds.of_trial[self.recording.trials] == part % self.folds.number

    def over_folds(self, scores: np.ndarray) -> np.ndarray:
        """Summed over the folds of the last axis, which leaves the times if there are any."""
        shape = *scores.shape[:-1], *np.shape(self.recording.times), self.folds.number
        return scores.reshape(shape).sum(axis=-1)


def _check_trained(folds: Folds, recording: Recording) -> None:
    if lost := recording.names[~folds.is_trained().all(axis=0)].tolist():
        raise ValueError(
            f"all trials of the condition {lost[0]!r} are in one fold, which leaves none of them "
            "to train on" + f"; {DRIFT}" * (folds.blocks is not None)
        )


def _cross_validated(
    plan: _Plan,
    make: Callable[..., R],
    notes: list[str],
    shuffles: int,
    checkpoint: PathLike | None,
) -> R:
    recording, folds, shuffles = plan.recording, plan.folds, whole_number("shuffles", shuffles, 0)
    plan.decoder.check_scale(recording.x)
    if shuffles and not folds.can_shuffle():
        raise ValueError(
            "shuffles stay within a fold and the values of `within`, and there no two conditions "
            "meet; use folds that mix conditions, or shuffles=0"
        )
    (times, rows, neurons), fits = recording.x.shape, len(plan.signs)
    each = working_bytes(rows, neurons) + 8 * plan.together * fits * (4 * rows + plan.parts)
    kept = 8 * (plan.parts * rows * min(rows, neurons + 1) + times * fits * shuffles)
    remedy = "use fewer folds, rows, times or dichotomies"
    memory.check(each + kept, "decoding needs", remedy, on_host=True)

    settings = recording.settings(folds.seed) | plan.decoder._asdict()
    settings |= {"folds": folds.number, "shuffled among": fingerprint(folds.strata)}
    if folds.blocks is not None and folds.block_strata is not None:
        settings["blocks"] = fingerprint(folds.block_strata, folds.blocks.of_trial, folds.of_trial)
        notes = [DRIFT] * folds.blocks.is_confounded(folds.block_strata) + notes
    begun: R = make(
        conditions=recording.names,
        times=recording.times,
        notes=tuple(notes),
        arrays={},
        settings=settings,
    )
    empty = begun._with_trials({"null_accuracy": np.empty((*np.shape(begun.accuracy), 0))})
    observed = "confusion" if plan.is_classes else "accuracy"

    def each_part(work: Trial) -> np.ndarray:
        program = Program(work, plan, on_host=True, host_bytes=each)
        return run_each(program, plan.parts, np.dtype(float), "fold", "")

    def observe() -> R:
        each_part(_prepare_fold)
        scores: Any = {observed: plan.over_folds(each_part(_observe_fold)).round(12)}
        return dataclasses.replace(empty, **scores)

    saved = saved_or_begun(checkpoint, empty, observe)
    result = dataclasses.replace(empty, **{observed: getattr(saved, observed)})
    if saved.trials < shuffles and not plan.bases:  # the accuracies came from the checkpoint
        each_part(_prepare_fold)
    if shuffles:
        program = Program(_shuffle_block, plan, on_host=True, host_bytes=each, block=plan.together)
        result = run(result, program, dict, shuffles, checkpoint)
    warn_if_unconverged(result.failed)
    return result


def _prepare_fold(plan: _Plan, part: int) -> np.ndarray:
    """It leaves the basis in the plan, and has no arrays to give."""
    table = plan.recording.x[part // plan.folds.number]
    plan.bases[part] = plan.decoder.basis(table, plan.is_test(part))
    return np.empty(0)


def _observe_fold(plan: _Plan, part: int) -> np.ndarray:
    return _scores(plan, part, plan.recording.members[None])[0]


def _shuffle_block(plan: _Plan, block: int) -> dict[str, np.ndarray]:
    indices = range(block * plan.together, (block + 1) * plan.together)
    members = np.array(list(map(plan.folds.shuffled, indices)))[:, plan.recording.trials]
    accuracies = []
    for part in range(plan.parts):
        scores = _scores(plan, part, members)
        accuracies.append(scores.diagonal(0, 1, 2).mean(axis=1) if plan.is_classes else scores)
        report(plan.together / plan.parts)
    return {"null_accuracy": np.moveaxis(plan.over_folds(np.stack(accuracies, axis=-1)), 0, -1)}


def _scores(plan: _Plan, part: int, members: np.ndarray) -> np.ndarray:
    """For each row of `members`, one fold's part of the accuracies or of the confusion matrix."""
    is_test, shares = plan.is_test(part), row_shares(members)
    fields = plan.decoder.fields(
        plan.bases[part], plan.signs, members[:, ~is_test], plan.is_classes
    )
    sides = np.moveaxis(plan.signs[:, members], 0, 1)
    if not plan.is_classes:
        weights = balanced(shares[:, None], sides)[..., is_test]
        return np.sum(correctness(sides[..., is_test] * fields) * weights, axis=2)
    wins = np.heaviside(fields - fields.max(axis=1, keepdims=True) + _TIE, 1)
    truth = (sides[..., is_test] > 0) * shares[:, None, is_test] * len(plan.signs)
    return truth @ (wins / wins.sum(axis=1, keepdims=True)).mT

"""`abstraction`: cross-condition generalisation and parallelism, with the rotation null."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy

from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.data import check_same_order
from jaxcap.core.groups import Groups, Rows
from jaxcap.core.random import as_seed
from jaxcap.core.types import ArrayLike
from jaxcap.decoding.abstraction_result import Abstraction
from jaxcap.decoding.decoder import (
    Decoder,
    correctness,
    standardised,
    warn_if_unconverged,
    working_bytes,
)
from jaxcap.decoding.design import DRIFT, Blocks
from jaxcap.decoding.recording import Dichotomies, DichotomiesLike, Recording
from jaxcap.engine.checkpoint import saved_or_begun
from jaxcap.engine.program import Program
from jaxcap.engine.progress import report
from jaxcap.engine.run import run, run_each
from jaxcap.numerics.moments import Moments, mean_rows
from jaxcap.results.files import PathLike

_IS_MATCHED = {"all": False, "matched": True}
_MOST_PAIRED = 16  # conditions; their sides can be paired in 8! ways


class _Plan(NamedTuple):
    x: np.ndarray
    members: np.ndarray
    signs: np.ndarray
    decoder: Decoder
    is_pair: np.ndarray  # (dichotomy, condition, condition): whether those two are held out
    is_matched: bool
    seed: int


def abstraction(
    x: Rows,
    conditions: Groups = None,
    dichotomies: DichotomiesLike = None,
    loss: str = "squared_hinge",
    C: float = 1.0,
    standardize: bool = True,
    nulls: int = 100,
    seed: int = 0,
    *,
    variables: Mapping[str, ArrayLike] | None = None,
    pairs: str = "all",
    trial_ids: ArrayLike | None = None,
    blocks: ArrayLike | None = None,
    checkpoint: PathLike | None = None,
) -> Abstraction:
    """Whether each dichotomy is coded in the same way across the conditions.

    The cross-condition generalisation performance (CCGP) is the accuracy on two conditions, one
    from each side, of a decoder that was trained on the others. The parallelism score is the mean
    cosine between the vectors that join the two sides' conditions in pairs. The null rotates the
    conditions' means among themselves, which keeps their spread in every direction, and the noise.

    Args:
        x, conditions, dichotomies, loss, C, standardize, variables: as in `decode`, but at one
            time. Each side of a dichotomy needs at least two conditions.
        nulls: the size of the null distribution.
        seed: decides the nulls and any sample of dichotomies.
        pairs: "all" holds out every pair, and takes the most parallel pairing. "matched" takes
            only pairs that differ in one variable, and by default only the variables' dichotomies.
        trial_ids: as in `decode`. The corrected parallelism takes each trial as one sample.
        blocks: as in `decode`. Conditions that share a block would share its drift. So unless every
            block holds all conditions, only one condition's rows are kept from each.
        checkpoint: a file that keeps the scores and the finished nulls, from which the same call
            goes on.

    Returns:
        An `Abstraction`.

    >>> rng = np.random.default_rng(0)
    >>> trials = {"context": np.arange(80) // 40, "stimulus": np.arange(80) % 2}
    >>> x = rng.normal(size=(80, 12)) + 2 * trials["context"][:, None]
    >>> result = jaxcap.decoding.abstraction(x, trials, nulls=19)
    >>> print(result.labels[0], result.ccgp[0], result.ccgp_p_value[0])
    context 1.0 0.05

    References:
        Bernardi, Benna, Rigotti, Munuera, Fusi and Salzman, Cell 183, 954 (2020).
    """
    decoder, seed = Decoder.checked(loss, C, standardize), as_seed(seed)
    nulls, is_matched = whole_number("nulls", nulls, least=0), choice("pairs", pairs, _IS_MATCHED)
    check_same_order(x=x, blocks=blocks)
    recording = Recording.checked(x, conditions, trial_ids, variables, decoder.standardize)
    if recording.times is not None:
        raise ValueError("abstraction takes one time; pass x[..., time], or a mean over times")
    decoder.check_scale(recording.x)
    if is_matched and not any(each.max() == 1 for each in recording.variables.values()):
        raise ValueError('pairs="matched" needs named variables, one of which has two values')
    if is_matched and dichotomies is None:
        dichotomies = [name for name in recording.factors if recording.variables[name].max() == 1]
    chosen = Dichotomies.checked(dichotomies, recording, seed)
    is_pair = _held_out_pairs(chosen.signs, recording, is_matched)
    each = working_bytes(*recording.x[0].shape) + 2 * recording.x.nbytes
    size = each + 16 * len(chosen.signs) * nulls
    memory.check(size, "this needs", "use fewer rows or neurons", on_host=True)

    table, members, units, notes = recording.x[0], recording.members, recording.trials, []
    settings = recording.settings(seed) | decoder._asdict()
    # Revision 1 had a null that took all directions to be alike.
    settings |= {"pairs": is_pair.any(axis=0) if is_matched else pairs, "revision": 2}
    if blocks is not None:
        runs = Blocks.checked(blocks, recording)
        units = runs.of_trial[recording.trials]
        is_kept, settings["blocks"] = _apart(units, recording, seed), fingerprint(units)
        table, members, units = table[is_kept], members[is_kept], units[is_kept]
        notes += [DRIFT] * runs.is_confounded(runs.folds())
        if not is_kept.all():
            notes.append(f"{len(table)} rows are kept, of one condition in each block")
    if len(recording.names) == 4:
        notes.append(
            "with four conditions, the null rests on assuming that their means are Gaussian"
        )
    table = standardised(table) if decoder.standardize else table
    plan = _Plan(table, members, chosen.signs, decoder, is_pair, is_matched, seed)
    parallelism, pairings = _parallelism(plan)
    empty = Abstraction(
        conditions=recording.names,
        dichotomies=chosen.signs,
        labels=chosen.labels,
        ccgp=np.full(len(is_pair), np.nan),
        parallelism=parallelism,
        parallelism_corrected=_corrected(plan, units, pairings),
        notes=tuple(notes),
        arrays=dict.fromkeys(["null_ccgp", "null_parallelism"], np.empty((len(is_pair), 0))),
        settings=settings,
    )

    def observe() -> Abstraction:
        program = Program(_observe_pair, plan, on_host=True, host_bytes=each)
        parts = run_each(program, len(_pairs(plan)), np.dtype(float), "pair", "")
        return dataclasses.replace(empty, ccgp=parts.sum(axis=-1).round(12))

    result = dataclasses.replace(empty, ccgp=saved_or_begun(checkpoint, empty, observe).ccgp)
    if nulls:
        program = Program(_null, plan, on_host=True, host_bytes=each)
        result = run(result, program, dict, nulls, checkpoint)
    warn_if_unconverged(result.failed)
    return result


def _apart(blocks: np.ndarray, recording: Recording, seed: int) -> np.ndarray:
    """The rows to keep. Each block goes to whichever of its conditions has the fewest so far."""
    holds = np.zeros((blocks.max() + 1, len(recording.names)), bool)
    holds[blocks, recording.members] = True
    if holds.all():
        return np.ones(len(blocks), bool)
    owners, counts = np.empty(len(holds), int), np.zeros(holds.shape[1])
    for block in np.random.default_rng([seed, 4]).permutation(len(holds)):
        owners[block] = np.where(holds[block], counts, np.inf).argmin()
        counts[owners[block]] += 1
    if not counts.all():
        name = recording.names[counts.argmin()].item()
        raise ValueError(f"the condition {name!r} gets no block of its own, so {DRIFT}")
    return owners[blocks] == recording.members


def _held_out_pairs(signs: np.ndarray, recording: Recording, is_matched: bool) -> np.ndarray:
    count = signs.shape[1]
    if (rows := np.flatnonzero(np.abs(signs.sum(axis=1)) > count - 4)).size:
        raise ValueError(
            f"a side of dichotomy {rows[0]} has one condition, so holding it out leaves that side "
            "nothing to train on; each side needs at least two"
        )
    if count > _MOST_PAIRED and not is_matched:
        raise ValueError(
            f"{count} conditions can be paired in too many ways for the parallelism score; use at "
            f'most {_MOST_PAIRED}, or pairs="matched"'
        )
    is_pair = (signs[:, :, None] > 0) & (signs[:, None] < 0)
    if is_matched:
        factors = [recording.variables[name] for name in recording.factors]
        is_pair &= sum(each[:, None] != each for each in factors) == 1
        if (rows := np.flatnonzero(~is_pair.any(axis=(1, 2)))).size:
            raise ValueError(f"no two conditions across dichotomy {rows[0]} differ in one variable")
    return is_pair


def _pairs(plan: _Plan) -> np.ndarray:
    is_used = plan.is_pair.any(axis=0)
    return np.argwhere(np.triu(is_used | is_used.T))


def _observe_pair(plan: _Plan, index: int) -> np.ndarray:
    return _pair_accuracy(plan, *_pairs(plan)[index])


def _pair_accuracy(plan: _Plan, one: int, two: int) -> np.ndarray:
    """Each dichotomy's part of the CCGP from holding out these two conditions."""
    applies = plan.is_pair[:, one, two] | plan.is_pair[:, two, one]
    is_held = np.bincount([one, two], minlength=plan.signs.shape[1]) > 0
    is_test, signs = is_held[plan.members], plan.signs[applies]
    # Dichotomies that agree on the other conditions, or are opposite there, share one decoder.
    trained = signs * ~is_held
    flips = trained[:, np.flatnonzero(trained[0])[0], None]
    distinct, places = np.unique(trained * flips, axis=0, return_inverse=True)
    basis, tested = plan.decoder.basis(plan.x, is_test), plan.members[is_test]
    fields = plan.decoder.fields(basis, distinct, plan.members[None, ~is_test])
    fields = flips * fields[0, places.ravel()]
    accuracy = np.zeros(len(applies))
    accuracy[applies] = correctness(signs[:, tested] * fields) @ (0.5 / np.bincount(tested)[tested])
    return accuracy / plan.is_pair.sum(axis=(1, 2))


def _means(plan: _Plan) -> np.ndarray:
    return np.array([plan.x[plan.members == k].mean(axis=0) for k in range(plan.signs.shape[1])])


def _parallelism(plan: _Plan) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The scores and the pairs behind each. It is NaN if the sides cannot be paired one to one."""
    means, scores, best = _means(plan), np.full(len(plan.signs), np.nan), {}
    if plan.decoder.standardize:
        means /= np.maximum(plan.x.std(axis=0), np.finfo(float).tiny)
    means = np.transpose(np.linalg.qr((means - means[0]).T, mode="r"))  # in few dimensions
    for row, (signs, is_pair) in enumerate(zip(plan.signs, plan.is_pair, strict=True)):
        if signs.sum():
            continue
        allowed, size = is_pair[np.ix_(signs > 0, signs < 0)], len(signs) // 2
        if plan.is_matched and np.all(allowed.sum(axis=0) == 1) and allowed.any(axis=1).all():
            pairings = allowed.argmax(axis=1)[None]
        elif len(signs) <= _MOST_PAIRED:
            pairings = _permutations(size)
            pairings = pairings[allowed[np.arange(size), pairings].all(axis=1)]
        else:
            continue
        vectors = means[signs > 0][:, None] - means[signs < 0]
        lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
        vectors /= np.where(lengths > 1e-12 * lengths.max(), lengths, np.inf)
        paired = vectors[np.arange(size), pairings]
        cosines = np.sum(paired.sum(axis=1) ** 2, axis=1) - np.sum(paired**2, axis=(1, 2))
        if len(pairings):
            scores[row] = cosines.max() / (size * (size - 1))
            partners = np.flatnonzero(signs < 0)[pairings[cosines.argmax()]]
            best[row] = np.array([np.flatnonzero(signs > 0), partners])
    return scores, best


def _corrected(plan: _Plan, units: np.ndarray, pairings: dict[int, np.ndarray]) -> np.ndarray:
    """The parallelism with lengths that noise has not inflated; NaN if one is lost in the noise."""
    rows, members = mean_rows((plan.x - plan.x[0]) / (np.ptp(plan.x) or 1), plan.members, units)
    count, scores = plan.signs.shape[1], np.full(len(plan.signs), np.nan)
    if len(rows) == count * len(np.unique(units)):  # each block holds all, so its drift cancels
        cells = rows.reshape(count, -1, rows.shape[1])
        means, drift = cells.mean(axis=1, keepdims=True), cells.mean(axis=0)
        residuals = cells - means - drift + drift.mean(axis=0)
        rows = (means + residuals * (count / (count - 1)) ** 0.5).reshape(rows.shape)
    moments = Moments.of(rows, members)
    is_clear = moments.distances > 2 * moments.distance_errors()
    for row, (ones, others) in pairings.items():
        if is_clear[ones, others].all():
            lengths = np.sqrt(moments.distances[ones, others])[:, None]
            vectors = (moments.means[ones] - moments.means[others]) / lengths
            scores[row] = (vectors @ vectors.T)[~np.eye(len(ones), dtype=bool)].mean()
    return scores


@functools.cache
def _permutations(size: int) -> np.ndarray:
    return np.array(list(itertools.permutations(range(size))))


def _null(plan: _Plan, index: int) -> dict[str, np.ndarray]:
    rng, means = np.random.default_rng([plan.seed, 3, index]), _means(plan)
    # A uniformly random rotation that leaves the mean over the conditions in place.
    across = scipy.linalg.helmert(len(means))
    rotation, triangle = np.linalg.qr(rng.standard_normal((len(across), len(across))))
    rotation *= np.sign(triangle.diagonal())
    moves = across.T @ (rotation - np.eye(len(across))) @ across @ (means - means[0])
    x = plan.x + moves[plan.members]
    null, ccgp, pairs = plan._replace(x=x), np.zeros(len(plan.signs)), _pairs(plan)
    for pair in pairs:
        ccgp += _pair_accuracy(null, *pair)
        report(1 / len(pairs))
    return {"null_ccgp": ccgp, "null_parallelism": _parallelism(null)[0]}

"""How `separability` gets its answers: solvers are tried in turn, and only proofs are kept."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcap.capacity import coordinates, proofs, slab
from jaxcap.capacity.answer import Separability
from jaxcap.capacity.coordinates import Coordinates
from jaxcap.capacity.verdicts import NAMES, NO, UNDECIDED, YES
from jaxcap.compiling import memory
from jaxcap.core.patterns import Patterns
from jaxcap.core.tables import padded
from jaxcap.core.target import target
from jaxcap.core.types import PyTree
from jaxcap.engine.program import Program, Trial
from jaxcap.engine.run import run_each
from jaxcap.solvers import margin
from jaxcap.solvers.margin import Candidate

_LEAST_ROWS, _LEAST_COLUMNS = 32, 8
_FEW_LABELLINGS = 16  # more than this are worth compiling for
_CLOSED = 1 + 1.5e-8
_REMEDY = "use fewer rows or columns"


class _Sets(NamedTuple):
    """One matrix with a stack of labellings, and what is asked of each."""

    x: np.ndarray
    labellings: np.ndarray
    fit_bias: bool
    signs: np.ndarray | None
    max_steps: int | None


_Solver = Callable[[_Sets, list[int]], Iterator[Candidate | None]]


def decide_planes(
    x: np.ndarray,
    labellings: np.ndarray,
    fit_bias: bool,
    signs: np.ndarray | None,
    max_steps: int | None,
) -> list[Separability]:
    """The margin needs the raw geometry. Easier coordinates serve what that leaves undecided."""
    sets = _Sets(x, labellings, fit_bias, signs, max_steps)
    answers = [Separability(NAMES[UNDECIDED])] * len(labellings)
    raw_frame = functools.cache(functools.partial(coordinates.isometric, x, fit_bias))
    easier = coordinates.whitened if signs is None else coordinates.balanced

    def attempt(solver: _Solver, frame: Coordinates, chosen: list[int], is_isometric: bool) -> None:
        for k, found in zip(chosen, solver(sets._replace(x=frame.x), chosen), strict=True):
            if found is not None:
                answers[k] = _improved(answers[k], found, frame, sets, labellings[k])
                if is_isometric and answers[k].weights is not None:
                    answers[k] = _bounded(answers[k], found, frame, sets, labellings[k])

    for solver in _solvers(sets):
        is_wide = x.shape[1] > len(x) and signs is None and solver is not _by_exchange
        if chosen := [k for k, answer in enumerate(answers) if not _is_final(answer)]:
            attempt(solver, raw_frame(may_rotate=is_wide), chosen, True)
        in_doubt = [k for k in chosen if _is_in_doubt(answers[k], sets, labellings[k])]
        if in_doubt and solver is not _by_exchange:
            attempt(solver, easier(x, fit_bias), in_doubt, False)
    return answers


def decide_slabs(
    x: np.ndarray, labellings: np.ndarray, max_nodes: int | None
) -> list[Separability]:
    frame = (coordinates.whitened if x.shape[1] > len(x) else coordinates.balanced)(x, True)
    budget = slab.MAX_NODES if max_nodes is None else max_nodes
    sets = _Sets(frame.x, labellings, False, None, budget)
    answers = []
    outcomes = _run_each(_search_slab, sets, list(range(len(labellings))))
    for y, outcome in zip(labellings, outcomes, strict=True):
        weights, bias = frame.raw_unit(outcome.weights, outcome.bias)
        if least := proofs.proved_margin(x, y, weights, bias, "hyper_ridge"):
            answers.append(Separability(NAMES[YES], least, np.inf, weights, bias))
        elif outcome.verdict == NO:
            answers.append(Separability(NAMES[NO], margin_bound=0.0))
        else:
            answers.append(Separability(NAMES[UNDECIDED]))
    return answers


def _solvers(sets: _Sets) -> list[_Solver]:
    """A few labellings start in NumPy, which compiles nothing, unless they can fill a GPU."""
    is_few = len(sets.labellings) <= _FEW_LABELLINGS and sets.max_steps is None
    is_for_host = target().is_cpu or not margin.is_large(*sets.x.shape)
    if not (is_few and is_for_host):
        return [_compiled]
    may_exchange = margin.is_large(*sets.x.shape) and sets.signs is None
    return [*[_by_exchange] * may_exchange, _on_host, _compiled]


def _is_final(answer: Separability) -> bool:
    return answer.certificate is not None or answer.margin_bound <= _CLOSED * answer.margin


def _is_in_doubt(answer: Separability, sets: _Sets, y: np.ndarray) -> bool:
    """Undecided, or with a certificate loose enough to hide a margin that float64 could prove."""
    if answer.certificate is None:
        return answer.weights is None
    return not proofs.is_down_to_rounding(sets.x, y, answer.certificate, sets.signs)


def _improved(
    known: Separability, found: Candidate, frame: Coordinates, sets: _Sets, y: np.ndarray
) -> Separability:
    """The known answer, or a better one that the candidate proves on the raw input."""
    weights, bias = frame.raw_unit(found.weights, found.bias)
    length = np.hypot.reduce(np.abs(weights)) or 1.0
    weights, bias = weights / length, float(bias / length)
    least = proofs.proved_margin(sets.x, y, weights, bias, "perceptron")
    if least > 0 and not least < known.margin:
        return Separability(NAMES[YES], least, max(least, known.margin_bound), weights, bias)
    if known.weights is not None:
        return known
    strengths = frame.raw_strengths(found.strengths)
    certificate = proofs.proved_certificate(sets.x, y, strengths, sets.fit_bias, sets.signs)
    if certificate is None:
        return known
    certificate = proofs.on_few_rows(sets.x, y, certificate, sets.fit_bias, sets.signs)
    return Separability(
        NAMES[NO], margin_bound=0.0, certificate=certificate, _had_threshold=sets.fit_bias
    )


def _bounded(
    known: Separability, found: Candidate, isometric: Coordinates, sets: _Sets, y: np.ndarray
) -> Separability:
    strengths = isometric.raw_strengths(found.strengths)
    bound = proofs.margin_bound(isometric.x, y, strengths, sets.fit_bias, sets.signs)
    bound = min(bound * float(isometric.columns), known.margin_bound)
    return dataclasses.replace(known, margin_bound=max(known.margin, bound))


def _by_exchange(sets: _Sets, chosen: list[int]) -> Iterator[Candidate | None]:
    memory.check(
        sets.x.nbytes + 4 * 8 * min(sets.x.shape) ** 2, "this needs", _REMEDY, on_host=True
    )
    return (margin.solve_by_exchange(sets.x, y, sets.fit_bias) for y in sets.labellings[chosen])


def _on_host(sets: _Sets, chosen: list[int]) -> Iterator[Candidate]:
    size = 3 * sets.x.nbytes + 3 * 8 * sets.x.shape[1] ** 2  # the rows, and Newton's matrix
    memory.check(size, "this needs", _REMEDY, on_host=True)
    for y in sets.labellings[chosen]:
        yield margin.solve_on_host(sets.x, y, sets.fit_bias, sets.signs)


def _compiled(sets: _Sets, chosen: list[int]) -> Iterator[Candidate]:
    return map(Candidate._make, _run_each(_solve, sets, chosen))


def _run_each(trial: Trial, sets: _Sets, chosen: list[int]) -> Iterator[PyTree]:
    """The trial's results for the chosen labellings. Which they are does not change any shape."""
    x = padded(sets.x, _LEAST_ROWS, _LEAST_COLUMNS)
    order = np.resize(chosen, len(sets.labellings))
    labels = padded(sets.labellings[order], 1, _LEAST_ROWS)
    arrays: PyTree = x, labels, labels[0] != 0
    stack = Patterns(arrays[0], arrays[1], arrays[2], sets.fit_bias)
    signs = None if sets.signs is None else padded(sets.signs, _LEAST_COLUMNS)
    program = Program(trial, (stack, signs, sets.max_steps))
    memory.check_trial(x.nbytes, _REMEDY)
    stacked = run_each(program, len(chosen), np.dtype(float), "labelling", _REMEDY)
    return (jax.tree.map(operator.itemgetter((..., k)), stacked) for k in range(len(chosen)))


def _solve(parameters: PyTree, key: Array, index: Array, vectorize: bool) -> tuple[Array, ...]:
    stack, signs, max_steps = parameters
    patterns = dataclasses.replace(stack, y=stack.y[index])
    gap = margin.solve(patterns, signs, max_steps=max_steps).gap
    return gap.weights, gap.bias, gap.certificate


def _search_slab(parameters: PyTree, key: Array, index: Array, vectorize: bool) -> slab.Outcome:
    stack, _, max_nodes = parameters
    return slab.search(stack.x, stack.y[index], max_nodes)

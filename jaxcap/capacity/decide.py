"""How `separability` gets its answers: solvers are tried in turn, and only proofs are kept."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcap.capacity import proofs, slab
from jaxcap.capacity.proofs import NAMES, NO, UNDECIDED, YES
from jaxcap.compiling import memory
from jaxcap.core.norms import power_of_two
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import target
from jaxcap.core.tables import padded
from jaxcap.core.types import PyTree
from jaxcap.engine.program import Program, Trial
from jaxcap.engine.run import run_each
from jaxcap.solvers import margin
from jaxcap.solvers.margin import Candidate


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Separability:
    """The verdict of `separability`, with the weights or certificate that prove it, if any.

    Weights and certificates are rechecked on the raw input, in float64 or exact arithmetic. For ±1
    weights and for hyper-ridges, "not_separable" is the result of a search, and comes with no proof
    that you can check.

    Attributes:
        verdict: "separable", "not_separable" or "undecided".
        margin: the minimum stability of `weights` and `bias`; NaN unless separable.
        margin_bound: an upper bound on the margin of any weights. It equals `margin` up to
            rounding, unless the data is too ill-conditioned for the optimum to be found.
        weights, bias: a unit that stores every pattern; None unless separable.
        certificate: one coefficient for each pattern, non-negative and summing to 1, such that the
            weighted sum of the y·x is zero; None unless not separable. With a bias each class has
            half of the weight, so the convex hulls of the classes intersect. With `signs`, a
            constrained column may instead have a sum of the opposite sign to its constraint.
        method: for ±1 weights, the search behind the verdict: "exhaustive", or "milp", which is
            SciPy's branch and bound in floating point. Otherwise None.

    >>> jaxcap.separability([[2, 1], [2, 1]], [1, -1]).certificate
    array([0.5, 0.5])
    """

    verdict: str
    margin: float = np.nan
    margin_bound: float = np.inf
    weights: np.ndarray | None = None
    bias: float | None = None
    certificate: np.ndarray | None = None
    method: str | None = None
    _had_threshold: bool = True

    def __bool__(self) -> bool:
        raise TypeError('there are three answers, so test `.verdict == "separable"`')

    def __repr__(self) -> str:
        if self.weights is not None:
            return f"Separability(separable, margin {self.margin:.6g})"
        if self.certificate is not None:
            rows = np.count_nonzero(self.certificate)
            where = "" if self._had_threshold else " without a bias"
            return f"Separability(not_separable{where}, with a certificate on {rows} rows)"
        if self.method is not None:
            return f"Separability({self.verdict} with ±1 weights, by {self.method} search)"
        return f"Separability({self.verdict})"


class Coordinates(NamedTuple):
    """`x` is ((raw − origin) / columns / rows) @ rotation. A rotation of None is the identity."""

    x: np.ndarray
    origin: np.ndarray
    columns: np.ndarray
    rows: np.ndarray
    rotation: np.ndarray | None = None

    def raw_unit(self, weights: np.ndarray, bias: float) -> tuple[np.ndarray, float]:
        weights = weights[: self.x.shape[1]]
        weights = (weights if self.rotation is None else self.rotation @ weights) / self.columns
        return weights, float(bias - weights @ self.origin)

    def raw_strengths(self, strengths: np.ndarray) -> np.ndarray:
        return strengths[: len(self.x)] / self.rows


def _origin(x: np.ndarray, fit_bias: bool) -> np.ndarray:
    """A middling entry of each column: a constant one becomes zero, and integers stay integers."""
    if not fit_bias:
        return np.zeros(x.shape[1])
    return np.quantile(x[:: 1 + len(x) // 256], 0.5, axis=0, method="lower")


def balanced(x: np.ndarray, fit_bias: bool) -> Coordinates:
    """All columns at one scale, and with no bias all rows. No verdict changes."""
    origin = _origin(x, fit_bias)
    x = x - origin
    columns = power_of_two(np.abs(x).max(axis=0))
    x /= columns
    rows = np.ones(len(x)) if fit_bias else power_of_two(np.abs(x).max(axis=1))
    return Coordinates(x / rows[:, None], origin, columns, rows)


def whitened(x: np.ndarray, fit_bias: bool) -> Coordinates:
    """Balanced and then decorrelated, which changes a verdict only if signs are constrained."""
    scaled = balanced(x, fit_bias)
    _, values, vt = np.linalg.svd(scaled.x, full_matrices=False)
    is_real = values > 8 * np.finfo(float).eps * values[0]
    rotation = vt.T * is_real / np.where(is_real, values, 1)
    return scaled._replace(x=scaled.x @ rotation, rotation=rotation)


def isometric(x: np.ndarray, fit_bias: bool, may_rotate: bool) -> Coordinates:
    """The raw geometry, so that the optimum is the same, in the rows' span if it may rotate."""
    origin = _origin(x, fit_bias)
    x = x - origin
    scale = power_of_two(np.abs(x).max())
    x /= scale
    rotation = np.linalg.qr(x.T)[0] if may_rotate else None
    return Coordinates(
        x if rotation is None else x @ rotation, origin, scale, np.ones(len(x)), rotation
    )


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
    raw_frame = functools.cache(functools.partial(isometric, x, fit_bias))
    easier = whitened if signs is None else balanced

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
    frame = (whitened if x.shape[1] > len(x) else balanced)(x, True)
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

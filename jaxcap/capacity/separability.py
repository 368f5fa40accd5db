"""Is this data separable, and by how much? The answer comes with its proof."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.capacity import coordinates, slab
from jaxcap.capacity.proofs import proved_certificate, proved_margin
from jaxcap.capacity.verdicts import NAMES, NO, UNDECIDED, YES
from jaxcap.core.checks import as_key, choice, one_per_input, optional, step_count, weight_signs
from jaxcap.core.fit import ON_INTERVALS
from jaxcap.core.linalg import full_precision
from jaxcap.core.margin import dual
from jaxcap.core.margin.bounds import Gap
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import float_dtype
from jaxcap.core.tables import as_table, as_two_classes
from jaxcap.engine.batching import run_trials
from jaxcap.engine.budget import check_memory
from jaxcap.engine.devices import on_one_device

_LEAST_ROWS, _LEAST_COLUMNS = 32, 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Separability:
    """A verdict and its proof, both rechecked in float64 on the raw input.

    Attributes:
        verdict: "separable", "not_separable" or "undecided".
        margin: the least stability of `weights` and `bias`; NaN unless separable.
        margin_bound: no weights have a larger margin. It equals `margin` but for rounding, unless
            the data is too ill-conditioned for the optimum to be found.
        weights, bias: a unit that stores every pattern; None unless separable.
        certificate: convex weights over the patterns under which the y·x sum to zero; None unless
            not separable. With a threshold each class has half of the weight, so their convex
            hulls meet. With `signs`, a constrained column may sum against its sign instead.

    >>> jaxcap.separability([[2, 1], [2, 1]], [1, -1]).certificate
    array([0.5, 0.5])
    """

    verdict: str
    margin: float = np.nan
    margin_bound: float = np.inf
    weights: np.ndarray | None = None
    bias: float | None = None
    certificate: np.ndarray | None = None
    _had_threshold: bool = True

    def __bool__(self) -> bool:
        raise TypeError('there are three answers, so test `.verdict == "separable"`')

    def __repr__(self) -> str:
        if self.weights is not None:
            return f"Separability(separable, margin {self.margin:.6g})"
        if self.certificate is not None:
            rows = np.count_nonzero(self.certificate)
            where = "" if self._had_threshold else " without a threshold"
            return f"Separability(not_separable{where}, with a certificate on {rows} rows)"
        return f"Separability({self.verdict})"


def separability(
    x: Any,
    y: Any,
    fit_bias: bool = False,
    *,
    signs: Any = None,
    unit: str = "perceptron",
    max_steps: int | None = None,
) -> Any:
    """Decide whether one unit can store the patterns. Returns a `Separability`.

    Args:
        x: a list, array or data frame of shape (rows, columns), raw: it needs no scaling.
        y: any two labels, the larger being +1. For many labellings, give a stack of shape
            (labellings, rows) or a data frame with one in each column, and get a list of answers.
        fit_bias: allow a threshold.
        signs: +1, −1 or 0 (free) for each weight, or one value for all.
        unit: "perceptron", or "hyper_ridge", whose +1 class lies inside a slab. A hyper-ridge
            always has a threshold. Its margin need not be the widest, and "not_separable" rests on
            a tree of certificates that are checked and not returned.
        max_steps: the budget after which the verdict is "undecided": pivots for a perceptron,
            and nodes of the branch and bound (by default 100,000) for a hyper-ridge.

    >>> jaxcap.separability([[100], [101]], ["a", "b"], fit_bias=True)
    Separability(separable, margin 0.5)
    >>> xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> jaxcap.separability(*xor, fit_bias=True)
    Separability(not_separable, with a certificate on 4 rows)
    >>> jaxcap.separability(*xor, unit="hyper_ridge").verdict
    'separable'
    """
    x = as_table(x)
    labellings, is_single = _as_labellings(y, len(x))
    max_steps = optional(step_count)("max_steps", max_steps)
    signs = checked_signs(signs, x.shape[1], unit)
    if unit == "hyper_ridge":
        answers = _decide_slabs(x, labellings, max_steps)
    else:
        answers = _decide(x, labellings, bool(fit_bias), signs, max_steps)
    return answers[0] if is_single else answers


def checked_signs(signs: Any, n: int, unit: str) -> np.ndarray | None:
    choice("unit", unit, ON_INTERVALS)
    if signs is None:
        return None
    if unit != "perceptron":
        raise ValueError("signs apply to a perceptron only")
    signs = np.asarray(weight_signs("signs", signs), float)
    return one_per_input("signs", np.full(n, signs) if signs.ndim == 0 else signs, n)


def _as_labellings(y: Any, rows: int) -> tuple[np.ndarray, bool]:
    stack = np.asarray(y, object)
    if stack.ndim != 2:
        return as_two_classes(y, rows)[None], True
    if stack.shape == (rows, 1):
        return as_two_classes(stack[:, 0].tolist(), rows)[None], True
    if hasattr(y, "columns") or stack.shape[1] != rows:
        stack = stack.T
    if stack.shape[1] != rows or not len(stack):
        raise ValueError(f"y must have shape ({rows},) or (labellings, {rows}), not {np.shape(y)}")
    labellings = [as_two_classes(one.tolist(), rows, f"y[{k}]") for k, one in enumerate(stack)]
    return np.array(labellings), False


def _for_each(
    solver: Any, x: np.ndarray, labellings: np.ndarray, chosen: Any, fit_bias: bool, *options: Any
) -> list[Any]:
    """Run a solver on the chosen labellings, on all cores."""
    trial_bytes = 8.0 * (16 * x.size + 8 * x.shape[1] ** 2)
    check_memory(trial_bytes, 16.0 * labellings.size, "use fewer rows or columns")
    arrays: Any = (
        coordinates.padded(x, _LEAST_ROWS, _LEAST_COLUMNS),
        coordinates.padded(labellings, 1, _LEAST_ROWS),
    )
    sets = Patterns(arrays[0], arrays[1], fit_bias)
    indices = np.array(chosen, int)
    if not indices.size:
        return []
    with on_one_device():
        results = run_trials(
            solver, (sets, *options), as_key(None), indices, float_dtype(None), trial_bytes
        )
    return [
        jax.tree.map(lambda a, k=k: a[..., k].astype(float), results) for k in range(len(indices))
    ]


@full_precision
def _solve_one(settings: Any, key: Array, index: Array, vectorize: bool) -> Gap:
    sets, signs, max_steps = settings
    patterns = dataclasses.replace(sets, y=sets.y[index])
    signs = None if signs is None else jnp.pad(signs, (0, patterns.n - len(signs)))
    cap = dual.pivot_cap(patterns) if max_steps is None else max_steps
    return dual.certify(patterns, signs, dual.solve(patterns, signs, dual.start(patterns), cap)[0])


def _decide(
    x: np.ndarray, labellings: np.ndarray, fit_bias: bool, signs: Any, max_steps: Any
) -> list[Separability]:
    """First where the problem is best conditioned, then in the raw geometry for the margin."""
    answers = [Separability(NAMES[UNDECIDED])] * len(labellings)
    easy = (coordinates.whitened if signs is None else coordinates.balanced)(x, fit_bias)
    for frame in (easy, coordinates.isometric(x, fit_bias, may_rotate=signs is None)):
        chosen = [k for k, answer in enumerate(answers) if answer.certificate is None]
        gaps = _for_each(_solve_one, frame.x, labellings, chosen, fit_bias, signs, max_steps)
        for k, gap in zip(chosen, gaps, strict=True):
            y, known = labellings[k], answers[k]
            weights, bias = frame.raw_unit(gap.weights, gap.bias)
            length = np.hypot.reduce(np.abs(weights)) or 1.0
            weights, bias = weights / length, float(bias / length)
            margin = proved_margin(x, y, weights, bias, "perceptron")
            if margin > 0 and not margin < known.margin:
                known = Separability(NAMES[YES], margin, np.inf, weights, bias)
            if known.weights is None:
                strengths = frame.raw_strengths(gap.certificate)
                certificate = proved_certificate(x, y, strengths, fit_bias, signs)
                if certificate is not None:
                    known = Separability(
                        NAMES[NO],
                        margin_bound=0.0,
                        certificate=certificate,
                        _had_threshold=fit_bias,
                    )
            elif frame is not easy:
                bound = max(known.margin, float(gap.upper) * float(frame.columns))
                known = dataclasses.replace(known, margin_bound=bound)
            answers[k] = known
    return answers


@full_precision
def _search_one(settings: Any, key: Array, index: Array, vectorize: bool) -> slab.Outcome:
    sets, max_nodes = settings
    return slab.search(sets.x, sets.y[index], max_nodes)


def _decide_slabs(x: np.ndarray, labellings: np.ndarray, max_nodes: Any) -> list[Separability]:
    frame, budget = (
        coordinates.balanced(x, True),
        slab.MAX_NODES if max_nodes is None else max_nodes,
    )
    if x.shape[1] > len(x):
        frame = coordinates.whitened(x, True)
    check_memory(slab.stack_bytes(*frame.x.shape), 0, "use fewer rows or columns")
    outcomes = _for_each(_search_one, frame.x, labellings, range(len(labellings)), False, budget)
    answers = []
    for y, outcome in zip(labellings, outcomes, strict=True):
        weights, bias = frame.raw_unit(outcome.weights, outcome.bias)
        if margin := proved_margin(x, y, weights, bias, "hyper_ridge"):
            answers.append(Separability(NAMES[YES], margin, np.inf, weights, bias))
        elif outcome.verdict == NO:
            answers.append(Separability(NAMES[NO], margin_bound=0.0))
        else:
            answers.append(Separability(NAMES[UNDECIDED]))
    return answers

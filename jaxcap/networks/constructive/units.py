"""Units from any rule, with a fallback that guarantees progress."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcap.compiling.programs import call
from jaxcap.core.fit import Fit, activation
from jaxcap.core.patterns import Patterns
from jaxcap.rules._rule import Rule

# A threshold keeps this fraction of a field's terms clear of every pattern, so that float32 agrees.
_CLEARANCE = 1e-5
_LEAST_LATERAL, _LATERAL_GROWTH = 4, 4


@dataclasses.dataclass(frozen=True)
class Unit:
    """It fires where `side` × activation(w·inputs + `bias`) > `threshold`.

    The fallback is a ball instead: it fires within the squared distance `threshold` of the training
    row `centre`. That is a perceptron on the inputs and |x|², in a form that cannot round wrong.
    """

    fires: np.ndarray  # on each training pattern
    weights: np.ndarray
    threshold: float
    bias: float = 0.0
    side: int = 1
    centre: int | None = None
    sign: int = 1  # the answer that it votes for
    parent: int = -1


class _Ranking(NamedTuple):
    """The ways to let the patterns of highest score fire: `order[:count]` for each of `counts`."""

    unit: Unit
    scores: np.ndarray
    order: np.ndarray
    counts: np.ndarray
    thresholds: np.ndarray

    def hits(self, chosen: np.ndarray) -> np.ndarray:
        return np.append(0, np.cumsum(chosen[self.order]))[self.counts]

    def cut(self, index: Any) -> Unit:
        threshold = self.thresholds[index]
        return dataclasses.replace(self.unit, fires=self.scores > threshold, threshold=threshold)


def _fit(rule: Rule, patterns: Patterns, key: jax.Array, count: Any) -> tuple[Fit, jax.Array]:
    fit = rule.fit(patterns, jax.random.fold_in(key, count))
    return fit, activation(patterns.x @ fit.weights + fit.bias, fit.unit)


class Trainer:
    """Every fit is on all the rows, under a mask, so the rule compiles once.

    `on` and `off` mark the patterns on which a unit should and should not fire.
    """

    def __init__(
        self, rule: Rule, key: jax.Array, inputs: np.ndarray, x: np.ndarray, scale: np.ndarray
    ) -> None:
        """The rule sees `inputs`. Distances are between rows of the raw `x`, over `scale`."""
        self.rule, self.key, self.inputs, self.x, self.scale = rule, key, inputs, x, scale
        self.unit, self._fits, self._used = "perceptron", 0, inputs.shape[1]
        self._own_width = inputs.shape[1]
        self._trace_rule()

    def _trace_rule(self) -> None:
        rows, columns = self.inputs.shape
        self._traced = self.rule.traced(rows, columns, self.inputs.dtype, self.key)

    def show(self, unit: Unit) -> None:
        """Make a unit an input of all later ones. The array grows rarely, as each size compiles."""
        if self._used == self.inputs.shape[1]:
            lateral = self._used - self._own_width
            more = max(_LEAST_LATERAL, (_LATERAL_GROWTH - 1) * lateral)
            self.inputs = np.pad(self.inputs, ((0, 0), (0, more)))
            self._trace_rule()
        # A new array, since JAX may share memory with the one it was last given.
        self.inputs = self.inputs.copy()
        self.inputs[:, self._used] = np.where(unit.fires, 1, -1)
        self._used += 1

    def _rank(self, on: np.ndarray, off: np.ndarray) -> list[_Ranking]:
        """Fit the rule, and order the patterns along its direction and against it."""
        labels = on.astype(self.inputs.dtype) - off
        arrays: Any = self.inputs, labels, labels != 0
        patterns = Patterns(*arrays)
        fit, scores = call(_fit, self._traced, patterns, self.key, self._fits)
        self.unit, self._fits = fit.unit, self._fits + 1
        weights, bias = np.array(fit.weights, float)[: self._used], float(fit.bias)
        size = (np.abs(self.inputs[:, : self._used]) @ np.abs(weights)).max() + abs(bias) + 1e-30
        size += fit.unit != "perceptron"  # a slab's faces are terms too
        rankings = []
        for side in (1, -1):
            signed = side * np.asarray(scores, float)
            order = np.argsort(-signed, kind="stable")
            levels = np.concatenate([[2 * size], signed[order], [-2 * size]])
            counts = np.flatnonzero(-np.diff(levels) > 2 * _CLEARANCE * size)
            thresholds = (levels[counts] + levels[counts + 1]) / 2
            unit = Unit(on, weights, 0.0, bias, side)
            rankings.append(_Ranking(unit, signed, order, counts, thresholds))
        return rankings

    def fewest_errors(self, on: np.ndarray, off: np.ndarray) -> Unit:
        """A unit that is wrong less often than one that never fires, if there is any `on`."""
        candidates = [r.cut(np.argmax(r.hits(on) - r.hits(off))) for r in self._rank(on, off)]
        return self._best(candidates, on, off)

    def purest_by_retraining(
        self, on: np.ndarray, off: np.ndarray, share: float, switch: bool
    ) -> Unit:
        """A unit that fires on none of `off` and on the most of `on`: at least one, if any.

        After each fit, that `share` of the missed patterns with the lowest fields leaves the
        working set. With `switch` they join `off` as targets; otherwise they are ignored.
        """
        working, candidates = on.copy(), []
        while True:
            rankings = self._rank(working, off | (switch & on & ~working))
            candidates += [
                r.cut(np.argmax(np.where(r.hits(off), -1, r.hits(on)))) for r in rankings
            ]
            rising = rankings[0].order[::-1]
            missed = rising[(working & ~candidates[-2].fires)[rising]]
            working[missed[: math.ceil(share * len(missed))]] = False
            best = self._best(candidates, on, off)
            if not len(missed) or working.sum() <= np.sum(best.fires & on):
                return best

    def _best(self, candidates: list[Unit], on: np.ndarray, off: np.ndarray) -> Unit:
        def gain(unit: Unit) -> int:
            return int(np.sum(unit.fires & on) - np.sum(unit.fires & off))

        best = max(candidates, key=gain)
        return best if gain(best) > 0 or not on.any() else self._ball(int(on.argmax()))

    def _ball(self, centre: int) -> Unit:
        squares = np.sum(((self.x - self.x[centre]) / self.scale) ** 2, axis=1)
        radius = squares.min(where=squares > 0, initial=4.0) / 4
        return Unit(squares < radius, np.zeros(self._used), radius, centre=centre)

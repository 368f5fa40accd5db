"""The five algorithms that grow a network, and the units that they add.

Each has one function that grows the units, and one that reads the answers from them. They follow
the published ideas, and were not checked line by line against the papers.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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


# Upstart (Frean, 1990): a tree in which daughters correct their parent's two kinds of error.


def grow_upstart(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    waiting = collections.deque([(is_positive, ~is_positive, -1, 1)])
    for index in itertools.count():
        if not waiting:
            return
        on, off, parent, sign = waiting.popleft()
        unit = trainer.fewest_errors(on, off)
        yield dataclasses.replace(unit, parent=parent, sign=sign)

        # A daughter may do as it likes where its parent rightly gives the same answer.
        wrongly_on, wrongly_off = off & unit.fires, on & ~unit.fires
        if wrongly_on.any():
            waiting.append((wrongly_on, on, index, -1))
        if wrongly_off.any():
            waiting.append((wrongly_off, off, index, 1))


def read_upstart(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """From the leaves up, a daughter that fires overrides its parent."""

    def settle(pushes: Array, index: Array) -> tuple[Array, None]:
        is_on = jnp.where(pushes[index] != 0, pushes[index] > 0, fires[index])
        return pushes.at[parents[index]].add(signs[index] * is_on), None

    # The root has the parent −1, so it pushes into the extra row.
    pushes = jnp.zeros((len(fires) + 1, fires.shape[1]), signs.dtype)
    return 2 * lax.scan(settle, pushes, jnp.arange(len(fires)), reverse=True)[0][-1] - 1


# Perceptron Cascade (Burgess, 1994): each unit sees all earlier ones, and corrects the output.


def grow_cascade(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    unit = trainer.fewest_errors(is_positive, ~is_positive)
    yield unit
    output = unit.fires
    while (is_wrong := output != is_positive).any():
        trainer.show(unit)
        turns_on = bool(np.sum(is_wrong & is_positive) >= np.sum(is_wrong & ~is_positive))
        # Only patterns with the other answer can change.
        unit = trainer.fewest_errors(
            is_wrong & (output != turns_on), ~is_wrong & (output != turns_on)
        )
        yield dataclasses.replace(unit, sign=1 if turns_on else -1)
        output = np.where(unit.fires, turns_on, output)


def read_cascade(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """The last unit that fires decides."""
    return read_sequential(fires[::-1], signs[::-1], parents, -jnp.ones_like(default))


# A variant of Target Switch (Campbell and Perez Vicente, 1995): pairs of sure units.
#
# Each unit of a pair fires for one class only. Unlike the published algorithm, it switches many
# targets at a time, and tries a rule's direction both ways round.


def grow_target_switch(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    positives, negatives = is_positive, ~is_positive
    while True:
        plus = _sure_unit(trainer, positives, negatives)
        minus = _sure_unit(trainer, negatives, positives)
        yield from (plus, dataclasses.replace(minus, sign=-1))
        positives, negatives = positives & ~plus.fires, negatives & ~minus.fires
        if not (positives.any() and negatives.any()):
            return


def _sure_unit(trainer: Trainer, on: np.ndarray, off: np.ndarray) -> Unit:
    """Switch the target of the working pattern with the lowest field, and train again.

    Where many are missed, a sixteenth of them switch at once, which bounds the number of fits.
    """
    return trainer.purest_by_retraining(on, off, share=1 / 16, switch=True)


def read_target_switch(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """The first pair whose two units do not cancel decides."""
    votes = jnp.pad(fires * signs[:, None], ((0, len(fires) % 2), (0, 0)))
    pairs = votes[::2] + votes[1::2]
    first = jnp.take_along_axis(pairs, (pairs != 0).argmax(axis=0)[None], axis=0)[0]
    return jnp.where(first != 0, first, default)


# Sequential learning (Marchand, Golea and Ruján, 1990): cut off one class's patterns at a time.


def grow_sequential(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    positives, negatives = is_positive, ~is_positive
    while True:
        cuts = [
            dataclasses.replace(_largest_cut(trainer, on, off), sign=sign)
            for on, off, sign in ((positives, negatives, 1), (negatives, positives, -1))
        ]
        unit = max(cuts, key=lambda unit: np.sum(unit.fires & (positives | negatives)))
        yield unit
        positives, negatives = positives & ~unit.fires, negatives & ~unit.fires
        if not (positives.any() and negatives.any()):
            return


def _largest_cut(trainer: Trainer, on: np.ndarray, off: np.ndarray) -> Unit:
    """Each retry gives up the worse half of the patterns that the last cut missed."""
    return trainer.purest_by_retraining(on, off, share=1 / 2, switch=False)


def read_sequential(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """The first unit that fires decides, as output weights 2⁻ᵏ would, but without underflow."""
    return jnp.where(fires.any(axis=0), signs[fires.argmax(axis=0)], default)


def grow_offset(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    targets = is_positive
    while True:
        unit = trainer.fewest_errors(targets, ~targets)
        yield unit
        targets = targets != unit.fires
        if not targets.any():
            return


def read_offset(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """The parity of the units that fire."""
    return 2 * (fires.sum(axis=0, dtype=signs.dtype) % 2) - 1

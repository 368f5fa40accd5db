"""The result of a sweep, and the replay of one of its trials."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import own_code_digest
from jaxcap.core.checks import whole_number
from jaxcap.core.fit import LEFT_OUT_OF_MEANS, Fit, Status
from jaxcap.core.precision import on_one_device
from jaxcap.core.random import seed_key
from jaxcap.core.task import Sample, Task
from jaxcap.experiments.result import OverRules
from jaxcap.results import curves
from jaxcap.results.curves import Selection
from jaxcap.sweeps.design import Design, Plan, each_fit
from jaxcap.theory.by_rule import Setting


class Replay(NamedTuple):
    """One fit of a sweep, and what it was made from. The arrays are NumPy's, in its dtype.

    >>> jaxcap.sweep("hebb", n=20, alphas=[2], trials=3).replay(1).x.shape
    (40, 20)
    """

    x: np.ndarray
    y: np.ndarray
    teacher: np.ndarray | None
    key: Array  # the one that the rule was given
    fit: Fit


def replay(design: Design, load: int, trial: int) -> Replay:
    """For a design of one rule. All loads are fitted, as a fast path may need the others."""
    (layout,), sizes = design.layouts(), design.counts(design.n)
    arguments = layout.plan, layout.tasks[0], seed_key(design.seed), trial, layout.places[-1][load]
    sample, key, fit = call(_replay, *arguments)
    (x, y, teacher), fit = jax.device_get((sample, fit))
    fit = dataclasses.replace(fit, status=int(fit.status), steps=int(fit.steps))
    return Replay(x[: sizes[load]], y[: sizes[load]], teacher, key, fit)


def _replay(
    plan: Plan, task: Task, key: Array, trial: Array, load: Array
) -> tuple[Sample, Array, Fit]:
    kept = each_fit(plan, key, trial, False, lambda fitted: (fitted.keys, fitted.fit))
    (pattern_key, rule_key), fit = jax.tree.map(lambda stack: stack[0, 0, load], kept)
    return task._draw(pattern_key, plan.n, plan.p, plan.dtype).sample, rule_key, fit


NOTED = (Status.RANK_DEFICIENT,)  # no failure, but it tells that the sets are degenerate


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(OverRules):
    """The measures of every fit. `result[name]` is a NumPy array of shape (rule, alpha, trial).

    The axes of a grid come after the rule's, and those of an array measure after the trial's. The
    measure of `mean()` and `plot()` is "training_error", or "test_mse" for real targets.

    Attributes:
        settings: the rules' options, the task, the seed, the nesting and the dtype.

    >>> result = jaxcap.sweep("pseudo_inverse", n=40, alphas=[0.5, 3], trials=20)
    >>> result
    Sweep of pseudo_inverse: n = 40, 2 loads from 0.5 to 3, 20 trials of the random task
      measures: training_error, stored, min_stability, status, steps
    """

    _KIND = "sweep"
    _MEASURE = "training_error"
    _DECIDED_BY = ("n", "alphas", "rules")
    _SHOWS_THEORY = False

    def replay(self, trial: int, **at: Any) -> Replay:
        """Draw one trial's patterns again, and fit them as the sweep did.

        Args:
            trial: its index.
            **at: the `rule`'s label, the load `alpha`, and a value for each axis of the grid. An
                axis with a single value may be left out.

        Returns:
            The patterns `x`, the labels `y`, the task's `teacher`, the rule's `key` and the `fit`.
        """
        trial, axes = whole_number("trial", trial, least=0, most=self.trials - 1), self.axes
        found = {name: 0 for name, values in axes.items() if len(values) == 1}
        found |= curves.places(axes, at)
        if missing := [name for name in axes if name not in found]:
            raise ValueError(f"this sweep has several values of {missing[0]}; say which to replay")
        rule, task, settings = self._rule_at(found), self._task_at(found), self.settings
        if rule is None or task is None:
            raise ValueError(
                "a file does not keep your own functions; repeat the call to sweep with this file "
                "as its checkpoint, which computes nothing, and replay from that result"
            )
        one = Design.checked(
            {"": rule},
            task,
            self._n_at(found),
            self.alphas,
            seed=settings["seed"],
            dtype=settings["dtype"],
        )
        design, whole = dataclasses.replace(one, nested=settings["nested"]), self._experiment
        with on_one_device(), design.tracing():
            traced = whole.in_order([whole.layouts()]) if isinstance(whole, Design) else None
            if traced and own_code_digest(traced) != settings["program"]:
                raise ValueError(
                    "your functions have changed since this sweep, so it cannot be replayed"
                )
            return replay(design, found["alpha"], trial)

    def _main_measure(self) -> str:
        return next(name for name in (self._MEASURE, "test_mse", "training_mse") if name in self)

    def _theory(self, name: str, at: Selection, values: dict[str, Any]) -> np.ndarray | None:
        rule, task, n = self._rule_at(at), self._task_at(at), self._n_at(at)
        if rule is None or rule.facts.theory is None or not (data := task and task._model()):
            return None
        return rule.facts.theory(
            Setting(rule.options, data, name, values["alpha"], n, rule.fit_bias)
        )

    def _attributes(self) -> dict[str, Any]:
        return {"n": self.n, "seed": self.settings["seed"], "task": self._task}

    @property
    def _task(self) -> str:
        return str(self.settings["task"].get("draw", self.settings["task"]["name"]))

    def __repr__(self) -> str:
        grid, failures = self._described_grid(), self._failures((*NOTED, Status.NOT_SEPARABLE))
        lines = [
            f"Sweep of {', '.join(self.rules)}: n = {self.n}, {len(self.alphas)} loads from "
            f"{self.alphas.min():g} to {self.alphas.max():g}, {self.trials} trials of the "
            f"{self._task} task",
            grid and f"grid: {grid}",
            f"measures: {', '.join(self.arrays)}",
            failures and f"some fits did not end OK, and {LEFT_OUT_OF_MEANS}. {failures}",
        ]
        return "\n  ".join(filter(None, lines))

"""Weights of ±1: what exists against what can be found, and the jump to perfect generalisation."""

import warnings
from functools import partial

import numpy as np
from study import Study

import jaxcap
from jaxcap import theory

study = Study(__doc__, trials=200, columns=2)
left, right = study.axes
few = {"trials": max(study.trials // 20, 2), "seed": study.seed}
warnings.filterwarnings("ignore", ".*MAX_STEPS")  # near their limits both solvers are meant to fail

scaling = jaxcap.capacity_scaling([9, 13, 17, 21, 25], weights="binary", **study.sampling)
print(scaling, {curve.n: round(curve.alpha_c, 3) for curve in scaling.curves})
for curve in scaling.curves[::2]:
    curve.plot(ax=left, label=f"exists, N = {curve.n}")
loads = [0.5, 0.6, 0.7, 0.72, 0.74, 0.76, 0.78]
found = jaxcap.capacity_curve(
    n=1001, alphas=loads, weights="binary", exact=False, task="random", **few
)
found.plot(ax=left, label="found, N = 1001")
left.set(xlim=(0.3, 1.5), title="random labels")

task = jaxcap.tasks.teacher(weights="binary")
students = {"bayes": partial(jaxcap.rules.bayes, prior="binary"), "clipped_hebb": "clipped_hebb"}
learning = jaxcap.sweep(students, n=1001, alphas=np.arange(2, 21) / 10, task=task, **few)
learning.plot("generalization_error", theory=True, ax=right)
identifiable, reached = theory.binary_teacher_thresholds()
right.axvspan(identifiable, reached, color="0.9", label="identifiable, but not found")
right.set(title="a ±1 teacher, N = 1001")

study.save(
    ns=scaling.ns,
    alpha_c=[curve.alpha_c for curve in scaling.curves],
    extrapolated=[scaling.alpha_c, *scaling.alpha_c_interval],
    found_alphas=found.alphas,
    found=found.fraction,
    alphas=learning.alphas,
    generalization_error=learning["generalization_error"],
)

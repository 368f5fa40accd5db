"""The load up to which logistic labels are separable, against certified capacity curves."""

import numpy as np
from study import Study

import jaxcap

study = Study(__doc__, trials=100, columns=2)
left, right = study.axes
sharpnesses, line = np.array([0.5, 1, 2, 3, 5]), np.linspace(0.05, 5.2, 30)


def task(sharpness):
    return jaxcap.tasks.teacher(inputs="gaussian", sharpness=sharpness)


alphas = np.arange(15, 81) / 10
curves = [jaxcap.capacity_curve(alphas=alphas, task=task(s), **study.sampling) for s in sharpnesses]
half_loads = np.array([curve.alpha_c for curve in curves])
intervals = np.array([curve.alpha_c_interval for curve in curves])
for index, (sharpness, curve) in enumerate(zip(sharpnesses, curves, strict=True)):
    predicted, (low, high) = jaxcap.theory.gardner_capacity(task=task(sharpness)), intervals[index]
    print(f"{sharpness:g}: theory {predicted:.2f}, {curve.alpha_c:.2f} ({low:.2f} to {high:.2f})")
    left.plot(curve.alphas, curve.fraction, color=f"C{index}", label=f"sharpness {sharpness:g}")
    left.axvline(predicted, color=f"C{index}", ls=":", lw=1)
left.set(xlabel=r"load $\alpha$", ylabel="share of sets that are separable")

boundary = [jaxcap.theory.gardner_capacity(task=task(sharpness)) for sharpness in line]
right.plot(line, boundary, "k", lw=1, label="theory")
right.errorbar(
    sharpnesses, half_loads, np.abs(intervals.T - half_loads), fmt="o", label="$N$ = 100"
)
right.set(xlabel="sharpness of the labels", ylabel="load at which half are separable")
study.save(sharpnesses=sharpnesses, half_loads=half_loads, intervals=intervals)

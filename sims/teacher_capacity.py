"""Inverse-Hebb's "capacity of 1.5" with a teacher shrinks towards 1 as N grows."""

import numpy as np
from scipy.optimize import brentq
from study import Study

import jaxcap

study = Study(__doc__, trials=200, columns=2)
left, right = study.axes
ns, alphas = [25, 50, 100, 200, 400, 800], np.arange(25, 81) / 25

curves = [
    jaxcap.capacity_curve(n=n, alphas=alphas, task="teacher", rule="inverse_hebb", **study.sampling)
    for n in ns
]
for curve in curves[::2]:
    curve.plot(ax=left, label=f"N = {curve.n}")


def estimate(n: float) -> float:
    """Half of the sets are stored where ln 2 errors are expected, if errors are independent."""
    errors = jaxcap.theory.training_error
    return brentq(lambda a: a * n * errors("pseudo_inverse", a, "teacher") - np.log(2), 1, 5)


half_loads = np.array([curve.alpha_c for curve in curves])
intervals = np.array([curve.alpha_c_interval for curve in curves])
line = np.geomspace(ns[0], 1e5)
right.semilogx(line, [estimate(n) for n in line], "k", lw=1, label="from the large-N error")
right.errorbar(ns, half_loads, np.abs(intervals.T - half_loads), fmt="o", label="measured")
right.set(xlabel="$N$", ylabel="load at which half are stored")
print(dict(zip(ns, half_loads.round(2).tolist(), strict=True)))
study.save(ns=ns, half_loads=half_loads, intervals=intervals)

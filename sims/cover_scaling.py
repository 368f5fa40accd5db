"""Cover's curve from certified verdicts, and its half load extrapolated to large N."""

import numpy as np
from study import Study

import jaxcap

study = Study(__doc__, trials=1000, columns=2)
left, right = study.axes

# With a threshold the half load is exactly 2 + 2/N, so the extrapolation has something to find.
scaling = jaxcap.capacity_scaling(
    [5, 10, 20, 40, 80], alphas=np.arange(5, 21) / 5, fit_bias=True, **study.sampling
)
print(scaling)
for curve in scaling.curves[::2]:
    curve.plot(ax=left)
scaling.plot(ax=right)
study.save(
    ns=scaling.ns,
    alphas=[curve.alphas for curve in scaling.curves],
    fraction=[curve.fraction for curve in scaling.curves],
    alpha_c=[curve.alpha_c for curve in scaling.curves],
    extrapolated=[scaling.alpha_c, *scaling.alpha_c_interval],
)

"""The pseudo-inverse's peak in generalisation error at α = 1, and how a ridge removes it."""

from functools import partial

import numpy as np
from study import Study

import jaxcap

study = Study(__doc__, trials=100)
ridges = [0.0, 0.5, 5.0, 50.0]
rules = {
    f"ridge = {ridge:g}": partial(jaxcap.rules.pseudo_inverse, ridge=ridge) for ridge in ridges
}
result = jaxcap.sweep(rules, alphas=np.arange(1, 31) / 10, task="teacher", **study.sampling)

ax, line = result.plot("generalization_error", ax=study.axes[0]), np.arange(10, 301) / 100
ax.plot(line, jaxcap.theory.generalization_error("pseudo_inverse", line), "k", lw=1, label="theory")
study.save(ridges=ridges, alphas=result.alphas, generalization_error=result["generalization_error"])

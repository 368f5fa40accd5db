"""Double descent with random features, and the penalty that removes it."""

from functools import partial

import numpy as np
from study import Study

import jaxcap
from jaxcap import objectives

study = Study(__doc__, trials=50, columns=2)
TASK, PENALTIES = jaxcap.tasks.random_features(ratio=0.4, noise=0.1), [1e-4, 1e-2, 1.0]
LOSSES = {"square": objectives.quadratic(), "logistic": objectives.logistic()}
alphas, line = np.arange(1, 17) / 4, np.arange(4, 81) / 20

arrays, separable = {}, jaxcap.theory.gardner_capacity(task=TASK)
for ax, peak, (name, potential) in zip(study.axes, (1, separable), LOSSES.items(), strict=True):
    rule = partial(jaxcap.rules.minimize, potential=potential)
    grid = {"penalty": PENALTIES}
    result = jaxcap.sweep(rule, alphas=alphas, task=TASK, grid=grid, **study.sampling)
    means, errors = (of("generalization_error")[0] for of in (result.mean, result.sem))
    for index, penalty in enumerate(PENALTIES):
        curve = jaxcap.theory.predict(potential, line, TASK, penalty=penalty).generalization_error
        ax.plot(line, curve, color=f"C{index}", lw=1, label=rf"$\lambda$ = {penalty:g}")
        ax.errorbar(alphas, means[index], errors[index], fmt=".", color=f"C{index}")
        rise = np.max(curve - np.minimum.accumulate(curve))
        print(f"{name}, λ = {penalty:g}: the predicted error climbs by {rise:.3f} on its way down")
    ax.axvline(peak, color="k", ls=":", lw=1, label="the last load fitted exactly")
    ax.set(xlabel=r"load $\alpha$", ylabel="generalisation error", title=f"{name} loss")
    arrays[name] = result["generalization_error"][0]

print(f"separable up to α = {separable:.3f}")
study.save(alphas=alphas, penalties=PENALTIES, **arrays)

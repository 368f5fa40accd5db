"""Every perceptron rule against the exact optimum, on Coombes and Campbell's four plots."""

import numpy as np
from study import Study

import jaxcap
from jaxcap import theory

study = Study(__doc__, trials=20, rows=2, columns=2)
study.figure.set_figwidth(14)
closed_forms = ["hebb", "pseudo_inverse", "inverse_hebb", "feature_matrix"]
iterative = ["stabilized_inverse_hebb", "perceptron", "max_stability", "minover", "adatron"]
beyond = ["perceptron", "pocket", "min_errors"]
below, loads = np.arange(2, 16, 2) / 10, np.arange(1, 17) / 4

stable = jaxcap.sweep(closed_forms + iterative, alphas=below, **study.sampling)
saturated = jaxcap.sweep(closed_forms + beyond, alphas=loads, **study.sampling)
taught = jaxcap.sweep(closed_forms + iterative, alphas=loads, task="teacher", **study.sampling)

panels = [
    (stable, "min_stability", "random labels", theory.gardner_stability),
    (saturated, "training_error", "random labels", lambda a: theory.gardner_min_error(a, rsb=1)),
    (taught, "training_error", "teacher", np.zeros_like),
    (
        taught,
        "generalization_error",
        "teacher",
        lambda a: theory.generalization_error("max_stability", a),
    ),
]
arrays = {}
for index, (ax, (result, measure, title, optimum)) in enumerate(
    zip(study.axes, panels, strict=True)
):
    line = np.linspace(result.alphas[0], result.alphas[-1])
    ax.plot(line, optimum(line), "k", lw=1, label="optimum, theory")
    result.plot(measure, ax=ax).set(title=title)
    arrays |= {f"{name}_{index}": getattr(result, name) for name in ("rules", "alphas")}
    arrays[f"{measure}_{index}"] = result[measure]
study.save(**arrays)

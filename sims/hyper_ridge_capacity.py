"""The long version of flake-measured: half loads to d = 500, and counts to d = 4."""

import numpy as np
from study import Study

import jaxcap
from jaxcap import theory

study = Study(__doc__, trials=200, columns=2)
left, right = study.axes
arrays = {}

for label, exact, dimensions, alphas in [
    ("exact", True, [2, 3, 5, 10, 20], np.arange(2, 10) / 2),
    ("learned, a lower bound", False, [10, 20, 50, 100, 200, 500], np.arange(31, 40) / 10),
]:
    rows = []
    for d in dimensions:
        trials = study.trials * 10 if exact and d <= 10 else max(study.trials * 20 // max(d, 20), 8)
        # For wide sets only the loads near the transition, which has become sharp.
        loads = alphas[alphas > 3.55] if d >= 200 else alphas
        curve = jaxcap.capacity_curve(
            n=d, alphas=loads, trials=trials, seed=study.seed, unit="hyper_ridge", exact=exact
        )
        print(curve, flush=True)
        rows.append([d, curve.alpha_c, *curve.alpha_c_interval])
    d, half, *interval = arrays[label] = np.transpose(rows)
    style = {"fmt": "o" if exact else "s", "ms": 4, "label": label}
    left.errorbar(1 / d, half, np.abs(interval - half), **style)
line = np.linspace(0, 0.5)
left.plot(line, 2 + line / (1 + line), "k", lw=1, label="Flake's eq. 7")
left.plot(0, theory.hyper_ridge_capacity(), "k*", ms=10, label="replica prediction")
left.set(xlabel="inverse dimension $1/d$", ylabel="load $p/(d+1)$ at which half are realisable")

rng = np.random.default_rng(study.seed)
for d, largest in [(2, 120), (3, 60), (4, 36)]:
    p = np.linspace(2 * d, largest, 8).astype(int)
    counts = np.array([jaxcap.count_dichotomies(rng.normal(size=(size, d))) for size in p])
    excess = counts / theory.flake_count(p, d).astype(float)
    (drawn,) = right.plot(p, excess, "o", ms=4, label=f"d = {d}")
    right.axhline(2**d - 1, color=drawn.get_color(), lw=1, ls=":")
    arrays[f"counts_d{d}"] = np.array([p, counts])
right.set(
    ylim=(0, 19),
    xlabel="patterns $p$",
    ylabel="count over eq. 7",
    title="dotted: $2^d - 1$, conjectured",
)
study.save(**arrays)

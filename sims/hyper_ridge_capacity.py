"""The long version of flake-measured: half loads to d = 50, and counts to d = 4."""

import numpy as np
from study import Study

import jaxcap
from jaxcap import theory

study = Study(__doc__, trials=200, columns=2)
left, right = study.axes
arrays = {}

for label, exact, dimensions, alphas in [
    ("exact", True, [1, 2, 3, 5, 10, 20], np.arange(2, 10) / 2),
    ("learned, a lower bound", False, [10, 20, 50], np.arange(14, 20) / 5),
]:
    rows = []
    for d in dimensions:
        trials = study.trials * (10 if exact and d <= 10 else 1)
        curve = jaxcap.capacity_curve(
            n=d, alphas=alphas, trials=trials, seed=study.seed, unit="hyper_ridge", exact=exact
        )
        print(curve)
        rows.append([d, curve.alpha_c, *curve.alpha_c_interval])
    d, half, *interval = arrays[label] = np.transpose(rows)
    left.errorbar(d, half, np.abs(interval - half), fmt="o" if exact else "s", ms=4, label=label)
line = np.geomspace(1, 50)
left.semilogx(line, 2 + 1 / (line + 1), "k", lw=1, label="eq. 7")
left.set(xlabel="dimension $d$", ylabel="load $p/(d+1)$ at which half are realisable")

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

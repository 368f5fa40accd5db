"""The benchmark's peer for `jaxcap reproduce`: the seven figures' points in plain NumPy.

It leaves out the theory curves that need a solver, the claims and the report.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import bdtr

from bench import peers

N, TRIALS = 100, 100
rng = np.random.default_rng(0)


def simulate(rules, loads, has_teacher=False, mean=0.0, trials=TRIALS):
    """Training error, least stability and generalisation error, by (rule, load, trial)."""
    results = np.empty((3, len(rules), len(loads), trials))
    for trial in range(trials):
        z = np.where(rng.random((loads[-1], N + 1)) < (1 + mean) / 2, 1.0, -1.0)
        padding, teacher = rng.choice([-1.0, 1.0], (N + 1, N + 1)), rng.normal(size=N)
        if has_teacher:
            z[:, 0] = np.sign(z[:, 1:] @ teacher)
        for load, p in enumerate(loads):
            for index, rule in enumerate(rules):
                weights = rule(z[:p], padding)
                overlap = weights @ teacher / np.sqrt((weights @ weights) * (teacher @ teacher))
                errors = *peers.measures(weights, z[:p]), np.arccos(overlap) / np.pi
                results[:, index, load, trial] = errors
    return results


def save(path, panels, **arrays):
    figure = Figure(figsize=(4.5 * len(panels) + 1, 4))
    for ax, curves in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for index, (x, y) in enumerate(curves):
            if y.ndim == 2:
                ax.errorbar(x, y.mean(1), y.std(1) / np.sqrt(TRIALS), fmt="o", label=f"{index}")
            else:
                ax.plot(x, y, label=f"{index}")
        ax.set(xlabel=r"load $\alpha$", ylabel="measure")
        ax.legend()
    figure.savefig(path.with_suffix(".png"), dpi=150)
    np.savez(path, **arrays)


def shares(d, is_ridge):
    p = np.arange(1, 4 * d + 5)
    tosses, heads = p - 1 + is_ridge, d + is_ridge
    return p / (d + 1), bdtr(np.minimum(heads, tosses), tosses, 0.5)


def main(out):
    out.mkdir(parents=True, exist_ok=True)
    save(out / "flake-1", [[shares(d, unit) for d in (1, 2, 5, 20, 100)] for unit in (0, 1)])
    save(out / "flake-2", [[shares(d, unit) for unit in (0, 1)] for d in (5, 20)])
    ratios = [(shares(d, 0)[0], shares(d, 1)[1] / shares(d, 0)[1]) for d in (1, 2, 4, 10, 20)]
    save(out / "flake-3", [[shares(100, unit) for unit in (0, 1)], ratios])

    closed_forms = [peers.inverse_hebb, lambda z, _: peers.feature_matrix(z)]
    stable = [lambda z, pad: peers.stabilized(z, peers.inverse_hebb(z, pad)), closed_forms[1]]
    low, high = np.arange(5, 101, 5), np.arange(10, 401, 10)
    biased = simulate(closed_forms, high[:10], mean=0.6, trials=25)[0]
    teacher = simulate(closed_forms, high, has_teacher=True)
    for name, loads, values, extra in [
        ("coombes-1", low, simulate(stable, low)[1], {}),
        ("coombes-2", high, simulate(closed_forms, high)[0], {"biased": biased}),
        ("coombes-3", high, teacher[0], {}),
        ("coombes-4", high, teacher[2], {}),
    ]:
        save(out / name, [[(loads / N, rule) for rule in values]], values=values, **extra)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

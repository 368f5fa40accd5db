"""Write one small file of each kind in the current format. Run it once for each new format."""

from functools import partial
from pathlib import Path

import numpy as np

import jaxcap
from jaxcap import decoding, manifolds, networks, objectives, online, rules, tasks
from jaxcap.results import files

_RNG = np.random.default_rng(0)
CLOUDS = _RNG.normal(size=(4, 1, 12)) + 0.3 * _RNG.normal(size=(4, 5, 12))


def _taking_trials(call, *arguments, **options):
    return lambda trials, **more: call(*arguments, trials=trials, **options | more)


_SMALL = {"n": 8, "alphas": [0.5, 3], "task": "teacher"}
# Each takes the number of trials, and a checkpoint.
RESUMABLE = {
    "sweep": _taking_trials(jaxcap.sweep, ["hebb", "max_stability"], seed=5, **_SMALL),
    "grid": _taking_trials(
        jaxcap.sweep,
        partial(rules.minimize, potential=objectives.logistic()),
        grid={"penalty": [0.1, 1.0], "noise": [0.0, 0.1, 0.2]},
        measures={"weights": lambda fit, x, y, mask: fit.weights},
        **_SMALL,
    ),
    "capacity_curve": _taking_trials(jaxcap.capacity_curve, n=5, alphas=[0.4, 2, 8]),
    "rule_capacity_curve": _taking_trials(
        jaxcap.capacity_curve, n=6, alphas=[2, 0.5, 1], rule="pseudo_inverse"
    ),
    "binary_capacity_curve": _taking_trials(jaxcap.capacity_curve, n=7, weights="binary"),
    "capacity_scaling": _taking_trials(jaxcap.capacity_scaling, [5, 10]),
    "manifold_capacity": lambda draws, **more: manifolds.capacity(CLOUDS, draws=draws, **more),
    "basins": _taking_trials(networks.basins, "hebb", n=20, alphas=[0.1, 0.2]),
}


def later_kinds():
    """Those that format 2 did not have, and that are not resumed."""
    rows, groups = CLOUDS.reshape(20, 12), np.arange(20) // 5
    regression = partial(jaxcap.sweep, "least_squares", n=8, alphas=[0.5, 3], trials=3)
    return {
        "regression": regression(task=tasks.linear(0.5)),
        "learning_curve": jaxcap.learning_curve(rows, groups < 2, [3, 15], ridge=1, trials=3),
        "decoding": decoding.decode(rows, groups, folds=2, shuffles=3),
        "classification": decoding.classify(rows.reshape(20, 4, 3), groups, folds=2, shuffles=3),
        "abstraction": decoding.abstraction(rows, groups, nulls=3),
        "jackknife": manifolds.capacity(CLOUDS, draws=20, over="groups"),
        "phase_diagram": networks.phase_diagram(
            "dense", n=20, patterns=[2, 9], temperatures=[0, 1], trials=2
        ),
        "online": online.simulate(online.oja(), n=10, alphas=[1, 2], trials=3),
        "online_grid": online.simulate(online.oja(), alphas=[1, 2], trials=3, grid={"n": [5, 8]}),
        "trajectory": online.predict(online.oja(), [1, 2]),
        "few_shot": manifolds.few_shot(CLOUDS),
        "comparison": manifolds.compare(CLOUDS, CLOUDS**3, draws=20),
    }


def main():
    folder = Path(__file__).parent / f"format-{files.FORMAT_VERSION}"
    folder.mkdir()  # fails if it exists: released files are never rewritten
    parity = tasks.parity(3)
    results = {name: call(20 if "capacity_" in name else 3) for name, call in RESUMABLE.items()}
    results["n_grid"] = jaxcap.sweep("hebb", alphas=[0.5, 3], trials=3, grid={"n": [5, 8]})
    results["capacity_grid"] = RESUMABLE["capacity_curve"](20, grid={"kappa": [0, 0.5]})
    results["basins_grid"] = RESUMABLE["basins"](3, grid={"input_mean": [0, 0.5]})
    results["manifold_geometry"] = manifolds.geometry(CLOUDS, draws=8)
    results["network"] = networks.grow(parity.x, parity.y)
    for name, result in (results | later_kinds()).items():
        result.save(folder / f"{name}.npz")
    for name in ("coombes-1", "flake-2"):
        jaxcap.reproduce(name, trials=4, n=20).save(folder / "figures")
    for other in set((folder / "figures").iterdir()) - set(folder.rglob("*.npz")):
        other.unlink()


if __name__ == "__main__":
    main()

"""Write one small file of each kind in the current format. Run it once for each new format."""

import functools
from pathlib import Path

import numpy as np

import jaxcap
from jaxcap import files, manifolds, networks, objectives, rules, tasks


def main():
    folder = Path(__file__).parent / f"format-{files.FORMAT_VERSION}"
    folder.mkdir()  # fails if it exists: released files are never rewritten
    rng = np.random.default_rng(0)
    clouds = rng.normal(size=(4, 1, 12)) + 0.3 * rng.normal(size=(4, 5, 12))
    parity = tasks.parity(3)
    results = {
        "sweep": jaxcap.sweep(
            ["hebb", "max_stability"], n=8, alphas=[0.5, 3], trials=3, task="teacher", seed=5
        ),
        "grid": jaxcap.sweep(
            functools.partial(rules.minimize, potential=objectives.logistic()),
            n=8,
            alphas=[0.5, 3],
            trials=3,
            task="teacher",
            grid={"penalty": [0.1, 1.0], "noise": [0.0, 0.1, 0.2]},
            measures={"weights": lambda fit, x, y, mask: fit.weights},
        ),
        "capacity_curve": jaxcap.capacity_curve(n=5, alphas=[0.4, 2, 8], trials=20),
        "binary_capacity_curve": jaxcap.capacity_curve(n=7, trials=20, weights="binary"),
        "capacity_scaling": jaxcap.capacity_scaling([5, 10], trials=20),
        "manifold_capacity": manifolds.capacity(clouds, draws=8),
        "manifold_geometry": manifolds.geometry(clouds, draws=8),
        "basins": networks.basins("hebb", n=20, alphas=[0.1, 0.2], trials=3),
        "network": networks.grow(parity.x, parity.y),
    }
    for name, result in results.items():
        result.save(folder / f"{name}.npz")
    for name in ("coombes-1", "flake-2"):
        jaxcap.reproduce(name, trials=4, n=20).save(folder / "figures")
    for other in set((folder / "figures").iterdir()) - set(folder.rglob("*.npz")):
        other.unlink()


if __name__ == "__main__":
    main()

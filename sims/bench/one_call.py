"""One ordinary piece of work in a fresh process: `python -m bench.one_call NAME [SCALE]`.

It prints the seconds from just before `import jaxcap` to the answer, and those of a repeat. It uses
only names that every release has, so that PYTHONPATH can point it at another.
"""

import sys
import time
from functools import partial

import numpy as np

REPEATS = 5


def calls(scale: float) -> dict:
    """Each takes the module. `scale` multiplies the numbers of inputs and of patterns."""
    rng = np.random.default_rng(0)
    n, columns = round(100 * scale), round(64 * scale)
    x = rng.normal(size=(round(200 * scale), columns))
    y = np.sign(x @ rng.normal(size=columns))
    groups, points, features = 20, round(50 * scale), round(512 * scale)
    clouds = rng.normal(size=(groups, 1, features)) + rng.normal(size=(groups, points, features))
    states = rng.choice([-1, 1], size=(n // 10, n))

    def logistic(jaxcap, **options):
        return partial(jaxcap.rules.minimize, potential=jaxcap.objectives.logistic(), **options)

    def sweep(jaxcap):
        rules = ["inverse_hebb", "feature_matrix"]
        return jaxcap.sweep(rules, n=n, alphas=[0.5, 2, 4], trials=100).mean("training_error")

    def predict(jaxcap):
        loss, loads = jaxcap.objectives.logistic(), np.linspace(0.5, 5, round(10 * scale))
        task = jaxcap.tasks.teacher(noise=0.1)
        return jaxcap.theory.predict(loss, loads, task, penalty=0.1).generalization_error

    def recall(jaxcap):
        return jaxcap.networks.recall(jaxcap.networks.store(states), states).states

    def edited_loads(jaxcap):
        rule = logistic(jaxcap, penalty=0.1)
        for count in range(6, 14):
            loads = 3 * np.arange(1, count + 1) / count
            result = jaxcap.sweep(rule, n=n, alphas=loads, trials=50, task="teacher")
        return result.mean("generalization_error")

    return {
        "sweep": sweep,
        "inverse_hebb": lambda jaxcap: jaxcap.rules.inverse_hebb(x, y).weights,
        "max_stability": lambda jaxcap: jaxcap.rules.max_stability(x, y).weights,
        "minimize": lambda jaxcap: logistic(jaxcap, penalty=0.1)(x, y).weights,
        "capacity_curve": lambda jaxcap: jaxcap.capacity_curve(n=n * 2 // 5, trials=50).alpha_c,
        "predict": predict,
        "capacity": lambda jaxcap: jaxcap.manifolds.capacity(clouds).alpha_c,
        "geometry": lambda jaxcap: jaxcap.manifolds.geometry(clouds).alpha_c,
        "recall": recall,
        "edited_loads": edited_loads,
    }


def main(name: str, scale: str = "1") -> None:
    import jax  # noqa: F401  # not counted: any JAX program pays for it

    call, start = calls(float(scale))[name], time.perf_counter()
    import jaxcap

    seconds = []
    for _ in range(1 + REPEATS):
        answer = np.asarray(call(jaxcap))
        seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
        if seconds[-1] > 1 and len(seconds) > 1:
            break
    print(seconds[0], min(seconds[1:]), np.abs(answer).sum())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""One ordinary piece of work in a fresh process: `python -m bench.one_call NAME`.

It prints the seconds from just before `import jaxcap` to the answer, and those of a repeat.
"""

import sys
import time

import numpy as np

_RNG = np.random.default_rng(0)
_X = _RNG.normal(size=(200, 64))
_Y = np.sign(_X @ _RNG.normal(size=64))
_CLOUDS = _RNG.normal(size=(20, 1, 512)) + _RNG.normal(size=(20, 50, 512))
_STATES = _RNG.choice([-1, 1], size=(10, 100))
_LOADS = np.linspace(0.5, 5, 10)

# Each takes the module.
CALLS = {
    "`sweep` of two rules at three loads": lambda j: j.sweep(
        ["inverse_hebb", "feature_matrix"], alphas=[0.5, 2, 4]
    ),
    "`rules.max_stability`": lambda j: j.rules.max_stability(_X, _Y),
    "`rules.minimize`, logistic": lambda j: j.rules.minimize(
        _X, _Y, potential=j.objectives.logistic(), penalty=0.1
    ),
    "`rules.least_squares`": lambda j: j.rules.least_squares(_X, _Y),
    "`rules.gibbs`": lambda j: j.rules.gibbs(_X, _Y),
    "`rules.hyper_ridge`": lambda j: j.rules.hyper_ridge(_X, _Y),
    "`theory.gibbs`, 10 loads": lambda j: j.theory.gibbs(_LOADS),
    "`theory.hyper_ridge_capacity`": lambda j: j.theory.hyper_ridge_capacity(),
    "`capacity_curve(n=40, trials=50)`": lambda j: j.capacity_curve(n=40, trials=50),
    "`theory.predict`, logistic, 10 loads": lambda j: j.theory.predict(
        j.objectives.logistic(), _LOADS, "teacher", penalty=0.1
    ),
    "`theory.held_out_mse`": lambda j: j.theory.held_out_mse(_X, _Y, 100, 1.0),
    "`theory.memory.phase_lines`, 10 loads": lambda j: j.theory.memory.phase_lines(_LOADS / 40),
    "`online.predict`, a committee": lambda j: j.online.predict(j.online.committee(), [1, 100]),
    "`manifolds.capacity`": lambda j: j.manifolds.capacity(_CLOUDS),
    "`manifolds.geometry`": lambda j: j.manifolds.geometry(_CLOUDS),
    "`store` and `recall`": lambda j: np.asarray(
        j.networks.recall(j.networks.store(_STATES), _STATES).states
    ),
}


def main(name: str) -> None:
    import jax  # noqa: F401  # not counted: any JAX program pays for it

    start, seconds = time.perf_counter(), []
    import jaxcap

    for _ in range(3):
        CALLS[name](jaxcap)
        seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
    print(seconds[0], min(seconds[1:]))


if __name__ == "__main__":
    main(sys.argv[1])

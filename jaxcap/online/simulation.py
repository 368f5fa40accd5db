"""`simulate`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import own_code_digest
from jaxcap.core.checks import as_seed, choice, is_transformed, whole_number
from jaxcap.core.precision import computing_in, float_dtype, standard_arithmetic
from jaxcap.core.types import ArrayLike, OwnCode
from jaxcap.engine.failures import warn_of_failures
from jaxcap.engine.program import Program
from jaxcap.engine.run import run
from jaxcap.online.equations import checked_start, checked_times, integrate
from jaxcap.online.model import Model, Rates, Schedule
from jaxcap.online.overlaps import Overlaps
from jaxcap.online.result import Simulation
from jaxcap.online.trials import Lesson, Plan, run_block
from jaxcap.online.weights import Custom
from jaxcap.results.files import PathLike

_HAS_WEIGHTS = {"overlaps": False, "weights": True}
_BLOCK, _WEIGHTS_IN_A_BLOCK = 64, 2**12


@standard_arithmetic
def simulate(
    model: Model,
    *,
    n: int,
    alphas: ArrayLike,
    rate: Schedule = 1.0,
    trials: int = 100,
    start: Overlaps | None = None,
    weight_decay: Schedule = 0.0,
    output_rate: Schedule = 0.0,
    seed: int = 0,
    inputs: str | Callable[[Array, int], Array] = "gaussian",
    optimizer: Any = None,
    method: str | None = None,
    checkpoint: PathLike | None = None,
) -> Simulation:
    """Run online learning at a finite N, and record the error and the overlaps at the given α.

    With Gaussian inputs the overlaps form a Markov chain, which is simulated exactly. An example
    then costs the same at any N. Other inputs and optimisers need explicit weights.

    Args:
        model, alphas, rate, weight_decay, output_rate: as in `predict`. Each α is rounded to a
            whole number of examples.
        n: the number of inputs, which is at least that of the students and teachers together.
        trials: the number of independent runs.
        start: the overlaps of every trial at α = 0. By default each trial has students with
            standard normal weights, and the teachers are orthonormal.
        seed, checkpoint: as in `sweep`.
        inputs: "gaussian", "binary" for ±1, or a JAX function `inputs(key, n)` that draws one
            input. For the last two the error is measured on 2000 fresh inputs.
        optimizer: an optax optimiser for the first layer. It gets −F x/√N as the gradient, so
            `optax.sgd(1.0)` changes nothing.
        method: "overlaps" or "weights"; by default "overlaps" wherever that is exact.

    Returns:
        A `Simulation`. Trials that diverge are counted in a warning, and left out of the means.

    >>> model = jaxcap.online.perceptron("hebb")
    >>> jaxcap.online.simulate(model, n=1000, alphas=[1, 10], trials=64).mean().round(2)
    array([0.34, 0.13])
    """
    rates, seed, dtype = Rates(rate, output_rate, weight_decay), as_seed(seed), float_dtype(None)
    first = checked_start(
        model, model._usual_start() if start is None and isinstance(model, Model) else start, rates
    )
    units, trials = model.students + model.teachers, whole_number("trials", trials)
    if not (callable(inputs) or isinstance(inputs, str)):
        raise ValueError('inputs must be "gaussian", "binary" or a function inputs(key, n)')
    n, is_gaussian = whole_number("n", n, least=units, most=10**12), inputs == "gaussian"
    needs_weights = optimizer is not None or not is_gaussian
    has_weights = needs_weights if method is None else choice("method", method, _HAS_WEIGHTS)
    if needs_weights and not has_weights:
        raise ValueError('method="overlaps" is exact only for Gaussian inputs and no optimizer')
    block = int(np.clip(_WEIGHTS_IN_A_BLOCK // n, 1, _BLOCK)) if has_weights else _BLOCK
    size = 8 * block * (10 * units * n if has_weights else 10_000 * units)
    memory.check_trial(size, "use fewer inputs or units")
    times = checked_times(alphas)
    records = 8.0 * len(times) * trials * (model.students * (units + 1) + 2)
    memory.check(records, "the results need", "use fewer trials or alphas", on_host=True)

    with computing_in(dtype):
        custom = Custom.traced(inputs, optimizer, model.students, n, dtype) if has_weights else None
        lesson = Lesson(model._traced(dtype), rates.traced(dtype), first, float(n), custom, None)
        if is_transformed(lesson, times):
            raise TypeError("this returns NumPy arrays; under jax.grad, jit or vmap, use predict")
        examples = np.round(times * n)
        if examples.max() > (most := 2**32 if has_weights else 2**53):
            raise ValueError(
                f"alphas × n gives {examples.max():.3g} examples; the most is {most:.3g}"
            )
        if model._needs_overlap():
            lesson = _with_rapidities(lesson, start is None, examples.max())
    counts, places = np.unique(np.append(0, examples).astype(np.int64), return_inverse=True)
    is_sampled = not (is_gaussian and model._has_equations())
    plan = Plan(lesson, counts, start is None, is_sampled, seed, block)
    settings: dict[str, Any] = {
        **{"model": model._settings(), **rates._asdict(), "seed": seed, "dtype": dtype.name},
        "start": None if start is None else first._asdict(),
        "inputs": inputs,
        "optimizer": None if optimizer is None else OwnCode("an optax optimiser"),
        "method": "weights" if has_weights else "overlaps",
        "program": own_code_digest(lesson),
        "equations": own_code_digest((lesson.model, lesson.rates)),
    }

    def assemble(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        starts = {f"start_{name}": found[name][0] for name in ("Q", "R")}
        return {name: values[places[1:]] for name, values in found.items()} | starts

    empty = Simulation(alphas=examples / n, n=n, arrays={}, settings=settings)
    program = Program(run_block, plan, on_host=True, host_bytes=size, block=block)
    result = run(empty, program, assemble, trials, checkpoint)
    statuses = {settings["model"]["name"]: result["status"].max(axis=0)}
    warn_of_failures(statuses, "means leave out a trial from where it diverged", stacklevel=4)
    return result


def _with_rapidities(lesson: Lesson, is_random_start: bool, examples: float) -> Lesson:
    """The optimal rule takes ρ from the equations, and a random start has about 1/√N."""
    start = (
        lesson.start._replace(R=np.full((1, 1), lesson.n**-0.5))
        if is_random_start
        else lesson.start
    )
    alphas = np.expm1(np.linspace(0, np.log1p(max(examples, 1)), 400)) / lesson.n
    variables, _ = call(integrate, lesson.model, lesson.rates, start, alphas)
    return lesson._replace(rapidities=(alphas, np.asarray(variables.rapidity)))

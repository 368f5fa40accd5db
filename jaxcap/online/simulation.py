"""`simulate`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import own_code_digest, shapes_of
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.precision import computing_in, float_dtype, standard_arithmetic
from jaxcap.core.random import as_seed
from jaxcap.core.types import ArrayLike, OwnCode, refuse_traced
from jaxcap.engine.failures import warn_of_failures
from jaxcap.engine.program import Program
from jaxcap.engine.run import run
from jaxcap.experiments.grid import Grid, Point
from jaxcap.experiments.measures import OwnMeasures, checked_measures, traced_measures
from jaxcap.online.equations import checked_start, checked_times, integrate, traced_functions
from jaxcap.online.model import Model, Rates, Schedule
from jaxcap.online.overlaps import Overlaps
from jaxcap.online.result import Simulation, at_point
from jaxcap.online.trials import Course, Lesson, run_block
from jaxcap.online.weights import Custom
from jaxcap.results.files import PathLike

_RECORDED = ("error", "Q", "R", "v", "start_Q", "start_R", "has_diverged")
_HAS_WEIGHTS = {"overlaps": False, "weights": True}
_BLOCK, _WEIGHTS_IN_A_BLOCK = 64, 2**12


@standard_arithmetic
def simulate(
    model: Model,
    *,
    n: int | None = None,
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
    grid: Mapping[str, ArrayLike] | None = None,
    measures: OwnMeasures | None = None,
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
        grid: `{option: values}` for `n`, the three rates, and the model's `noise` or `spike`. Each
            adds an axis before that of α.
        measures: more measures, as `{name: function(overlaps)}`, of each recorded `Overlaps`.

    Returns:
        A `Simulation`. Trials that diverge are counted in a warning, and left out of the means.

    >>> model = jaxcap.online.perceptron("hebb")
    >>> jaxcap.online.simulate(model, n=1000, alphas=[1, 10], trials=64).mean().round(2)
    array([0.34, 0.13])
    """
    rates, seed, dtype = Rates(rate, output_rate, weight_decay), as_seed(seed), float_dtype(None)
    first, times = checked_start(model, start, rates), checked_times(alphas)
    usual = Rates(1, 0, 0)._asdict()
    varied = {name: callable(v) or v != usual[name] for name, v in rates._asdict().items()}
    numbers = [name for name in ("noise", "spike") if name in model._settings()]
    refuse_traced((model, rates, first, times), "use predict")
    points = Grid.checked(grid, [], None, {"n": n is not None, **varied, numbers[0]: False})
    own = checked_measures(measures, _RECORDED, points)
    if not (callable(inputs) or isinstance(inputs, str)):
        raise ValueError('inputs must be "gaussian", "binary" or a function inputs(key, n)')
    needs_weights = optimizer is not None or inputs != "gaussian"
    has_weights = needs_weights if method is None else choice("method", method, _HAS_WEIGHTS)
    if needs_weights and not has_weights:
        raise ValueError('method="overlaps" is exact only for Gaussian inputs and no optimizer')
    units, cells = model.students + model.teachers, len(times) * math.prod(points.shape)
    records = 8.0 * cells * whole_number("trials", trials) * (model.students * (units + 1) + 2)
    memory.check(records, "the results need", "use fewer trials or alphas", on_host=True)

    def program(point: Point) -> Program:
        model_there, rates_there = at_point(model, rates, options := points.own_at(point))
        checked_start(model_there, start, rates_there)
        size = whole_number("n", options.get("n", n), least=units, most=10**12)
        block = int(np.clip(_WEIGHTS_IN_A_BLOCK // size, 1, _BLOCK)) if has_weights else _BLOCK
        needed = 8 * block * units * (10 * size if has_weights else 10_000)
        memory.check_trial(needed, "use fewer inputs or units")
        custom = (
            Custom.traced(inputs, optimizer, model.students, size, dtype) if has_weights else None
        )
        traced = traced_measures(own, shapes_of(jax.device_put(first)))
        lesson = Lesson(
            *traced_functions(model_there, rates_there), first, float(size), custom, None, traced
        )
        refuse_traced(lesson, "use predict")
        examples = np.round(times * size)
        if examples.max() > (most := 2**32 if has_weights else 2**53):
            raise ValueError(
                f"alphas × n gives {examples.max():.3g} examples; the most is {most:.3g}"
            )
        if model._needs_overlap():
            lesson = _with_rapidities(lesson, start is None, examples.max())
        is_sampled = not (inputs == "gaussian" and model._has_equations())
        plan = Course(lesson, examples.astype(np.int64), start is None, is_sampled, seed, block)
        return Program(run_block, plan, on_host=True, host_bytes=needed, block=block)

    with computing_in(dtype):
        programs = list(map(program, points.points()))
    lessons = [each.parameters.lesson for each in programs]
    settings: dict[str, Any] = {
        **{"model": model._settings(), **rates._asdict(), "seed": seed, "dtype": dtype.name},
        "start": None if start is None else first._asdict(),
        "inputs": inputs,
        "optimizer": None if optimizer is None else OwnCode("an optax optimiser"),
        "method": "weights" if has_weights else "overlaps",
        "measures": sorted(own) or None,
        "grid": points.meanings,
        "program": own_code_digest(lessons),
        "equations": own_code_digest((lessons[0].model, lessons[0].rates)),
    }
    size = points.values.get("n", int(lessons[0].n))
    realised = times if "n" in points.values else np.round(times * size) / size
    empty = Simulation(alphas=realised, n=size, arrays={}, settings=settings, grid=points.values)
    result = run(empty, programs, points.stack, trials, checkpoint)
    warn_of_failures(result._failures(), "means leave out a trial from where it diverged")
    return result


def _with_rapidities(lesson: Lesson, is_random_start: bool, examples: float) -> Lesson:
    """The optimal rule takes ρ from the equations, and a random start has about 1/√N."""
    start = lesson.start
    if is_random_start:
        start = start._replace(R=np.full((1, 1), lesson.n**-0.5))
    alphas = np.expm1(np.linspace(0, np.log1p(max(examples, 1)), 400)) / lesson.n
    variables, _ = call(integrate, lesson.model, lesson.rates, start, alphas)
    return lesson._replace(rapidities=(alphas, np.asarray(variables.rapidity)))

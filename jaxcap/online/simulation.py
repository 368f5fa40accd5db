"""`simulate`, and the blocks of trials that it runs."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import Snapshot, own_code_digest, shapes_of
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.fit import Status, warn_of_failures
from jaxcap.core.norms import power_of_two
from jaxcap.core.precision import on_the_host, standard_arithmetic
from jaxcap.core.random import as_seed, seed_key
from jaxcap.core.types import ArrayLike, OwnCode, refuse_traced
from jaxcap.engine.program import Program
from jaxcap.engine.progress import report
from jaxcap.engine.run import run
from jaxcap.experiments.grid import Grid, Point
from jaxcap.experiments.measures import OwnMeasures, checked_measures, measured, traced_measures
from jaxcap.online import learners
from jaxcap.online.equations import checked_start, checked_times, integrate, traced_functions
from jaxcap.online.learners import Chain, Custom, Weights
from jaxcap.online.model import (
    Example,
    Model,
    Overlaps,
    Rates,
    Schedule,
    coordinates,
    has_students,
    random_coordinates,
)
from jaxcap.online.result import Simulation, at_point
from jaxcap.results.files import PathLike

# A block of trials, side by side.
#
# The host hands the compiled loop a stretch of examples at a time, so that a long trial shows its
# progress, stops at Ctrl-C, and needs no more memory than a short one.

_NUMBERS_IN_A_STRETCH = 2**18


class Lesson(NamedTuple):
    """What the compiled loop needs beside the network."""

    model: Model
    rates: Rates
    start: Overlaps
    n: float
    custom: Custom | None  # for explicit weights
    rapidities: tuple[np.ndarray, np.ndarray] | None  # values of α, and artanh ρ by the equations
    measures: dict[str, Snapshot]  # the user's


class Course(NamedTuple):
    lesson: Lesson
    counts: np.ndarray  # of examples, after which to record
    is_random_start: bool
    is_sampled: bool  # whether the error is measured on fresh inputs, for want of a formula
    seed: int
    block: int


class _State(NamedTuple):
    network: Chain | Weights
    v: Array
    scale: Array  # the factor that has been taken out of each trial's student


@on_the_host()
def run_block(plan: Course, block: int) -> dict[str, np.ndarray]:
    """Each measure, with shape (count, …, trial)."""
    lesson, n, last = plan.lesson, int(plan.lesson.n), int(plan.counts.max())
    units = lesson.model.students + lesson.model.teachers
    *streams, labels, others = np.random.default_rng([plan.seed, block]).spawn(4)
    state, turn = _first_state(plan, others)
    input_key, test_key = (seed_key(each) for each in others.integers(2**63, size=2))
    tests = None
    if plan.is_sampled:
        tests = learners.fresh_inputs(others, units) if lesson.custom is None else test_key
    # For explicit weights a stretch is of their inputs, which the loop draws by itself.
    each = plan.block * units * (1 if lesson.custom is None else n / 64)
    stretch = max(1, int(_NUMBERS_IN_A_STRETCH / each))
    stretch = min(stretch, max(last, 1))
    records, done = [call(_observe, lesson, state, tests)], 0
    counts, places = np.unique(np.append(0, plan.counts), return_inverse=True)
    for count in counts[1:].tolist():
        while done < count:
            if done % stretch == 0:
                noise = labels.standard_normal((stretch, plan.block))
                draws: Any = input_key
                if lesson.custom is None:
                    draws = learners.draws(streams, stretch, n, units, plan.block)
                    if done == 0:  # the first input is drawn in the start's own basis
                        draws[0, :-1] = turn.T @ draws[0, :-1]
                examples = jax.device_put((draws, noise))
            steps = min(count - done, stretch - done % stretch)
            state = jax.block_until_ready(
                call(_advance, lesson, state, *examples, float(done), done % stretch, steps)
            )
            report(plan.block * steps / last)
            done += steps
        records.append(call(_observe, lesson, state, tests))
    found = {name: np.array([each[name] for each in records]) for name in records[0]}
    has_diverged = np.logical_or.accumulate(found.pop("has_diverged"))
    for values in found.values():
        np.moveaxis(values, -1, 1)[has_diverged] = np.nan
    found["status"] = np.where(has_diverged, Status.DIVERGED, Status.OK).astype(np.int32)
    starts = {f"start_{name}": found[name][0] for name in ("Q", "R")}
    return {name: values[places[1:]] for name, values in found.items()} | starts


def _first_state(plan: Course, rng: np.random.Generator) -> tuple[_State, np.ndarray]:
    """And the rotation that has made a chain's students triangular."""
    model, start, n = plan.lesson.model, plan.lesson.start, int(plan.lesson.n)
    rows, teachers = coordinates(start)
    students = np.repeat(rows[..., None], plan.block, axis=-1)
    if plan.is_random_start:
        sizes = n, model.students, model.teachers
        students = np.stack([random_coordinates(rng, *sizes) for _ in range(plan.block)], axis=-1)
    if model._spike() is not None:
        students /= np.linalg.norm(students, axis=1, keepdims=True)
    v = jnp.asarray(np.repeat(start.v[:, None], plan.block, axis=1))
    turn, count = np.eye(rows.shape[1]), model.teachers
    if plan.lesson.custom is not None:
        weights = learners.embedded(rng, students, teachers, n, plan.lesson.custom)
        return _State(weights, v, jnp.ones(plan.block)), turn
    if not plan.is_random_start:
        turn[count:, count:] = np.linalg.qr(rows[:, count:].T)[0]
    chain = Chain(jnp.asarray(turn.T @ students), jnp.asarray(teachers))
    return _State(chain, v, jnp.ones(plan.block)), turn


def _advance(
    lesson: Lesson,
    state: _State,
    draws: Array,
    noise: Array,
    done: Array,
    first: Array,
    steps: Array,
) -> _State:
    """So many examples, from the place `first` in the stretch, when `done` have gone before."""
    model, n = lesson.model, jnp.asarray(lesson.n)

    def one_example(step: Array, state: _State) -> _State:
        alpha = (done + step) / n
        rates = lesson.rates.at(alpha)
        rapidity = None if lesson.rapidities is None else jnp.interp(alpha, *lesson.rapidities)

        def learn(students: Array, teachers: Array, squares: Array) -> tuple[Array, Array]:
            outputs, label_noise = (state.v, lesson.start.a[:, None]), noise[first + step]
            example = Example(students, teachers, squares, *outputs, label_noise, rapidity)
            forces, growth = model._learn(example)
            return rates.rate * forces, state.v + rates.output_rate * growth / n

        network: Chain | Weights
        if isinstance(state.network, Chain):
            network, v = state.network.learned(draws[first + step], model, rates, n, learn)
        else:
            assert lesson.custom is not None
            key = jax.random.fold_in(draws, (done + step).astype(jnp.uint32))
            network, v = state.network.learned(lesson.custom, key, model, rates, n, learn)
        return _State(network, v, state.scale)

    network, v, scale = lax.fori_loop(0, steps, one_example, state)
    if model._is_scale_free() and isinstance(network, Chain):
        # With noisy labels such a student shrinks for ever, and would underflow.
        factor = power_of_two(jnp.abs(network.students).max(axis=(0, 1)))
        network, scale = network._replace(students=network.students / factor), scale * factor
    return _State(network, v, scale)


def _observe(lesson: Lesson, state: _State, tests: Array | None) -> dict[str, Array]:
    model, (q, r) = lesson.model, state.network.overlaps()

    def one_trial(
        q: Array, r: Array, v: Array, fields: tuple[Array, Array] | None
    ) -> dict[str, Array]:
        now = lesson.start._replace(Q=q, R=r, v=v)
        if fields is None:
            error = model._observed(model._variables(now), now)[0]
        else:
            error = model._sampled_error(*fields, now)
        return {"error": error, "v": v, "has_diverged": model._has_diverged(error, now)}

    fields = None
    if tests is not None and isinstance(state.network, Chain):
        fields = state.network.fresh_fields(tests)
    elif tests is not None and isinstance(state.network, Weights) and lesson.custom is not None:
        fields = state.network.fresh_fields(lesson.custom, tests)
    found = jax.vmap(one_trial, -1, -1)(q, r, state.v, fields)
    found["has_diverged"] |= ~jnp.isfinite(state.scale**2)
    found |= {"Q": q * state.scale**2, "R": r * state.scale}

    def own(q: Array, r: Array, v: Array) -> dict[str, Array]:
        values = measured(lesson.measures, lesson.start._replace(Q=q, R=r, v=v))
        return {name: value.astype(q.dtype) for name, value in values.items()}

    return found | jax.vmap(own, -1, -1)(found["Q"], found["R"], state.v)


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
        start: the overlaps of every trial at α = 0. Unless it gives Q or R, each trial has
            students with standard normal weights. By default the teachers are orthonormal.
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
    rates, seed, dtype = Rates(rate, output_rate, weight_decay), as_seed(seed), np.dtype(float)
    first, times = checked_start(model, start, rates), checked_times(alphas)
    usual, is_random = Rates(1, 0, 0)._asdict(), not has_students(start)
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
        memory.check(needed, "one trial needs", "use fewer inputs or units", on_host=True)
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
            lesson = _with_rapidities(lesson, is_random, examples.max())
        is_sampled = not (inputs == "gaussian" and model._has_equations())
        plan = Course(lesson, examples.astype(np.int64), is_random, is_sampled, seed, block)
        return Program(run_block, plan, on_host=True, host_bytes=needed, block=block)

    with on_the_host():
        programs = list(map(program, points.points()))
    lessons = [each.parameters.lesson for each in programs]
    settings: dict[str, Any] = {
        **{"model": model._settings(), **rates._asdict(), "seed": seed, "dtype": dtype.name},
        "start": None
        if start is None
        else (first._replace(Q=None, R=None) if is_random else first)._asdict(),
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

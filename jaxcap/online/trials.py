"""A block of trials, side by side.

The host hands the compiled loop a stretch of examples at a time, so that a long trial shows its
progress, stops at Ctrl-C, and needs no more memory than a short one.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import Snapshot
from jaxcap.core.fit import Status
from jaxcap.core.norms import power_of_two
from jaxcap.core.random import seed_key
from jaxcap.engine.progress import report
from jaxcap.experiments.measures import measured
from jaxcap.online import chain, weights
from jaxcap.online.chain import Chain
from jaxcap.online.model import Example, Model, Rates
from jaxcap.online.overlaps import Overlaps, coordinates, random_coordinates
from jaxcap.online.weights import Custom, Weights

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


def run_block(plan: Course, block: int) -> dict[str, np.ndarray]:
    """Each measure, with shape (count, …, trial)."""
    lesson, n, last = plan.lesson, int(plan.lesson.n), int(plan.counts.max())
    units = lesson.model.students + lesson.model.teachers
    *streams, labels, others = np.random.default_rng([plan.seed, block]).spawn(4)
    state = _first_state(plan, others)
    input_key, test_key = (seed_key(each) for each in others.integers(2**63, size=2))
    tests = None
    if plan.is_sampled:
        tests = chain.fresh_inputs(others, units) if lesson.custom is None else test_key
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
                    draws = chain.draws(streams, stretch, n, units, plan.block)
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


def _first_state(plan: Course, rng: np.random.Generator) -> _State:
    model, start, n = plan.lesson.model, plan.lesson.start, int(plan.lesson.n)
    rows, teachers = coordinates(start)
    students = np.repeat(rows[..., None], plan.block, axis=-1)
    if plan.is_random_start:
        sizes = n, model.students, model.teachers
        students = np.stack([random_coordinates(rng, *sizes) for _ in range(plan.block)], axis=-1)
    if model._spike() is not None:
        students /= np.linalg.norm(students, axis=1, keepdims=True)
    v = jnp.asarray(np.repeat(start.v[:, None], plan.block, axis=1))
    if plan.lesson.custom is None:
        return _State(Chain(jnp.asarray(students), jnp.asarray(teachers)), v, jnp.ones(plan.block))
    return _State(
        weights.embedded(rng, students, teachers, n, plan.lesson.custom), v, jnp.ones(plan.block)
    )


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

"""One trial of the capacity curve of ±1 weights."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.capacity.binary import decision
from jaxcap.capacity.binary.fields import level_for
from jaxcap.core.precision import full_precision
from jaxcap.core.task import Task, check_draws, static
from jaxcap.engine.compiling import call
from jaxcap.engine.experiment import Program, trial_keys


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Question:
    task: Task
    n: int = static()
    p: int = static()
    level: float = static()
    max_nodes: int | None = static()


def program(task: Task, n: int, p: int, kappa: float, max_nodes: int | None, seed: int) -> Program:
    """It runs on the host, where exact integers and `milp` are."""
    decision.check_size(p, n)
    question = Question(task, n, p, level_for(kappa, n), max_nodes)
    return Program(critical_sizes, question, seed, on_host=True)


def critical_sizes(question: Question, key: Array, trial: Array, vectorize: bool) -> np.ndarray:
    """The largest size proved storable, and the least proved not to be. Between is undecided."""
    rows, is_valid = call(_draw, question.task, key, trial, n=question.n, p=question.p)
    check_draws(is_valid)
    sizes = decision.critical_sizes(np.asarray(rows, float), question.level, question.max_nodes)
    return np.array(sizes, np.int32)


@full_precision
def _draw(task: Task, key: Array, trial: Array, n: int, p: int) -> tuple[Array, Array]:
    drawn = task._draw(trial_keys(key, trial)[0], n, p, jnp.result_type(float))
    return drawn.sample.y[:, None] * drawn.sample.x, jnp.asarray(drawn.is_valid)

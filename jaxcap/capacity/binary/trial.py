"""One trial of the capacity curve of ±1 weights."""

import dataclasses

import jax
import numpy as np
from jax import Array

from jaxcap.capacity.binary import decision
from jaxcap.capacity.binary.fields import level_for
from jaxcap.core.task import Task, check_draws, static
from jaxcap.engine.compiling import call
from jaxcap.engine.experiment import Program, trial_set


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
    sample, is_valid = call(trial_set, question.task, key, trial, n=question.n, p=question.p)
    check_draws(is_valid)
    rows = np.asarray(sample.y, float)[:, None] * np.asarray(sample.x, float)
    sizes = decision.critical_sizes(rows, question.level, question.max_nodes)
    return np.array(sizes, np.int32)

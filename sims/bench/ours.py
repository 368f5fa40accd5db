"""jaxcap's side of the benchmark."""

import os
import warnings
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxcap

warnings.filterwarnings(
    "ignore", ".* MAX_STEPS"
)  # beyond capacity, rules are meant to reach their caps


def machine() -> str:
    devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    return f"JAX {jax.__version__} on {devices}, with {os.cpu_count()} host cores"


def dtypes() -> list[str]:
    """Those that the device has, the default first."""
    return ["float32"] if jax.default_backend() == "tpu" else ["float64", "float32"]


def pattern_sets(task: str, trials: int, n: int, p: int, inputs: str = "binary") -> np.ndarray:
    """The very sets that a sweep with seed 0 draws, as [y | x]. Peers get them for free."""
    sample = getattr(jaxcap.tasks, task)(inputs=inputs).sample
    keys = (jax.random.split(jax.random.fold_in(jax.random.key(0), t))[0] for t in range(trials))
    return np.array([np.column_stack([y, x]) for x, y, _ in (sample(key, n, p) for key in keys)])


def measured(name: str, rule: str, n: int, loads: np.ndarray, **options: Any) -> np.ndarray:
    """One measure of a sweep, by load and trial."""
    # scikit-learn's perceptron starts from zero too, so both make the same updates.
    from_zero = partial(jaxcap.rules.perceptron, initial=np.zeros(n))
    learn = from_zero if rule == "perceptron" else rule
    return jaxcap.sweep(learn, n=n, alphas=loads / n, **options)[name][0]


def separable(n: int, loads: np.ndarray, **options: Any) -> np.ndarray:
    return jaxcap.capacity_curve(n=n, alphas=loads / n, **options).verdicts


def count_slabs(points: np.ndarray) -> int:
    return jaxcap.count_dichotomies(points)

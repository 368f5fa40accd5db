"""One trial of a capacity curve on large sets, in NumPy, which on a CPU is the faster way."""

import numpy as np
from jax import Array

from jaxcap.capacity import coordinates, proofs
from jaxcap.capacity.bisection import Question
from jaxcap.core.precision import platform
from jaxcap.engine.compiling import call
from jaxcap.engine.experiment import trial_set
from jaxcap.engine.hosts import chosen_devices
from jaxcap.solvers import margin


def suits(question: Question, dtype: np.dtype) -> bool:
    is_plain = question.unit == "perceptron" and not (question.by_columns or question.kappa)
    is_one_cpu = platform() == "cpu" and len(chosen_devices()) == 1
    is_wanted = is_plain and is_one_cpu and dtype == np.float64 and question.max_steps is None
    return is_wanted and margin.is_large(question.p, question.n) and question.p > question.n


def critical_sizes(
    question: Question, key: Array, trial: Array, vectorize: bool
) -> dict[str, np.ndarray]:
    """The largest size that is proved storable and the next, which is proved not to be.

    Like the compiled search it strides away from a guess, and then halves. If a size gets no
    proof, the trial is unsure, and is left to that search.
    """
    sample, is_valid = call(trial_set, question.task, key, trial, n=question.n, p=question.p)
    x, y = np.asarray(sample.x), np.asarray(sample.y)
    signs = None if question.signs is None else np.asarray(question.signs)
    stored, failed = 0, len(x) + 1
    size = min(int(question.likely_size()), len(x))
    stride = int(size**0.5)
    while failed - stored > 1 and is_valid:
        is_stored = _verdict(x[:size], y[:size], question.fit_bias, signs)
        if is_stored is None:
            break
        stored, failed = (size, failed) if is_stored else (stored, size)
        size = (stored + failed) // 2
        size = max(size, failed - stride) if stored == 0 else size
        size = min(size, stored + stride) if failed > len(x) else size
        stride *= 2
    return {
        "critical": np.array([stored, failed]),
        "is_unsure": np.array(failed - stored > 1),
        "is_valid": np.asarray(is_valid),
    }


def _verdict(x: np.ndarray, y: np.ndarray, fit_bias: bool, signs: np.ndarray | None) -> bool | None:
    frame = coordinates.balanced(x, fit_bias)
    found = margin.solve_on_host(frame.x, y, fit_bias, signs, any_margin=True)
    weights, bias = frame.raw_unit(found.weights, found.bias)
    keeps_signs = signs is None or np.all(signs * weights >= 0)
    if keeps_signs and proofs.proved_margin(x, y, weights, bias, "perceptron"):
        return True
    strengths = frame.raw_strengths(found.strengths)
    return None if proofs.proved_certificate(x, y, strengths, fit_bias, signs) is None else False

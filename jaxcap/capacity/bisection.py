"""The search for the size at which a nested set stops being storable, in JAX or in NumPy."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcap.capacity.verdicts import NO, UNDECIDED, YES
from jaxcap.core.types import Scalar
from jaxcap.numerics.iterate import iterate

_UNTRIED = 2


class Answer(NamedTuple):
    verdict: Any
    size: Any  # a proof often reaches beyond the size that was asked about
    start: Any = None  # from which the solver can go on to a larger set


class _Search(NamedTuple):
    verdicts: Any  # for each size
    size: Any  # the next to try
    stride: Any  # how far to go while one end is still unknown
    start: Any  # from the largest set stored so far


def bisect(
    xp: ModuleType,
    decide: Callable[[Any, Any], Answer],
    largest: int,
    guess: Scalar | None = None,
    start: Any = None,
) -> Any:
    """The largest size proved storable, and the least proved not to be. Between is undecided.

    It tries the guess, moves from it in doubling strides until both ends are known, and then
    halves. An undecided size moves neither end: the search goes on below it and above it.
    """
    sizes = xp.arange(largest + 1)

    def brackets(verdicts: Any) -> Any:
        """The untried stretch next to each end."""
        stored = xp.where(verdicts == YES, sizes, 0).max()
        failed = xp.where(verdicts == NO, sizes, largest + 1).min()
        is_open = (verdicts == UNDECIDED) & (sizes > stored) & (sizes < failed)
        low, high = xp.where(is_open, sizes, failed).min(), xp.where(is_open, sizes, stored).max()
        return xp.array([[stored, low], [high, failed]])

    def step(search: _Search) -> _Search:
        answer = decide(search.size, search.start)
        verdicts = xp.where(sizes == answer.size, answer.verdict, search.verdicts)
        ends = brackets(verdicts)
        low, high = ends[xp.argmax(ends[:, 1] - ends[:, 0] > 1)]
        size = (low + high) // 2
        size = xp.where(low == 0, xp.maximum(size, high - search.stride), size)
        size = xp.where(high > largest, xp.minimum(size, low + search.stride), size)
        start = jax.tree.map(
            lambda new, old: xp.where(answer.verdict == YES, new, old), answer.start, search.start
        )
        return _Search(verdicts, size, xp.minimum(2 * search.stride, largest), start)

    def is_narrow(search: _Search) -> Any:
        return xp.all(xp.diff(brackets(search.verdicts)) <= 1)

    # The first stride is about the width of Cover's step.
    opening = ((largest + 1) // 2, largest) if guess is None else (guess, guess**0.5)
    size, stride = (xp.clip(value, 1, largest).astype(sizes.dtype) for value in opening)
    first = _Search(xp.full(largest + 1, _UNTRIED, np.int8), size, stride, start)
    last, _ = iterate(step, first, is_narrow, 5 * largest.bit_length(), on_host=xp is np)
    return xp.diagonal(brackets(last.verdicts))

"""Boolean functions as tasks. Each one's `x` holds all 0/1 inputs, and its `y` their ±1 labels."""

from collections.abc import Callable

import numpy as np

from jaxcap.core.checks import whole_number
from jaxcap.core.labels import as_two_classes
from jaxcap.tasks.data import Data

_MOST_BITS = 20


def _truth_table(bits: int, function: Callable[[np.ndarray], np.ndarray]) -> Data:
    bits = whole_number("the number of inputs", bits, most=_MOST_BITS)
    x = (np.arange(2**bits)[:, None] >> np.arange(bits)[::-1]) & 1
    return Data(x.astype(float), as_two_classes(function(x), len(x)), None, "true", False)


def xor() -> Data:
    """XOR: the label is +1 where exactly one of two bits is set.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> jaxcap.tasks.xor().y
    array([-1.,  1.,  1., -1.])
    """
    return parity(2)


def parity(n: int) -> Data:
    """Parity: the label is +1 where an odd number of the `n` bits is set.

    With three or more bits, no hyper-ridge stores it.

    Args:
        n: the number of bits, at most 20.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> jaxcap.tasks.parity(3).x.shape
    (8, 3)

    References:
        Minsky and Papert, Perceptrons (1969).
    """
    return _truth_table(n, lambda x: x.sum(axis=1) % 2)


def count(n: int, m: int) -> Data:
    """COUNT(m): +1 where exactly `m` of the `n` bits are set.

    Args:
        n: the number of bits, at most 20.
        m: how many of them must be set.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> int((jaxcap.tasks.count(5, 2).y > 0).sum())
    10

    References:
        Flake, The Capacity of a Bump.
    """
    return _truth_table(n, lambda x: x.sum(axis=1) == whole_number("m", m, least=0, most=n))


def symmetry(n: int) -> Data:
    """SYMMETRY: +1 where the `n` bits read the same backwards.

    Args:
        n: the number of bits, at most 20.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> int((jaxcap.tasks.symmetry(6).y > 0).sum())
    8

    References:
        Flake, The Capacity of a Bump.
    """
    return _truth_table(n, lambda x: np.all(x == x[:, ::-1], axis=1))


def negate(n: int, output: int = 0) -> Data:
    """One `output` of NEGATE, which flips `n` data bits when a control bit, input 0, is set.

    The whole function takes one unit per output.

    Args:
        n: the number of data bits, at most 19.
        output: which data bit's output, counted from 0.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> jaxcap.tasks.negate(2, output=1).y
    array([-1.,  1., -1.,  1.,  1., -1.,  1., -1.])

    References:
        Flake, The Capacity of a Bump.
    """
    n = whole_number("n", n, most=_MOST_BITS - 1)
    output = whole_number("output", output, least=0, most=n - 1)
    return _truth_table(n + 1, lambda x: x[:, 0] ^ x[:, 1 + output])

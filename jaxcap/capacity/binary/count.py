"""`count_solutions`."""

import numpy as np

from jaxcap.capacity.binary import exhaustive
from jaxcap.capacity.binary.fields import level_for
from jaxcap.core.checks import real
from jaxcap.core.data import as_table, check_same_order
from jaxcap.core.labels import as_two_classes
from jaxcap.core.types import ArrayLike


def count_solutions(
    x: ArrayLike, y: ArrayLike, *, kappa: float = 0.0, nested: bool = False
) -> int | np.ndarray:
    """The exact number of weight vectors in {−1, +1}^N that store every pattern.

    All 2^N are tried, for N up to 31. A pattern is stored when y w·x > 0, so a zero field is an
    error. The count is free of rounding errors: floats are taken at their exact binary values, so
    give integers where fields are meant to cancel.

    Args:
        x: a list, array or data frame of shape (P, N). There is no bias.
        y: any two labels, the larger being +1.
        kappa: if not zero, the stability y w·x/√N that every pattern must reach.
        nested: count for the first 1, 2, … P patterns, which takes no more work.

    Returns:
        The count or, with `nested`, an array of P counts.

    >>> x, y = [[1, 1, 1], [1, -1, 1], [1, 1, -1]], [1, 1, -1]
    >>> jaxcap.count_solutions(x, y)
    1
    >>> jaxcap.count_solutions(x, y, nested=True)
    array([4, 2, 1])

    References:
        Krauth and Opper, J. Phys. A 22, L519 (1989).
        Derrida, Griffiths and Prügel-Bennett, J. Phys. A 24, 4907 (1991).
    """
    check_same_order(x=x, y=y)
    table = as_table(x)
    p, n = table.shape
    labels, level = as_two_classes(y, p), level_for(real("kappa", kappa), n)
    if n > exhaustive.MOST_INPUTS:
        raise ValueError(
            f"counting is limited to {exhaustive.MOST_INPUTS} inputs, not {n}; "
            "separability(weights='binary') gives a verdict on somewhat more"
        )
    exhaustive.check_rows(p, n)
    counts = exhaustive.count(labels[:, None] * table, level)
    return counts if nested else int(counts[-1])

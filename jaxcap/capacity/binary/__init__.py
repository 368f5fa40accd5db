"""Exact answers for weights of ±1: counts, verdicts and capacity curves."""

from jaxcap.capacity.binary.count import count_solutions
from jaxcap.capacity.binary.decision import (
    MOST_INPUTS,
    check_size,
    critical_sizes,
    decide,
    is_binary,
    method,
)

__all__ = [
    "MOST_INPUTS",
    "check_size",
    "count_solutions",
    "critical_sizes",
    "decide",
    "is_binary",
    "method",
]

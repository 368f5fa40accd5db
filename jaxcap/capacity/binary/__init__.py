"""Exact answers for weights of ±1: counts, verdicts and capacity curves."""

from jaxcap.capacity.binary.count import count_solutions
from jaxcap.capacity.binary.decision import (
    MOST_INPUTS,
    asks_for_binary,
    check_size,
    critical_sizes,
    decide,
    method,
)

__all__ = [
    "MOST_INPUTS",
    "asks_for_binary",
    "check_size",
    "count_solutions",
    "critical_sizes",
    "decide",
    "method",
]

"""Exact answers for weights of ±1: counts, verdicts and capacity curves."""

from jaxcap.capacity.binary.count import count_solutions
from jaxcap.capacity.binary.decision import MOST_INPUTS, Decision, decide, is_binary, method
from jaxcap.capacity.binary.trial import program

__all__ = ["MOST_INPUTS", "Decision", "count_solutions", "decide", "is_binary", "method", "program"]

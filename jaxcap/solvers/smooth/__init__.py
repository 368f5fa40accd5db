"""Minimising Σ V over the patterns, on the unit sphere or with a penalty on the weights."""

from jaxcap.solvers.smooth.nested import solve_nested
from jaxcap.solvers.smooth.solve import History, solve

__all__ = ["History", "solve", "solve_nested"]

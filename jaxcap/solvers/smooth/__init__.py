"""Minimising Σ V over the patterns, on the unit sphere or with a penalty on the weights."""

from jaxcap.solvers.smooth.nested import solve_nested
from jaxcap.solvers.smooth.solve import Trajectory, solve

__all__ = ["Trajectory", "solve", "solve_nested"]

"""The hard-margin problem. `solve` is the way in, and `Frame` prepares raw patterns for it."""

from jaxcap.solvers.margin.frame import Frame
from jaxcap.solvers.margin.on_host import Candidate, solve_on_host
from jaxcap.solvers.margin.solver import (
    Solution,
    Start,
    cold_start,
    is_large,
    solve,
    step_cap,
    takes_large_steps,
)

__all__ = [
    "Candidate",
    "Frame",
    "Solution",
    "Start",
    "cold_start",
    "is_large",
    "solve",
    "solve_on_host",
    "step_cap",
    "takes_large_steps",
]

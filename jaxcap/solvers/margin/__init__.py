"""The hard-margin problem. `solve` is the way in, and `Frame` prepares raw patterns for it."""

from jaxcap.solvers.margin.exchange import Candidate, solve_by_exchange
from jaxcap.solvers.margin.frame import Frame
from jaxcap.solvers.margin.on_host import solve_on_host
from jaxcap.solvers.margin.solver import (
    Solution,
    Start,
    cold_start,
    is_large,
    prefers_interior,
    solve,
    step_cap,
)

__all__ = [
    "Candidate",
    "Frame",
    "Solution",
    "Start",
    "cold_start",
    "is_large",
    "prefers_interior",
    "solve",
    "solve_by_exchange",
    "solve_on_host",
    "step_cap",
]

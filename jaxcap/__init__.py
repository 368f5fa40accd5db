"""Storage capacity, stability and generalisation of single-layer networks, in JAX.

The public names are those in `__all__`, here and in `decoding`, `estimators`, `manifolds`,
`networks`, `objectives`, `online`, `rules`, `tasks` and `theory`. The examples in their docstrings
assume `import jax, jaxcap, jax.numpy as jnp, numpy as np`.
"""

from jaxcap import _source  # isort: skip
from jaxcap import decoding, manifolds, networks, objectives, online, rules, tasks, theory
from jaxcap._load import load
from jaxcap.capacity.binary import count_solutions
from jaxcap.capacity.counting import count_dichotomies
from jaxcap.capacity.curve import capacity_curve
from jaxcap.capacity.decide import Separability
from jaxcap.capacity.result import CapacityCurve
from jaxcap.capacity.scaling import CapacityScaling, capacity_scaling
from jaxcap.capacity.separability import separability
from jaxcap.core.fit import Fit, Status
from jaxcap.core.patterns import stabilities, training_error
from jaxcap.core.task import Task
from jaxcap.figures.figure import Claim
from jaxcap.figures.reproduction import Reproduction, reproduce, reproduce_all
from jaxcap.regression.curve import LearningCurve, learning_curve
from jaxcap.results.result import Result
from jaxcap.sweeps.result import Replay, Sweep
from jaxcap.sweeps.sweep import make_sweep, sweep

__version__ = _source.VERSION

__all__ = [
    "CapacityCurve",
    "CapacityScaling",
    "Claim",
    "Fit",
    "LearningCurve",
    "Replay",
    "Reproduction",
    "Result",
    "Separability",
    "Status",
    "Sweep",
    "Task",
    "capacity_curve",
    "capacity_scaling",
    "count_dichotomies",
    "count_solutions",
    "decoding",
    "learning_curve",
    "load",
    "make_sweep",
    "manifolds",
    "networks",
    "objectives",
    "online",
    "reproduce",
    "reproduce_all",
    "rules",
    "separability",
    "stabilities",
    "sweep",
    "tasks",
    "theory",
    "training_error",
]

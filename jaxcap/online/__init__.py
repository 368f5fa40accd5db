"""Online learning: each example is fresh, and is used once.

Time is α, the number of examples over the number of inputs N. Students wᵢ and teachers Bₙ have the
fields w·x/√N and B·x/√N, and the overlaps Q = wwᵀ/N, R = wBᵀ/N and T = BBᵀ/N. With a weight decay
λ, each example changes a student to (1 − λ/N) wᵢ + Fᵢ x/√N, where Fᵢ includes the rate.
"""

from jaxcap.online.committees import committee
from jaxcap.online.equations import Trajectory, predict
from jaxcap.online.model import Model, Overlaps
from jaxcap.online.perceptrons import oja, perceptron
from jaxcap.online.result import Simulation
from jaxcap.online.simulation import simulate

__all__ = [
    "Model",
    "Overlaps",
    "Simulation",
    "Trajectory",
    "committee",
    "oja",
    "perceptron",
    "predict",
    "simulate",
]

"""Formulas, with no simulation. They take scalars or arrays, and compute in float64.

Each docstring says whether its result is exact, asymptotic (exact as N → ∞) or approximate. N is
the number of inputs, and the load α is the number of patterns per input. Those that work under
`jit`, `vmap` and `grad` compute there in JAX's precision, and the others refuse by name.
"""

from jaxcap.theory import memory
from jaxcap.theory.by_rule import feature_matrix_stability, generalization_error, training_error
from jaxcap.theory.capacities import (
    ExcitatoryCapacity,
    ball_capacity,
    excitatory_capacity,
    gardner_min_error,
)
from jaxcap.theory.counting import (
    cover_count,
    cover_fraction,
    flake_count,
    flake_fraction,
    hyper_ridge_bound,
    three_class_count,
)
from jaxcap.theory.gardner import (
    OptimalStabilities,
    gardner_capacity,
    gardner_stability,
    optimal_stabilities,
)
from jaxcap.theory.held_out import held_out_mse
from jaxcap.theory.intervals import hyper_ridge_capacity
from jaxcap.theory.potentials import Prediction, predict
from jaxcap.theory.ridge import RidgeCurve, ridge_curve
from jaxcap.theory.thermal import Gibbs, gibbs
from jaxcap.theory.volumes import Thresholds, binary_teacher_thresholds, entropy

__all__ = [
    "ExcitatoryCapacity",
    "Gibbs",
    "OptimalStabilities",
    "Prediction",
    "RidgeCurve",
    "Thresholds",
    "ball_capacity",
    "binary_teacher_thresholds",
    "cover_count",
    "cover_fraction",
    "entropy",
    "excitatory_capacity",
    "feature_matrix_stability",
    "flake_count",
    "flake_fraction",
    "gardner_capacity",
    "gardner_min_error",
    "gardner_stability",
    "generalization_error",
    "gibbs",
    "held_out_mse",
    "hyper_ridge_bound",
    "hyper_ridge_capacity",
    "memory",
    "optimal_stabilities",
    "predict",
    "ridge_curve",
    "three_class_count",
    "training_error",
]

"""The theory of associative memories that store random patterns.

Temperatures are for couplings that are scaled as in `jaxcap.networks.phase_diagram`.
"""

from jaxcap.theory.memory.dense import dense_bit_error, dense_capacity, first_step, softmax_capacity
from jaxcap.theory.memory.hebb import PhaseLines, Retrieval, capacity, phase_lines, retrieval
from jaxcap.theory.memory.sparse import (
    SparseRetrieval,
    sparse_capacity,
    sparse_retrieval,
    sparse_threshold,
)

__all__ = [
    "PhaseLines",
    "Retrieval",
    "SparseRetrieval",
    "capacity",
    "dense_bit_error",
    "dense_capacity",
    "first_step",
    "phase_lines",
    "retrieval",
    "softmax_capacity",
    "sparse_capacity",
    "sparse_retrieval",
    "sparse_threshold",
]

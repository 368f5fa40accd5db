"""What all the readouts of the same rows share."""

from typing import NamedTuple

import numpy as np


class Basis(NamedTuple):
    """Training and test rows, turned so that the training rows' columns are orthogonal."""

    training: np.ndarray
    test: np.ndarray
    squares: np.ndarray  # of those columns

    @classmethod
    def of(cls, training: np.ndarray, test: np.ndarray, cost: float) -> "Basis":
        if cost * np.vdot(training, training) > 1e10:  # a Gram matrix would lose what matters
            axes = np.linalg.svd(training, full_matrices=False)[2].T
        elif len(training) > training.shape[1]:
            axes = np.linalg.eigh(training.T @ training)[1]
        else:
            squares, vectors = np.linalg.eigh(training @ training.T)
            is_kept = squares > 1e-14 * squares[-1]
            axes = training.T @ (vectors[:, is_kept] / np.sqrt(squares[is_kept]))
        turned = training @ axes
        return cls(turned, test @ axes, np.einsum("ij,ij->j", turned, turned))

    def gains(self, stiffness: np.ndarray) -> np.ndarray:
        """Of each column, in a ridge regression whose rows have springs of this stiffness."""
        return 1 / (self.squares + 1 / stiffness)

"""What an expert would write without jaxcap: one-thread loops over NumPy and SciPy."""

import numpy as np
from scipy.linalg import blas, lapack


def correlations(z: np.ndarray) -> np.ndarray:
    """The upper triangle of zᵀz, at half the cost of the whole."""
    return blas.dsyrk(1.0, z.T)


def inverse_hebb(z: np.ndarray, padding: np.ndarray) -> np.ndarray:
    """Eq. 5 by Cholesky, for z = [y | x]."""
    if len(z) < len(padding):
        z = np.vstack([z, padding[len(z) :]])
    label = np.zeros(z.shape[1])
    label[0] = 1
    return -lapack.dposv(correlations(z), label, overwrite_a=True)[1][1:]


def feature_matrix(z: np.ndarray) -> np.ndarray:
    """Eq. 7 by `eigh`, for z = [y | x]."""
    kept = min(len(z), z.shape[1] - 1)
    features = np.linalg.eigh(correlations(z), UPLO="U")[1][:, -kept:]
    return features[1:] @ features[0]


def stabilized(z: np.ndarray, start: np.ndarray, sharpness: float = 2.0) -> np.ndarray:
    """The fixed point of eq. 6 by Barzilai-Borwein steps, thousands of times fewer than its own."""
    signed = z[:, :1] * z[:, 1:]

    def drift(weights: np.ndarray) -> np.ndarray:
        terms = np.exp(-sharpness * (signed @ weights))
        pull = terms @ signed / terms.sum()
        return pull - (pull @ weights) * weights

    weights = start / np.linalg.norm(start)
    direction, length = drift(weights), 0.1
    for _ in range(2000):
        size = np.sqrt(direction @ direction)
        if size < 1e-10:
            break
        moved = weights + min(length, 1 / size) * direction
        moved /= np.sqrt(moved @ moved)
        following = drift(moved)
        change = direction - following
        length = abs((moved - weights) @ change) / (change @ change)
        weights, direction = moved, following
    return weights


def measures(weights: np.ndarray, z: np.ndarray) -> tuple[float, float]:
    """The training error and the least stability."""
    gamma = z[:, 0] * (z[:, 1:] @ weights) / np.linalg.norm(weights)
    return np.mean(gamma <= 0), gamma.min()

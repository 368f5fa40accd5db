import numpy as np
from scipy.optimize import nnls


def clouds(seed, groups=6, samples=8, features=30, axes=3, radius=0.4):
    """Gaussian clouds of a few dimensions each, of shape (groups, samples, features)."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(groups, 1, features))
    directions = rng.normal(size=(groups, axes, features))
    return centres + radius / np.sqrt(axes) * rng.normal(size=(groups, samples, axes)) @ directions


def as_rows(x):
    return x.reshape(-1, x.shape[2]), np.repeat(np.arange(len(x)), x.shape[1])


def nearest(rows, t, kappa=0.0):
    """t − v and its multipliers, by Lawson and Hanson's reduction of least distance to NNLS."""
    stacked = np.vstack([rows.T, rows @ t + kappa])
    weights = nnls(stacked, np.eye(len(stacked))[-1], maxiter=100 * len(rows))[0]
    multipliers = weights / (1 - stacked[-1] @ weights)
    return multipliers @ rows, multipliers

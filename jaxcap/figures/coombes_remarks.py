"""What Coombes and Campbell say in passing, tried on a few small sets.

Eqs. 5 to 7 stand here as printed, in NumPy, which takes less time than compiling the rules would.
A set is z = [y | x], and the sets of all trials are stacked along the first axis.
"""

import numpy as np

from jaxcap.figures.figure import Arrays, Claim, over_trials

_N, _SETS = 40, 10
_RATE, _SHARPNESS = 0.1, 2.0
_SETTLED, _MOST_STEPS = 1e-4, 5000  # the length of a step at which learning counts as over


def _sets(rng: np.random.Generator, rows: int) -> np.ndarray:
    return rng.choice([-1.0, 1.0], (_SETS, rows, _N + 1))


def _inverse_hebb(z: np.ndarray) -> np.ndarray:
    return -np.linalg.pinv(z.mT @ z / z.shape[1], hermitian=True)


def _stabilised(rng: np.random.Generator, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Each set's learning time, and the stabilities after it."""
    padded = _sets(rng, _N + 1)
    z = padded[:, : round(alpha * _N)]
    rows, weights = z[..., :1] * z[..., 1:], _inverse_hebb(padded)[:, 1:, :1]
    weights, times = weights / np.linalg.norm(weights, axis=1, keepdims=True), np.zeros(_SETS)
    for _ in range(_MOST_STEPS):
        gamma = rows @ weights
        terms = _RATE * np.exp(-_SHARPNESS * gamma) / z.shape[1]
        step = rows.mT @ terms - (gamma.mT @ terms) * weights
        is_moving = np.linalg.norm(step, axis=(1, 2)) > _SETTLED
        if not is_moving.any():
            break
        weights, times = weights + step, times + is_moving
    return times, gamma[..., 0]


def on_stabilisation(seed: int) -> Arrays:
    rng = np.random.default_rng(seed)
    (early, _), (late, gamma) = _stabilised(rng, 0.4), _stabilised(rng, 0.8)
    return {"learning_times": np.stack([early, late]), "stability_spreads": gamma.std(axis=1)}


def check_stabilisation(arrays: Arrays) -> list[Claim]:
    early, late = arrays["learning_times"]
    return [
        over_trials(
            "The stabilisation's learning time falls as the load rises",
            f"its steps at α = 0.4 less those at 0.8, for N = {_N}",
            early - late,
            low=1,
        ),
        over_trials(
            "It gives the patterns unequal stabilities",
            f"their standard deviation at α = 0.8, for N = {_N}",
            arrays["stability_spreads"],
            low=0.05,
        ),
    ]


def on_matrices(seed: int) -> Arrays:
    rng = np.random.default_rng(seed)
    first, second, coins = (_sets(rng, _N // 4) for _ in range(3))
    # Swapping some bits between two patterns gives two more with the same sum.
    swapped = np.where(coins > 0, first, second), np.where(coins > 0, second, first)
    z = np.hstack([first, second, *swapped])
    weights = (np.linalg.pinv(z, 1e-10) @ z)[:, 1:, :1]  # the sum over the features, eq. 7
    stored = _sets(rng, _N + 1)
    images = stored @ _inverse_hebb(stored)
    cosines = np.vecdot(stored, images) / np.sqrt((_N + 1) * np.vecdot(images, images))
    return {
        "dependent_errors": np.mean(z[..., :1] * (z[..., 1:] @ weights) <= 0, axis=(1, 2)),
        "projection_cosines": np.abs(cosines).mean(axis=1),
    }


def check_matrices(arrays: Arrays) -> list[Claim]:
    return [
        over_trials(
            "The Feature Matrix stores linearly dependent patterns",
            f"its training error on {_N} patterns of rank {3 * _N // 4}",
            arrays["dependent_errors"],
            high=0,
        ),
        over_trials(
            "The Inverse-Hebb matrix is also a projector",
            "|cosine| between a stored pattern and its image",
            arrays["projection_cosines"],
            low=0.99,
        ),
    ]

"""What an expert would write without jaxcap: one-thread loops over NumPy, SciPy and scikit-learn.

Each imports only what it needs, since the whole of `numpy_reproduce` is timed.
"""

import itertools

import numpy as np
from scipy.linalg import blas, lapack
from threadpoolctl import threadpool_limits


def least_stabilities(method: str, sets: np.ndarray, loads: np.ndarray) -> np.ndarray:
    padding = np.random.default_rng(0).choice([-1.0, 1.0], (sets.shape[2],) * 2)
    fit = {
        "hebb": lambda z: z[:, 0] @ z[:, 1:],
        "pseudo_inverse": lambda z: np.linalg.lstsq(z[:, 1:], z[:, 0])[0],
        "inverse_hebb": lambda z: inverse_hebb(z, padding),
        "feature_matrix": feature_matrix,
        "max_stability": max_stability,
        "perceptron": perceptron,
    }[method]
    with threadpool_limits(1):
        least = [[measures(fit(z[:p]), z[:p])[1] for p in loads] for z in sets.astype(float)]
    return np.transpose(least)


def separable(sets: np.ndarray, loads: np.ndarray) -> np.ndarray:
    with threadpool_limits(1):
        return np.transpose([[is_separable(z[:p]) for p in loads] for z in sets.astype(float)])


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


def max_stability(z: np.ndarray) -> np.ndarray:
    """The hard margin as Lawson and Hanson's least-distance problem."""
    from scipy.optimize import nnls

    system = np.vstack([z[:, 0] * z[:, 1:].T, np.ones(len(z))])
    strengths, _ = nnls(system, np.eye(len(system))[-1])
    return system[:-1] @ strengths


def perceptron(z: np.ndarray, passes: int = 1000) -> np.ndarray:
    """scikit-learn cannot stop at zero errors, so it goes on in stretches that double."""
    from sklearn.linear_model import Perceptron

    x, y, done = np.ascontiguousarray(z[:, 1:]), z[:, 0], 0
    model = Perceptron(fit_intercept=False, shuffle=False, tol=None, warm_start=True)
    while done < passes:
        model.max_iter = min(max(done, 32), passes - done)
        weights, done = model.fit(x, y).coef_[0], done + model.max_iter
        if np.all(y * (x @ weights) > 0):
            break
    return weights


def is_separable(z: np.ndarray) -> bool:
    """Whether the origin lies outside the hull of the y·x, the faster of the two LP forms."""
    from scipy.optimize import linprog

    system = np.vstack([z[:, 0] * z[:, 1:].T, np.ones(len(z))])
    target, options = np.eye(len(system))[-1], {"presolve": False}
    return linprog(np.zeros(len(z)), A_eq=system, b_eq=target, options=options).status != 0


def count_slabs(points: np.ndarray) -> int:
    """Hyper-ridge dichotomies of up to 63 generic points, from each cell's lowest vertex."""
    p, m = len(points), points.shape[1] + 1
    rows, bits = np.column_stack([np.ones(p), points]), 1 << np.arange(p)
    subsets = np.array(list(itertools.combinations(range(p), m)))
    faces = np.array(list(itertools.product([1, -1], repeat=m)))[1 : 2 ** (m - 1)]
    inverses, own = np.linalg.inv(rows[subsets]), bits[subsets]
    others = (np.abs(faces @ (rows @ inverses).mT) < 1) @ bits & ~own.sum(axis=1)[:, None]
    sides = faces * (np.sin(np.arange(m)) @ inverses)[:, None]
    cells = [others | ((sign * sides < 0) * own[:, None]).sum(axis=2) for sign in (1, -1)]
    small = [sum(c) for size in range(m) for c in itertools.combinations(bits.tolist(), size)]
    return 1 + np.count_nonzero(np.diff(np.sort(np.append(cells, small))))


def measures(weights: np.ndarray, z: np.ndarray) -> tuple[float, float]:
    """The training error and the least stability."""
    gamma = z[:, 0] * (z[:, 1:] @ weights) / np.linalg.norm(weights)
    return np.mean(gamma <= 0), gamma.min()

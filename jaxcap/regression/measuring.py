"""One draw of a learning curve: shuffle the rows, and fit the first P of them at every size.

The training sets are nested, so they share their work. It runs in LAPACK on the host, which is as
fast here as compiled code and has nothing to compile.
"""

from typing import NamedTuple

import numpy as np
import scipy

from jaxcap.engine.progress import report
from jaxcap.theory.data_set import DataSet, eigenvalue_noise

_LEAST_PIVOT = 1e-8  # as a fraction of the diagonal. Below it a set is taken as singular


class Resampling(NamedTuple):
    """The features, the kernel, or both where the kernel is the smaller."""

    features: np.ndarray | None
    kernel: np.ndarray | None
    y: np.ndarray
    labels: np.ndarray | None
    sizes: np.ndarray  # rising
    ridge: float
    fit_bias: bool
    rounding: float
    seed: int
    trials: np.ndarray | None = None  # each row's, if those are to stay whole

    @classmethod
    def of(cls, data: DataSet, sizes: np.ndarray, ridge: float, seed: int) -> "Resampling":
        features, kernel, rounding = None, data.matrix, data.rounding
        if not data.is_kernel:
            features, rounding = data.matrix[:, data.matrix.any(axis=0)], np.finfo(float).eps
            kernel = features @ features.T if features.shape[1] >= len(features) else None
        return cls(
            features, kernel, data.y, data.labels, sizes, ridge, data.fit_bias, rounding, seed
        )

    def by_trials(self, trials: np.ndarray) -> "Resampling":
        if self.sizes[-1] > (most := len(trials) - np.bincount(trials).max()):
            raise ValueError(
                f"training on {self.sizes[-1]} rows may leave no whole trial to test on; with "
                f"these trial_ids, sizes may be at most {most}"
            )
        return self._replace(trials=trials)

    @property
    def working_bytes(self) -> int:
        rows, most = len(self.y), int(self.sizes[-1])
        width = rows if self.features is None else self.features.shape[1]
        return 8 * 3 * (most * width + self.y.size * len(self.sizes))


def run_draw(draws: Resampling, trial: int) -> dict[str, np.ndarray]:
    rng, sizes = np.random.default_rng([draws.seed, trial]), draws.sizes
    order = rng.permutation(len(draws.y))
    turns = np.argsort(order)  # of each row, or else of its trial
    if draws.trials is not None:
        turns = rng.permutation(draws.trials.max() + 1)[draws.trials]
        order = order[np.argsort(turns[order], kind="stable")]
    is_dual = sizes <= (np.inf if draws.features is None else draws.features.shape[1])
    parts = [
        fit(draws, order, part)
        for fit, part in ((_by_kernel, sizes[is_dual]), (_by_features, sizes[~is_dual]))
        if len(part)
    ]
    answers, is_trusted = (np.concatenate(each) for each in zip(*parts, strict=True))
    for place in np.flatnonzero(~is_trusted):
        report()
        answers[place] = _by_spectrum(draws, order[: sizes[place]]).T
    answers -= draws.y.T
    is_trained = np.argsort(order) < sizes[:, None]
    is_tested = turns > turns[order[sizes - 1], None]
    squares = np.einsum("str,str->sr", answers, answers)
    results = {
        "test_mse": squares.mean(axis=1, where=is_tested),
        "training_mse": squares.mean(axis=1, where=is_trained),
    }
    if draws.labels is not None:
        # An answer of zero counts half, as a coin would decide it.
        wrongness = (1 - np.sign(draws.labels * (draws.labels + answers[:, 0]))) / 2
        results["generalization_error"] = wrongness.mean(axis=1, where=is_tested)
    return results


def _by_kernel(
    draws: Resampling, order: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The answers by size, target and row, and which sizes to trust.

    The Cholesky factor of the largest set's kernel holds that of each smaller set as a block.
    """
    rows, targets = order[: sizes[-1]], draws.y.shape[1]
    if draws.kernel is None:
        assert draws.features is not None
        x = draws.features[rows]
        gram = x @ x.T
    else:
        gram = draws.kernel.take(rows, axis=0).take(rows, axis=1)
    if draws.fit_bias:  # it absorbs any constant, and this one stands for its degree of freedom
        gram += gram.diagonal().mean()
    factor, is_regular = _factorised(gram, draws.ridge, draws.rounding)
    ones_and_y = np.column_stack([np.ones(len(rows)), draws.y[rows]])
    whitened = scipy.linalg.blas.dtrsm(1, factor, ones_and_y, lower=True).T
    ones, y = whitened[0] * (np.arange(len(rows)) < sizes[:, None]), whitened[1:]
    biases = draws.fit_bias * (ones @ y.T) / (ones @ whitened[0])[:, None]
    sources = (y - biases[..., None] * whitened[0]) * (np.arange(len(rows)) < sizes[:, None, None])
    sources = sources.reshape(-1, len(rows)).T
    duals = scipy.linalg.blas.dtrsm(1, factor, sources, lower=True, trans_a=True).T
    if draws.kernel is None:
        assert draws.features is not None
        answers = (duals @ x) @ draws.features.T
    else:
        spread = np.zeros((len(duals), len(order)))
        spread[:, rows] = duals
        answers = spread @ draws.kernel
    answers = answers.reshape(len(sizes), targets, -1)
    answers += biases[..., None]
    return answers, is_regular[sizes - 1]


def _by_features(
    draws: Resampling, order: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `_by_kernel`, with more rows than features. Each size adds its new rows to xᵀx."""
    assert draws.features is not None
    x, y = draws.features, draws.y
    gram, products, sum_x, sum_y = 0, 0, 0, 0
    weights, biases, is_trusted = [], [], []
    for start, size in zip([0, *sizes], sizes, strict=False):
        new_x, new_y = x[order[start:size]], y[order[start:size]]
        gram, products = gram + new_x.T @ new_x, products + new_x.T @ new_y
        sum_x, sum_y = sum_x + new_x.sum(axis=0), sum_y + new_y.sum(axis=0)
        mean_x, mean_y = draws.fit_bias * sum_x / size, draws.fit_bias * sum_y / size
        centred = gram - np.outer(sum_x, mean_x)
        factor, is_regular = _factorised(centred, draws.ridge, draws.rounding, np.diagonal(gram))
        found, _ = scipy.linalg.lapack.dpotrs(factor, products - np.outer(sum_x, mean_y), True)
        weights.append(found.T)
        biases.append(mean_y - mean_x @ found)
        is_trusted.append(is_regular[-1])
    answers = (np.concatenate(weights) @ x.T).reshape(len(sizes), y.shape[1], -1)
    answers += np.array(biases)[..., None]
    return answers, np.array(is_trusted)


def _factorised(
    gram: np.ndarray, ridge: float, rounding: float, scales: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The factor of `gram` + `ridge`, in its place, and which of its leading blocks are regular.

    From the first singular block on it is the identity, so that solving with it stays finite.
    """
    scales = (gram.diagonal() if scales is None else scales) + ridge
    np.fill_diagonal(gram, gram.diagonal() + ridge)
    factor, failed_at = scipy.linalg.lapack.dpotrf(gram.T, True, clean=False, overwrite_a=True)
    is_large = factor.diagonal() ** 2 > max(_LEAST_PIVOT, 1000 * rounding) * scales
    if failed_at:
        is_large[failed_at - 1] = False
    is_regular = np.logical_and.accumulate(is_large)
    if (rank := is_regular.sum()) < len(factor):
        factor[rank:] = np.eye(len(factor) - rank, len(factor), rank)
    return factor, is_regular


def _by_spectrum(draws: Resampling, rows: np.ndarray) -> np.ndarray:
    """The answers of one fit to a singular set, whose weights are the shortest that will do."""
    mean_y = draws.fit_bias * draws.y[rows].mean(axis=0)
    y = draws.y[rows] - mean_y
    if draws.features is not None:
        x = draws.features
        if draws.fit_bias:
            x = x - x[rows[0]]
            x -= x[rows].mean(axis=0)
        vectors, roots, axes = np.linalg.svd(x[rows], full_matrices=False)
        is_kept = roots > 30 * draws.rounding * roots[0]
        gains = np.divide(roots, roots**2 + draws.ridge, np.zeros_like(roots), where=is_kept)
        return x @ (axes.T @ (gains[:, None] * (vectors.T @ y))) + mean_y
    assert draws.kernel is not None
    across = draws.kernel[:, rows]
    if draws.fit_bias:
        across -= across[rows].mean(axis=0)
        across -= across.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(across[rows])
    is_kept = values > eigenvalue_noise(draws.kernel, values, draws.rounding)
    gains = np.divide(1, values + draws.ridge, np.zeros_like(values), where=is_kept)
    return across @ (vectors @ (gains[:, None] * (vectors.T @ y))) + mean_y

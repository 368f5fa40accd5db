"""The experiment that Flake's paper lacks: what a hyper-ridge really stores."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import tasks, theory
from jaxcap.capacity.counting.count import count_dichotomies
from jaxcap.capacity.curve import capacity_curve
from jaxcap.capacity.result import CapacityCurve
from jaxcap.core.task import Draw, Sample, Task
from jaxcap.core.types import pytree
from jaxcap.figures.claims import Claim, over_trials
from jaxcap.figures.figure import Arrays, Settings

_DIMENSIONS = np.array([1, 2, 3, 5, 10])
_WIDEST = int(_DIMENSIONS[-1])
_SIZES = np.arange(1, 6 * (_WIDEST + 1) + 1)
_COUNTED_DIMENSIONS, _COUNTED_SIZES, _COUNTED_SETS = np.array([2, 3]), np.arange(4, 25, 4), 4
_CONVEX_FOUR = np.array([[0, 0], [5, 1], [7, 6], [-1, 3]])
_SHATTERED_FIVE = np.array([[0, 10], [9, 4], [6, -8], [-5, -9], [-10, 3]])


@pytree
class _FirstInputs(Task):
    """Gaussian points whose inputs beyond the first d are zero, so that all d share one program."""

    d: int

    def _draw(self, key: Array, n: int, p: int, dtype: Any) -> Draw:
        x, y, _ = tasks.random(inputs="gaussian")._draw(key, n, p, dtype).sample
        return Draw(Sample(x * (jnp.arange(n) < self.d), y))


def _curve(d: int, trials: int, seed: int) -> CapacityCurve:
    task = _FirstInputs(d)
    options: Any = {"trials": trials, "seed": seed, "unit": "hyper_ridge", "task": task}
    return capacity_curve(n=_WIDEST, alphas=_SIZES / (_WIDEST + 1), **options)


def compile_ahead(settings: Settings) -> None:
    _curve(1, 1, settings.seed)


def compute(settings: Settings) -> Arrays:
    curves = [_curve(int(d), 2 * settings.trials, settings.seed) for d in _DIMENSIONS]
    half_loads = np.array([(curve.alpha_c, *curve.alpha_c_interval) for curve in curves])
    rng = np.random.default_rng(settings.seed)
    shape = len(_COUNTED_DIMENSIONS), len(_COUNTED_SIZES), _COUNTED_SETS
    sets = itertools.product(_COUNTED_DIMENSIONS, _COUNTED_SIZES, range(_COUNTED_SETS))
    counts = np.reshape([count_dichotomies(rng.normal(size=(p, d))) for d, p, _ in sets], shape)
    by_slab, by_plane = (
        np.asarray(count_dichotomies(_CONVEX_FOUR, unit, labellings=True))
        for unit in ("hyper_ridge", "perceptron")
    )
    return {
        "d": _DIMENSIONS,
        "p": _SIZES,
        "verdicts": np.array([curve.verdicts for curve in curves]),
        "share": np.array([curve.fraction for curve in curves]),
        "share_error": np.array([curve.error for curve in curves]),
        "half_load_and_interval": half_loads * (_WIDEST + 1) / (_DIMENSIONS[:, None] + 1),
        "counted_d": _COUNTED_DIMENSIONS,
        "counted_p": _COUNTED_SIZES,
        "counts": counts,
        "convex_points": _CONVEX_FOUR,
        "slab_only": by_slab[~(by_slab[:, None] == by_plane).all(axis=2).any(axis=1)],
        "witness_points": _SHATTERED_FIVE,
        "witness_count": np.array(count_dichotomies(_SHATTERED_FIVE)),
    }


def check(arrays: Arrays) -> list[Claim]:
    d, p = int(arrays["counted_d"][-1]), int(arrays["counted_p"][-1])
    counts = arrays["counts"][-1, -1]
    half, low, high = arrays["half_load_and_interval"][-1].tolist()
    widest, witness = int(arrays["d"][-1]), len(arrays["witness_points"])
    return [
        over_trials(
            "Eq. 7 is the number of hyper-ridge dichotomies",
            f"exact count over eq. 7, at d = {d}, p = {p}",
            counts / theory.flake_count(p, d),
            low=1,
            high=1,
        ),
        Claim(
            "A hyper-ridge's capacity tends to 2, like a perceptron's",
            f"half load at d = {widest}",
            half,
            (high - low) / (2 * 1.96),
            high=2 + 1 / (widest + 1),
        ),
        over_trials(
            "For p ≫ d it has p / 2(d + 1) times a perceptron's dichotomies",
            f"measured ratio over that estimate, at d = {d}, p = {p}",
            counts / theory.cover_count(p, d) / (p / (2 * (d + 1))),
            low=0.8,
            high=1.25,
        ),
        Claim(
            "Its VC dimension is a perceptron's, which shatters 3 points in the plane",
            f"labellings realised on a witness of {witness} points",
            float(arrays["witness_count"]),
            high=2**witness - 1,
        ),
    ]

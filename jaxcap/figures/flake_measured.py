"""The picture of the measured hyper-ridge, against the paper's formulas."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import tasks, theory
from jaxcap.capacity.counting import count_dichotomies
from jaxcap.capacity.curve import capacity_curve
from jaxcap.capacity.result import CapacityCurve
from jaxcap.core.task import Draw, Sample, Task
from jaxcap.core.types import pytree
from jaxcap.figures.figure import Arrays, Claim, Figure, Settings, over_trials
from jaxcap.figures.flake import SHARE
from jaxcap.results import plotting
from jaxcap.results.result import standard_error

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
        "predicted_limit": np.array(theory.hyper_ridge_capacity()),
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


_RIDGE = plotting.looks(["hyper_ridge"])[0]
_DIMENSION_LOOKS = plotting.Look(plotting.SHADES[0], "o"), plotting.Look(plotting.SHADES[2], "s")


def _draw(figure: Any, arrays: Arrays) -> None:
    grid = figure.add_gridspec(2, 2)
    _shares(figure.add_subplot(grid[0, 0]), arrays)
    _half_loads(figure.add_subplot(grid[0, 1]), arrays)
    _ratios(figure.add_subplot(grid[1, 0]), arrays)
    corner = grid[1, 1].subgridspec(1, len(arrays["slab_only"]), wspace=0.1)
    for place, labels in zip(corner, arrays["slab_only"], strict=True):
        _slab(figure.add_subplot(place), arrays["convex_points"], labels > 0)
    title = figure.add_subplot(grid[1, 1], title="labellings that only a slab realises")
    title.set_axis_off()


def _formula_legend(ax: Any, cover: str) -> None:
    ax.plot([], [], color=plotting.THEORY, lw=1, label="eq. 7")
    ax.plot([], [], ":", color=plotting.THEORY, lw=1, label=cover)


def _shares(ax: Any, arrays: Arrays) -> None:
    p = arrays["p"]
    for index, look in zip((1, -1), _DIMENSION_LOOKS, strict=True):
        d, share, error = (arrays[name][index] for name in ("d", "share", "share_error"))
        ax.plot(p / (d + 1), theory.flake_fraction(p, d), color=look.color, lw=1)
        ax.plot(p / (d + 1), theory.cover_fraction(p, d), ":", color=look.color, lw=1)
        plotting.markers(ax, p / (d + 1), share, error, f"d = {d}, measured", look)
    _formula_legend(ax, "Cover")
    ax.set(xlim=(0.5, 5.5))
    plotting.finish(ax, plotting.RIDGE_LOAD, SHARE, "upper right")


def _half_loads(ax: Any, arrays: Arrays) -> None:
    d, (half, low, high) = arrays["d"], arrays["half_load_and_interval"].T
    line = np.linspace(1, d[-1])
    ax.plot(line, 2 + 1 / (line + 1), color=plotting.THEORY, lw=1, label="eq. 7")
    ax.plot(line, np.full_like(line, 2), ":", color=plotting.THEORY, lw=1, label="Cover")
    if limit := arrays.get("predicted_limit"):  # files of earlier releases lack it
        label = rf"predicted for $d \to \infty$: {limit:.2f}"
        ax.plot(line, np.full_like(line, limit), "--", color=_RIDGE.color, lw=1, label=label)
    reach = np.nan_to_num(np.abs([half - low, high - half]), posinf=0)
    plotting.markers(ax, d, half, reach, "measured, 95% interval", _RIDGE)
    plotting.finish(ax, "dimension $d$", "load at which half are realisable", (0.02, 0.66))


def _ratios(ax: Any, arrays: Arrays) -> None:
    p = arrays["counted_p"]
    for d, counts, look in zip(
        arrays["counted_d"], arrays["counts"], _DIMENSION_LOOKS, strict=True
    ):
        cover = theory.cover_count(p, d).astype(float)
        ratios = counts / cover[:, None]
        ax.plot(p, theory.flake_count(p, d) / cover, color=look.color, lw=1)
        ax.plot(p, p / (2 * (d + 1)), ":", color=look.color, lw=1)
        plotting.markers(
            ax, p, ratios.mean(axis=1), standard_error(ratios), f"d = {d}, counted", look
        )
    _formula_legend(ax, "$p/2(d+1)$")
    plotting.finish(ax, "patterns $p$", "ratio to the perceptron $D_h/D_p$", "upper left")


def _slab(ax: Any, points: np.ndarray, is_inside: np.ndarray) -> None:
    """A slab along the two inside points, reaching half-way to the nearest other."""
    start, end = points[is_inside]
    along = (end - start) / np.linalg.norm(end - start)
    across = np.array([-along[1], along[0]])
    across *= np.abs((points[~is_inside] - start) @ across).min() / 2
    corners = start + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ np.array(
        [30 * along, across]
    )
    ax.fill(*corners.T, color=_RIDGE.color, alpha=0.2, lw=0)
    colors = np.where(is_inside, _RIDGE.color, "white")
    ax.scatter(*points.T, c=colors, edgecolors=plotting.THEORY, zorder=3)
    (left, bottom), (right, top) = points.min(axis=0), points.max(axis=0)
    ax.set(xlim=(left - 1, right + 1), ylim=(bottom - 3, top + 3), aspect="equal")
    ax.set(xticks=[], yticks=[], xlabel="$x_1$", ylabel="$x_2$")
    ax.yaxis.label.set_visible(ax.get_subplotspec().is_first_col())


FIGURES = {
    "flake-measured": Figure(
        "What a hyper-ridge really stores, by exact search",
        compute,
        _draw,
        check,
        "This figure is not in the paper. Points are Gaussian and labels random. Fractions are by "
        "branch and bound, and counts by enumeration. The witness is the pentagon (0, 10), "
        "(9, 4), (6, −8), (−5, −9), (−10, 3): all 32 of its labellings are realised. The dashed "
        "limit is the replica prediction of `theory.hyper_ridge_capacity`.",
        (9.0, 7.4),
        compile_ahead,
    )
}

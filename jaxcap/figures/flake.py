"""Flake's "The Capacity of a Bump": its formulas, and the experiment that it lacks."""

import math
from typing import Any

import numpy as np

from jaxcap import tasks, theory
from jaxcap.figures.figure import Arrays, Claim, Figure
from jaxcap.results import plotting

SHARE = "fraction of labellings $D(p,d)/2^p$"
TWO_PANELS = (9.0, 3.8)
_UNITS = {"perceptron": "perceptron, eq. 8", "hyper_ridge": "hyper-ridge, eq. 7"}
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_ROUNDING = 1e-9


def _shares(*dimensions: int) -> Arrays:
    arrays = {"d": np.array(dimensions)}
    for d in dimensions:
        p = np.arange(1, 4 * (d + 1) + 1)
        arrays[f"load_d{d}"] = p / (d + 1)
        arrays[f"perceptron_d{d}"] = theory.cover_fraction(p, d)
        arrays[f"hyper_ridge_d{d}"] = theory.flake_fraction(p, d)
    return arrays


def _shares_and_ratios() -> Arrays:
    d, p = np.array([1, 2, 4, 10, 20]), np.arange(1, 101)
    logs = theory.flake_fraction(p, d[:, None], log=True)
    ratio = np.exp(logs - theory.cover_fraction(p, d[:, None], log=True))
    return _shares(100) | {"ratio_d": d, "ratio_p": p, "ratio": ratio}


def _finish_shares(ax: Any, title: str) -> None:
    ax.axhline(0.5, color="0.85", linewidth=0.8, zorder=0)
    ax.axvline(2, color="0.85", linewidth=0.8, zorder=0)
    ax.set(title=title, xlim=(0, 4))
    plotting.finish(ax, plotting.RIDGE_LOAD, SHARE, "lower left")


def _draw_units(figure: Any, arrays: Arrays) -> None:
    for ax, (unit, title) in zip(figure.subplots(1, 2), _UNITS.items(), strict=True):
        for d, shade, dash in zip(arrays["d"], plotting.SHADES, _DASHES, strict=True):
            load, share = arrays[f"load_d{d}"], arrays[f"{unit}_d{d}"]
            ax.plot(load, share, color=shade, linestyle=dash, label=f"d = {d}")
        _finish_shares(ax, title)


def _compare(ax: Any, arrays: Arrays, d: int) -> None:
    for (unit, label), look, dash in zip(
        _UNITS.items(), plotting.looks(list(_UNITS)), _DASHES, strict=False
    ):
        load, share = arrays[f"load_d{d}"], arrays[f"{unit}_d{d}"]
        ax.plot(load, share, color=look.color, linestyle=dash, label=label)
    _finish_shares(ax, f"d = {d}")


def _draw_comparisons(figure: Any, arrays: Arrays) -> None:
    for ax, d in zip(figure.subplots(1, 2), arrays["d"], strict=True):
        _compare(ax, arrays, d)


def _draw_ratios(figure: Any, arrays: Arrays) -> None:
    left, right = figure.subplots(1, 2)
    _compare(left, arrays, arrays["d"][0])
    curves = zip(arrays["ratio_d"], arrays["ratio"], plotting.SHADES, _DASHES, strict=True)
    for d, ratio, shade, dash in curves:
        right.plot(arrays["ratio_p"], ratio, color=shade, linestyle=dash, label=f"d = {d}")
    right.set(title="eq. 7 over eq. 8", xlim=(0, arrays["ratio_p"][-1]), ylim=(0, None))
    plotting.finish(right, "patterns $p$", "ratio $D_h/D_p$", "upper left")


def _half_load(arrays: Arrays, unit: str, d: int) -> float:
    return float(np.interp(-0.5, -arrays[f"{unit}_d{d}"], arrays[f"load_d{d}"]))


def _gap(arrays: Arrays, d: int) -> float:
    return float(np.max(arrays[f"hyper_ridge_d{d}"] - arrays[f"perceptron_d{d}"]))


def _boolean_errors() -> int:
    units: list[Any] = [
        (tasks.xor(), [2, 2], 2),
        (tasks.negate(3, 1), [2, 0, 2, 0], 2),
        (tasks.symmetry(5), [1, 2, 0, -2, -1], 0),
        (tasks.count(4, 3), [2, 2, 2, 2], 6),
    ]
    return sum(
        int(np.sum((abs(task.x @ np.array(weights) - centre) < 1) != (task.y > 0)))
        for task, weights, centre in units
    )


def _check_units(arrays: Arrays) -> list[Claim]:
    cover, flake = (np.array([_half_load(arrays, u, d) for d in arrays["d"]]) for u in _UNITS)
    return [
        Claim(
            "The perceptron's curve always passes through 1/2 at load 2",
            "largest distance of the half load from 2",
            float(np.abs(cover - 2).max()),
            high=_ROUNDING,
        ),
        Claim(
            "Eq. 7's half load falls as d grows",
            "smallest fall from one d to the next",
            float(-np.diff(flake).max()),
            low=_ROUNDING,
        ),
        Claim(
            "Eq. 7's half load tends to 2",
            "half load at d = 100",
            float(flake[-1]),
            low=1.98,
            high=2.02,
        ),
        Claim(
            "One unit realises XOR, NEGATE, SYMMETRY and COUNT",
            "wrong outputs over their whole truth tables",
            float(_boolean_errors()),
            high=0,
        ),
    ]


def _check_comparisons(arrays: Arrays) -> list[Claim]:
    extra = np.array([math.comb(p - 1, 6) / 2**p for p in range(1, 25)])
    difference = arrays["hyper_ridge_d5"] - arrays["perceptron_d5"]
    return [
        Claim(
            "Eq. 7 exceeds eq. 8 by C(p − 1, d + 1)",
            "largest misfit of the shares at d = 5",
            float(np.abs(difference - extra).max()),
            high=_ROUNDING,
        ),
        Claim(
            "The two curves differ much less at d = 20 than at d = 5",
            "ratio of their widest gaps",
            _gap(arrays, 20) / _gap(arrays, 5),
            high=0.75,
        ),
    ]


def _check_ratios(arrays: Arrays) -> list[Claim]:
    d, p, ratio = arrays["ratio_d"], arrays["ratio_p"], arrays["ratio"]
    return [
        Claim(
            "At d = 100 the two curves can hardly be told apart",
            "their widest gap",
            _gap(arrays, 100),
            high=0.05,
        ),
        Claim(
            "Eq. 7 gives 6 times eq. 8 at d = 4, p = 60",
            "their ratio",
            ratio[d == 4, p == 60].item(),
            low=5.5,
            high=6.5,
        ),
        Claim(
            "For p ≫ d, eq. 7 over eq. 8 is p / 2(d + 1)",
            "ratio to that estimate at d = 2, p = 100",
            ratio[d == 2, -1].item() * 6 / 100,
            low=0.95,
            high=1.05,
        ),
    ]


FIGURES = {
    "flake-1": Figure(
        "Fraction of realisable labellings against load, for each unit",
        lambda _: _shares(1, 2, 5, 20, 100),
        _draw_units,
        _check_units,
        "Eq. 7 is drawn as printed, but it is the number of hyper-ridge dichotomies only for "
        "d = 1: a slab realises all 16 labellings of four points in convex position, where eq. 7 "
        "allows 15. The claims of flake-1 to flake-3 are checked on the formula, and those "
        "of flake-measured on the unit itself.",
        TWO_PANELS,
    ),
    "flake-2": Figure(
        "Perceptron and hyper-ridge compared at d = 5 and d = 20",
        lambda _: _shares(5, 20),
        _draw_comparisons,
        _check_comparisons,
        size=TWO_PANELS,
    ),
    "flake-3": Figure(
        "The comparison at d = 100, and the ratio of the two counts",
        lambda _: _shares_and_ratios(),
        _draw_ratios,
        _check_ratios,
        size=TWO_PANELS,
    ),
}

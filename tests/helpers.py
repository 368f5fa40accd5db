import contextlib
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxcap

CLASSIFIERS = [name for name in jaxcap.rules.__all__ if name != "least_squares"]
DATA = Path(__file__).parent / "data"
SIGMAS = 4  # a few hundred comparisons then fail by chance about once in a hundred seeds


_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **about: "backend_compile" in event and _compiled.append(about.get("fun_name"))
)


def slow_unless(names, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


@contextlib.contextmanager
def compilations():
    """A list that, after the block, names the programs that XLA compiled in it."""
    before, found = len(_compiled), []
    yield found
    found += _compiled[before:]


def reference(name):
    return json.loads((DATA / f"{name}.json").read_text())


def gaussian_set(seed, p, n, teacher=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(p, n))
    return x, np.sign(x @ rng.normal(size=n) if teacher else rng.normal(size=p))


def direction(vector):
    return np.asarray(vector) / np.linalg.norm(vector)


def assert_mean(samples, expected, expected_error=0.0):
    samples = np.asarray(samples, float)
    error = np.hypot(samples.std(ddof=1) / np.sqrt(samples.size), expected_error)
    assert abs(samples.mean() - expected) <= SIGMAS * error, (samples.mean(), expected, error)


def assert_share(share, chance, trials):
    """A binomial share, with one count of slack for chances near 0 and 1."""
    error = np.sqrt(chance * (1 - np.asarray(chance)) / trials)
    assert np.all(np.abs(share - chance) <= SIGMAS * error + 1 / trials), (share, chance)


def plain(rule):
    """The rule as a user's own function, which takes the general path."""
    return lambda x, y, mask=None, key=None, **options: rule(x, y, mask, key, **options)


def lp_separable(x, y, fit_bias=False, signs=None):
    """An independent verdict, from HiGHS."""
    rows = np.asarray(y)[:, None] * np.column_stack([x, np.full(len(y), float(fit_bias))])
    signs = np.zeros(rows.shape[1]) if signs is None else np.append(signs, 0)
    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in signs]
    return linprog(np.zeros(rows.shape[1]), -rows, -np.ones(len(y)), bounds=bounds).status == 0


def lp_three_class_labellings(x):
    """Every below (−1), inside (0) and above (+1) labelling by a slab, by a pruned search."""
    rows = np.column_stack([x, np.ones(len(x))])

    def is_feasible(sides):
        # Unknowns (w, b, t): −t < h < t inside, and h > t or h < −t outside.
        walls = [np.append(0 * rows[0], 1)]
        for row, side in zip(rows, sides, strict=False):
            walls += (
                [np.append(side * row, -1)] if side else [np.append(row, 1), np.append(-row, 1)]
            )
        return lp_separable(walls, np.ones(len(walls)))

    found = [()]
    for _ in rows:
        found = [(*old, side) for old in found for side in (-1, 0, 1) if is_feasible((*old, side))]
    return found


def assert_means(samples, expected, expected_error=0.0):
    """`assert_mean` over the last axis."""
    samples = np.asarray(samples, float)
    error = np.hypot(samples.std(-1, ddof=1) / np.sqrt(samples.shape[-1]), expected_error)
    assert np.all(np.abs(samples.mean(-1) - expected) <= SIGMAS * error), (
        samples.mean(-1),
        expected,
        error,
    )

import json
from pathlib import Path

import numpy as np

DATA = Path(__file__).parent / "data"
SIGMAS = 4  # a few hundred comparisons then fail by chance about once in a hundred seeds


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

"""Awkward pattern sets for `stress.py`, and the truth about them, found without jaxcap."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, nnls

P, N = 14, 6
KINDS = ["Gaussian", "±1", "small integers", "sparse 0/1", "repeated rows", "low rank"]
KINDS += ["nearly collinear", "mixed units", "far from 0", "planted hair"]


class Set(NamedTuple):
    """Every number is a float32, so that both widths see the same set."""

    x: np.ndarray
    y: np.ndarray
    signs: np.ndarray
    is_planted: bool  # weights that store it are known


def draw(rng: np.random.Generator, kind: str, fit_bias: bool, has_signs: bool) -> Set:
    signs = rng.integers(-1, 2, N) * has_signs
    teacher = rng.normal(size=N)
    teacher = np.where(signs, signs * np.abs(teacher), teacher)
    x, integers = rng.normal(size=(P, N)), rng.integers(-2, 3, (P, N))
    x = {
        "±1": np.sign(x),
        "small integers": integers,
        "sparse 0/1": x > 0.4,
        "repeated rows": x[rng.integers(0, P - 4, P)],
        "low rank": integers[:, :3] @ rng.integers(-2, 3, (3, N)),
        "nearly collinear": x[:, :1] + 10 ** rng.uniform(-5, -1) * x,
        "mixed units": x * 10 ** rng.uniform(-4, 4, N),
        "far from 0": integers + np.round(10 ** rng.uniform(1, 5, N)),
    }.get(kind, x).astype(float)
    fields = (x - fit_bias * x.mean(axis=0)) @ teacher
    y = np.where(fields > 0, 1.0, -1.0) * np.where(rng.random(P) < rng.choice([0, 0.1, 0.5]), -1, 1)
    if kind == "planted hair":  # all rows but two lie this close to the teacher's plane
        y, hair = rng.choice([-1.0, 1.0], P), 10 ** rng.uniform(-8, -3)
        wanted = y * np.where(np.arange(P) < 2, 1, hair)
        x += np.outer(wanted - x @ teacher, teacher) / (teacher @ teacher)
    x = x.astype(np.float32).astype(float)
    return Set(x, y, signs.astype(float), bool(np.all(y * (x @ teacher) > 1e-10)))


def lp_verdicts(sets: list[Set], fit_bias: bool) -> np.ndarray:
    """HiGHS maximises each set's least field over a box of weights, all sets in one program."""
    blocks, bounds = [], []
    for x, y, signs, _ in sets:
        x = x - fit_bias * x[0]
        x = x / np.maximum(np.abs(x).max(axis=0), 1e-300)
        blocks.append(np.column_stack([-y[:, None] * x, -y * fit_bias, np.ones(P)]))
        bounds += [(-float(sign <= 0), float(sign >= 0)) for sign in signs] + [(-N, N), (0, 1)]
    costs = np.tile(-np.eye(N + 2)[-1], len(sets))
    best = linprog(costs, sparse.block_diag(blocks), np.zeros(P * len(sets)), bounds=bounds)
    if best.x is None:  # it gave up on these numbers
        return np.array([exact_verdict(each, fit_bias) for each in sets])
    return (best.x[N + 1 :: N + 2] > 1e-9) | [each.is_planted for each in sets]


def exact_verdict(each: Set, fit_bias: bool) -> bool:
    """The same in fractions: the simplex method, by Bland's rule, looks for a certificate."""
    x, y, signs, _ = each
    system = np.vstack([y * x.T, y * fit_bias, np.ones(P)])
    system = np.hstack([system, np.eye(N + 2, N) * signs, np.eye(N + 2)[:, -1:]])
    table = np.frompyfunc(Fraction, 1, 1)(np.vstack([system, np.zeros(P + N + 1)]))
    table[-1] = table[:-1].sum(axis=0)  # the sum of the artificial variables, to be brought to 0
    basis = list(range(P + N, P + 2 * N + 2))
    while table[-1, -1] > 0 and (table[-1, :-1] > 0).any():
        column = np.argmax(table[-1, :-1] > 0)
        rows = np.flatnonzero(table[:-1, column] > 0)
        row = min(rows, key=lambda r: (table[r, -1] / table[r, column], basis[r]))
        pivot = table[row] / table[row, column]
        table = table - np.outer(table[:, column], pivot)
        table[row], basis[row] = pivot, column
    return table[-1, -1] > 0


def margin_range(each: Set, fit_bias: bool) -> tuple[float, float]:
    """Bounds on the margin of a separable set, from both sides of SciPy's least-distance fit."""
    x, y, signs, _ = each
    rows = (x[y > 0, None] - x[y < 0]).reshape(-1, N) / 2 if fit_bias else y[:, None] * x
    if not len(rows):
        return np.inf, np.inf
    size = np.abs(rows).max()
    system = np.vstack([np.hstack([rows.T / size, np.diag(signs)]), np.ones(len(rows) + N)])
    system[-1, len(rows) :] = 0
    strengths = nnls(system, np.eye(N + 1)[-1], maxiter=10_000)[0][: len(rows)]
    nearest = strengths @ rows / strengths.sum()
    nearest[signs * nearest < 0] = 0
    length = np.linalg.norm(nearest)
    return max((rows @ nearest).min() / (length or 1), 0), length + 1e-15 * size

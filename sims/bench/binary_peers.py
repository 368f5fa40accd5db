"""Weights of ±1 without jaxcap: one-thread loops over NumPy and SciPy."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.special import erfcx
from threadpoolctl import threadpool_limits


def separable(sets: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """By load and set. Each set is bisected with `milp`, in the unknowns (w + 1)/2."""
    largest = []
    for z in sets.astype(float):
        rows, n = z[:, :1] * z[:, 1:], z.shape[1] - 1
        stored, failed = 0, len(rows) + 1
        while failed - stored > 1:
            p = (stored + failed) // 2
            constraints = LinearConstraint(2 * rows[:p], lb=rows[:p].sum(axis=1) + 1e-5)
            result = milp(np.zeros(n), integrality=1, bounds=Bounds(0, 1), constraints=constraints)
            stored, failed = (p, failed) if result.success else (stored, p)
        largest.append(stored)
    return loads[:, None] <= largest


def reinforced_steps(sets: np.ndarray, dtype: str, max_steps: int) -> np.ndarray:
    """How many steps each set takes, with jaxcap's schedule and its check at every tenth step."""
    with threadpool_limits(1):
        return np.array([_reinforce(z[:, :1] * z[:, 1:], dtype, max_steps) for z in sets])


def _reinforce(rows: np.ndarray, dtype: str, max_steps: int) -> int:
    (p, n), rng, steps = rows.shape, np.random.default_rng(0), 0
    a = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(dtype)
    for attempt in range(max_steps):
        rate, damping = 0.016 / 2 ** (attempt % 5), 0.5 * (attempt % 4 == 1)
        tilt = ((attempt > 0) * 10 * (1 + attempt % 3) / n * rng.normal(size=n)).astype(dtype)
        fields, w, g, v = np.zeros(n, dtype), np.zeros(n, dtype), np.zeros(p, dtype), 1.0
        for t in range(10 * int(np.ceil(0.2 / rate))):
            h = a @ w - v * g
            g = (2 / np.pi / v) ** 0.5 / erfcx(h * -((2 * v) ** -0.5))
            new = g @ a + g @ (g + h / v) / n * w + tilt + (1 - (1 - rate) ** t) * fields
            fields = new + damping * (fields - new)
            w = np.tanh(fields)
            v, steps = max(1 - float(w @ w) / n, 1 / n), steps + 1
            if steps == max_steps or (steps % 10 == 0 and (a @ np.sign(w)).min() > 1e-4):
                return steps
    return steps

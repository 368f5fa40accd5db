"""Newton's method for one readout. A step is dear, but from near the optimum a few are enough."""

from collections.abc import Callable

import numpy as np

_MOST_NEWTON_STEPS = 1000


def finish(
    x: np.ndarray,
    y: np.ndarray,
    costs: np.ndarray,
    weights: np.ndarray,
    floor: float,
    pause: Callable[[], None],
) -> np.ndarray:
    """The best weights, or NaN. The loss is quadratic as long as the same rows are active."""
    slack, lengths = 1 - y * (x @ weights), np.sqrt(np.vecdot(x, x))
    for _ in range(_MOST_NEWTON_STEPS):
        pause()
        is_active = slack > floor
        try:
            target, target_slack = _quadratic_optimum(x, y, costs, is_active)
        except np.linalg.LinAlgError:  # rounding has swallowed the penalty
            break
        # A row that changes sides matters if it breaks the margin, or has been holding it back.
        forces = 2 * costs * target_slack * lengths
        is_held = is_active & (target_slack < floor) & (forces < -1e-6 * np.linalg.norm(target))
        if not np.any(is_held | (~is_active & (target_slack > 1e-9))):
            return target
        step, fall = target - weights, slack - target_slack
        low, high = 0.0, 1.0
        for _ in range(40):  # the length at which the slope along the step is zero
            length = (low + high) / 2
            pull = 2 * (costs * fall) @ np.maximum(slack - length * fall, floor)
            low, high = (length, high) if (weights + length * step) @ step < pull else (low, length)
        weights, slack = weights + high * step, slack - high * fall
    return weights * np.nan


def _quadratic_optimum(
    x: np.ndarray, y: np.ndarray, costs: np.ndarray, is_active: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best weights for the square loss on the active rows, and every row's slack there."""
    roots = np.sqrt(2 * costs[is_active])
    rows = x[is_active]
    rows *= (y[is_active] * roots)[:, None]
    if len(rows) >= x.shape[1]:
        weights = np.linalg.solve(rows.T @ rows + np.eye(x.shape[1]), roots @ rows)
        return weights, 1 - y * (x @ weights)
    strengths = np.linalg.solve(rows @ rows.T + np.eye(len(rows)), roots)
    weights = strengths @ rows
    slack = 1 - y * (x @ weights)
    slack[is_active] = strengths / roots  # near a hard margin the difference is all rounding
    return weights, slack

"""Independent solvers, in NumPy and float64, of Σ V(y (w·x + b)) + decay |w|²/2."""

import numpy as np
from scipy.special import expit

# V, V′ and V″.
SMOOTH = {
    "logistic": lambda g: (np.logaddexp(0, -g), -expit(-g), expit(g) * expit(-g)),
    "square": lambda g: ((1 - g) ** 2, 2 * (g - 1), np.full_like(g, 2)),
    "squared hinge": lambda g: (np.maximum(1 - g, 0) ** 2, -2 * np.maximum(1 - g, 0), 2 * (g < 1)),
}


def loss(name, x, y, decay, weights, bias):
    gamma = y * (x @ np.asarray(weights, float) + float(bias))
    values = np.maximum(1 - gamma, 0) if name == "hinge" else SMOOTH[name](gamma)[0]
    return values.sum() + decay * np.sum(np.asarray(weights, float) ** 2) / 2


def minimum(name, x, y, decay, fit_bias):
    """The weights and the bias."""
    if name == "hinge":
        return _hinge(x, y, decay, fit_bias)
    rows = y[:, None] * np.column_stack([x, np.full(len(x), float(fit_bias))])
    stiffness, unit = np.append(np.full(x.shape[1], decay), 0), np.zeros(x.shape[1] + 1)

    def gradient(unit):
        return SMOOTH[name](rows @ unit)[1] @ rows + stiffness * unit

    for _ in range(100):
        hessian = rows.T * SMOOTH[name](rows @ unit)[2] @ rows + np.diag(stiffness)
        hessian[-1, -1] = hessian[-1, -1] or 1
        step, length = np.linalg.solve(hessian, -gradient(unit)), 1.0
        while gradient(unit + length * step) @ step > 0 and length > 1e-12:
            length *= 0.7
        unit = unit + length * step
    return unit[:-1], unit[-1]


def _hinge(x, y, decay, fit_bias):
    """An interior-point method on the dual, whose strengths a lie between 0 and 1."""
    rows, p = y[:, None] * x, len(y)
    gram, balance = rows @ rows.T / decay, y * fit_bias
    a, room, bias, low, high = np.full(p, 0.5), np.full(p, 0.5), 0.0, np.ones(p), np.ones(p)
    for _ in range(150):
        target = max((a @ low + room @ high) / (2 * p) / 5, 1e-15 * min(decay, 1 / decay))
        system = np.diag(np.append(low / a + high / room, not fit_bias))
        system[:p, :p] += gram
        system[:p, p] = system[p, :p] = balance
        pull = 1 - bias * balance - gram @ a + target / a - target / room
        *step, rise = np.linalg.solve(system, np.append(pull, -balance @ a))
        step = np.array(step)
        moves = step, -step, (target - low * step) / a - low, (target + high * step) / room - high
        values = a, room, low, high
        length = 1 / max(1, -np.min(np.divide(moves, values)) / 0.9)
        a, room, low, high = (v + length * m for v, m in zip(values, moves, strict=True))
        bias += length * rise
    weights = a @ rows / decay
    # For these weights the loss is least between two of the biases that put a pattern on the kink.
    kinks = np.sort(y - x @ weights)[np.sum(y > 0) - 1 :][:2]
    return weights, kinks.mean() * fit_bias

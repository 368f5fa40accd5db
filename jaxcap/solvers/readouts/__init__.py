"""Many linear readouts of the same rows, which differ in their labels and their row weights.

Each minimises |w|²/2 + Σ cost · max(1 − y w·x, floor)². The floor is 0 for the squared hinge, and
−∞ for the square loss. The readouts run side by side through the cavity method, and those that it
leaves unfinished go to Newton's method. It is all NumPy, since their number falls as they end.
"""

from collections.abc import Callable

import numpy as np

from jaxcap.solvers.readouts import cavity, newton
from jaxcap.solvers.readouts.basis import Basis
from jaxcap.solvers.readouts.cavity import ROUNDING

__all__ = ["ROUNDING", "Basis", "fit_readouts"]


def fit_readouts(
    basis: Basis, y: np.ndarray, costs: np.ndarray, is_hinge: bool, pause: Callable[[], None]
) -> np.ndarray:
    """The test rows' fields for each row of `y` and of `costs`; NaN if a fit did not converge.

    A fit ends once the sign of each of those fields is proved, or else at the tolerances. `pause`
    is called now and then, and may raise to end the work.
    """
    floor, largest = 0.0 if is_hinge else -np.inf, basis.squares.max()
    is_in_float32_range = 1e-6 < largest < 1e12 and 1e-6 < costs.max() * largest < 1e10
    if is_hinge and is_in_float32_range:
        # float32 is twice as fast, and float64 then has little to do but check.
        narrow = Basis(*(each.astype(np.float32) for each in basis))
        lanes = cavity.least_squares(narrow, y.astype(np.float32), costs.astype(np.float32))
        weights, is_done = cavity.iterate(narrow, lanes, floor, pause)
        # Those that ended go on from the state in which they did.
        lanes = cavity.Lanes(*(array.astype(float) for array in vars(lanes).values()))
        lanes.costs, near = costs, np.flatnonzero(is_done)
        weights[near], is_done[near] = cavity.iterate(basis, lanes[near], floor, pause)
    else:
        lanes = cavity.least_squares(basis, y, costs)
        weights, is_done = cavity.iterate(basis, lanes, floor, pause)
    for k in np.flatnonzero(~is_done):
        weights[k] = newton.finish(basis.training, y[k], costs[k], weights[k], floor, pause)
    return weights @ basis.test.T

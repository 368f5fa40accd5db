"""scikit-learn on one thread, started from the load before wherever a solver allows it."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits


def weights(solver: str, penalty: float, sets: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """By load, trial and input. The tolerances give weights that are right to about 1e-4."""
    options = {"C": 1 / (penalty * (sets.shape[2] - 1)), "fit_intercept": False, "max_iter": 10**6}

    def each_load(table: np.ndarray) -> list[np.ndarray]:
        x, y = np.ascontiguousarray(table[:, 1:], float), table[:, 0]
        if solver == "LinearSVC":
            model = LinearSVC(loss="hinge", tol=1e-5, random_state=0, **options)
        else:
            model = LogisticRegression(solver=solver, tol=1e-6, warm_start=True, **options)
        return [model.fit(x[:p], y[:p]).coef_[0].copy() for p in loads]

    with threadpool_limits(1):
        return np.array([each_load(table) for table in sets]).swapaxes(0, 1)

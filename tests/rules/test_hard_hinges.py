"""The hinge on awkward data, against SciPy's solution of the dual problem."""

import numpy as np
import pytest
import scipy

from jaxcap import Status, objectives, rules

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 6)), RNG.choice([-1.0, 1.0], 40)
SETS = {
    "contradictory rows": (np.tile(X[:20], (2, 1)), np.r_[Y[:20], -Y[:10], Y[10:20]]),
    "ties on the kink": (np.sign(X), Y),
    "twin columns": (np.tile(X[:, :3], 2), Y),
    "mixed units": (X * 10.0 ** np.arange(-3, 3), Y),
    "zero rows": (X * (np.arange(40) % 3 > 0)[:, None], Y),
    "one class": (X, np.ones(40)),
    "separable": (X, np.sign(X[:, 0])),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SETS)
@pytest.mark.slow
def test_no_weights_have_a_lower_loss(name, dtype):
    x, y = SETS[name]
    rows = y[:, None] * x.astype(dtype).astype(float)
    for penalty in (1e-3, 1.0, 1e3):
        decay = penalty * x.shape[1]

        def loss(w, decay=decay):
            return np.maximum(1 - rows @ w, 0).sum() + decay * w @ w / 2

        def minus_dual(a, decay=decay):
            return (a @ rows) @ (a @ rows) / (2 * decay) - a.sum(), rows @ (a @ rows) / decay - 1

        hinge = objectives.gardner_derrida(1, 1)
        fit = rules.minimize(x.astype(dtype), y, potential=hinge, penalty=penalty)
        settings = {"bounds": [(0, 1)] * 40, "options": {"ftol": 1e-15, "maxiter": 5000}}
        dual = scipy.optimize.minimize(
            minus_dual, np.zeros(40), jac=True, method="SLSQP", **settings
        )
        assert fit.status == Status.OK or (dtype, fit.status) == (np.float32, Status.IMPRECISE)
        # Any point of the dual is a lower bound.
        assert loss(np.asarray(fit.weights, float)) == pytest.approx(
            -dual.fun, rel=5e-3 if dtype == np.float32 else 1e-5
        )

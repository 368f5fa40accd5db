"""Learning-rate schedules found by descending the gradient of the final error through the ODEs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize
from study import Study

from jaxcap import online

jax.config.update("jax_enable_x64", True)
study = Study(__doc__, trials=64, columns=3)
PIECES = 20


def schedule(rates: np.ndarray, end: float) -> Callable[[jax.Array], jax.Array]:
    """Constant on equal pieces. A single rate is a constant schedule."""
    rates = jnp.asarray(rates)
    return lambda alpha: rates[jnp.minimum(alpha / end * len(rates), len(rates) - 1).astype(int)]


def best_rates(model: online.Model, start: online.Overlaps, end: float, pieces: int) -> np.ndarray:
    @jax.jit
    @jax.value_and_grad
    def log_error(rates: jax.Array) -> jax.Array:
        return jnp.log(online.predict(model, [end], schedule(rates, end), start).error[0])

    first = np.full(pieces, 0.5)
    return optimize.minimize(log_error, first, jac=True, bounds=[(0, 2)] * pieces).x


# One linear unit has a known optimum: with e twice the error, the rate is e/(e + σ²).
linear, origin, end = online.committee(1, 1, "linear", noise=0.5), online.Overlaps(0, 0), 10
rates, e = best_rates(linear, origin, end, PIECES), np.geomspace(1, 0.03, 200)
least = optimize.brentq(lambda e: -np.log(e) + 0.25 * (1 / e - 1) - end, 1e-3, 1) / 2
found = online.predict(linear, [end], schedule(rates, end), origin).error[0]
print(f"linear: error {found:.5f}, against the least possible {least:.5f}")
ax = study.axes[0]
ax.stairs(rates, np.linspace(0, end, PIECES + 1), baseline=None, label="by gradient descent")
ax.plot(-np.log(e) + 0.25 * (1 / e - 1), e / (e + 0.25), "k", lw=1, label="known optimum")
ax.set(xlim=(0, end), xlabel=r"$\alpha$", ylabel="rate", title="one linear unit")

model, end = online.committee(noise=0.3), 100
start = online.Overlaps([[0.5, 0.02], [0.02, 0.3]], [[0.04, 0.17], [0.02, 0.11]])
schedules = {
    "constant": best_rates(model, start, end, 1),
    "schedule": best_rates(model, start, end, PIECES),
}
for name, each in schedules.items():
    study.axes[1].stairs(
        each, np.linspace(0, end, len(each) + 1), baseline=None, label=f"best {name}"
    )
    options = {"alphas": np.geomspace(1, end, 40), "rate": schedule(each, end), "start": start}
    result = online.simulate(model, n=10_000, **options, **study.sampling)
    result.plot(ax=study.axes[2], label=name)
    simulated = f"{result.mean()[-1]:.5f} ± {result.sem()[-1]:.5f}"
    print(f"best {name}: predicted {result.predict().error[-1, 0]:.5f}, simulated {simulated}")
study.axes[1].set(xlabel=r"$\alpha$", ylabel="rate", title="soft committee, K = M = 2")
study.save(linear=rates, **schedules)

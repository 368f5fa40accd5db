"""Learn a potential that generalises better than `max_stability`, and test it on fresh sets."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from study import Study

import jaxcap
from jaxcap import theory

jax.config.update("jax_enable_x64", True)
study = Study(__doc__, trials=400, columns=2)
ALPHA, SHARPNESSES = 2.0, np.array([0.5, 2.0, 8.0, 32.0])


def mixture(log_weights):
    """Any positive mixture of exponentials is convex, as the theory requires."""
    return lambda gamma: sum(
        jnp.exp(w - s * gamma) for w, s in zip(log_weights, SHARPNESSES, strict=True)
    )


@jax.jit
@jax.value_and_grad
def predicted_error(log_weights):
    return theory.predict(mixture(log_weights), ALPHA, "teacher").generalization_error


log_weights, optimizer, history = jnp.array([0.0, -3.0, -6.0, -20.0]), optax.adam(0.3), []
state = optimizer.init(log_weights)
for _ in range(80):
    error, gradient = predicted_error(log_weights)
    updates, state = optimizer.update(gradient, state)
    log_weights = optax.apply_updates(log_weights, updates)
    history.append(error)

# The descent used theory alone, so every simulated set is fresh.
learned = partial(jaxcap.rules.minimize, potential=mixture(np.asarray(log_weights)))
rules = {"max_stability": "max_stability", "learned": learned}
result = jaxcap.sweep(rules, n=200, alphas=[1, ALPHA, 3], task="teacher", **study.sampling)
means, errors = (f("generalization_error")[:, 1] for f in (result.mean, result.sem))
print(f"theory: from {history[0]:.4f} to {history[-1]:.4f}; log weights {log_weights}")
for label, mean, error in zip(result.rules, means, errors, strict=True):
    print(f"simulated, {label}: {mean:.4f} ± {error:.4f}")

left, right = study.axes
left.plot(history, label="learned potential")
for name, dash in (("max_stability", "--"), ("bayes", ":")):
    left.axhline(theory.generalization_error(name, ALPHA), color="k", ls=dash, lw=1, label=name)
left.set(xlabel="gradient step", ylabel="predicted generalisation error at α = 2")
result.plot("generalization_error", theory=True, ax=right)
study.save(history=history, log_weights=log_weights, errors=result["generalization_error"])

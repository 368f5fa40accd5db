"""Learn a convex loss for noisy labels from theory alone, and test it on fresh sets."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from study import Study

import jaxcap

jax.config.update("jax_enable_x64", True)
study = Study(__doc__, trials=200, columns=2)
TASK, ALPHA = jaxcap.tasks.teacher(noise=0.1), 4.0
# Any positive sum of soft bends is convex. Those of slope −1 penalise fields below their place,
# and the last one fields above it. The fields' scale is free, so λ need not be learned as well.
PLACES, SLOPES = np.array([-1.0, 0.0, 1.0, 2.0, 2.0]), np.array([-1, -1, -1, -1, 1])


def bends(field, logs):
    sizes, sharpness = jnp.exp(logs[:-1]), jnp.exp(logs[-1])
    return jax.nn.softplus(sharpness * SLOPES * (field[..., None] - PLACES)) @ sizes / sharpness


def descend(error, start, steps):
    optimizer, both = optax.rprop(0.2, max_step_size=1.0), jax.jit(jax.value_and_grad(error))
    point, state, history = start, optimizer.init(start), []
    for _ in range(steps):
        value, gradient = both(point)
        updates, state = optimizer.update(gradient, state)
        history.append((float(value), point))
        point = optax.apply_updates(point, updates)
    return min(history, key=lambda entry: entry[0])


def predicted(potential, penalty):
    return jaxcap.theory.predict(potential, ALPHA, TASK, penalty=penalty).generalization_error


logistic = jaxcap.objectives.logistic()
plain_error, log_penalty = descend(lambda log: predicted(logistic, jnp.exp(log)), jnp.zeros(()), 25)
start = jnp.array([-2.0, -2.0, 0.0, -2.0, -2.0, 0.5])
learned_error, logs = descend(lambda logs: predicted(partial(bends, logs=logs), 1.0), start, 50)

# The descents used theory alone, so every simulated set is fresh. Both rules see the same sets.
learned, penalty = partial(bends, logs=np.asarray(logs)), float(jnp.exp(log_penalty))
rules = {
    "logistic": partial(jaxcap.rules.minimize, potential=logistic, penalty=penalty),
    "learned": partial(jaxcap.rules.minimize, potential=learned, penalty=1.0),
}
result = jaxcap.sweep(rules, n=200, alphas=[ALPHA], task=TASK, **study.sampling)
errors = result["generalization_error"][:, 0]
samples = np.vstack([errors, errors[0] - errors[1]])
means, sems = samples.mean(axis=1), samples.std(axis=1, ddof=1) / np.sqrt(study.trials)
theory = [plain_error, learned_error, plain_error - learned_error]
for row in zip([*rules, "gain"], theory, means, sems, strict=True):
    print("{}: theory {:.4f}, simulated {:.4f} ± {:.4f}".format(*row))
bayes = jaxcap.theory.generalization_error("bayes", ALPHA, task=TASK)
print(f"Bayes: {bayes:.4f}")

left, right = study.axes
gamma = np.linspace(-3, 3, 200)
for name, potential, own in (("logistic", logistic, penalty), ("learned", learned, 1.0)):
    length = jaxcap.theory.predict(potential, ALPHA, TASK, penalty=own).weight_norm
    values = potential(length * gamma) - potential(length * gamma).min()
    left.plot(gamma, values / values[0], label=name)
left.set(xlabel=r"stability $\gamma$", ylabel="loss, scaled")
right.errorbar(list(rules), means[:2], sems[:2], fmt="o", label="fresh sets at $N$ = 200")
right.plot(list(rules), theory[:2], "k_", ms=25, label="theory")
right.axhline(bayes, color="k", ls=":", lw=1, label="Bayes")
right.set(xlim=(-0.5, 1.5), ylabel=f"generalisation error at α = {ALPHA:g}")
study.save(logs=logs, penalty=penalty, theory=theory, errors=errors)

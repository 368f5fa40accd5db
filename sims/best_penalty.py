"""Square, hinge and logistic losses on noisy labels, each at the penalty that suits it best."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from study import Study

import jaxcap
from jaxcap import objectives

jax.config.update("jax_enable_x64", True)
study = Study(__doc__, trials=100, columns=2)
TASK, ALPHAS, SHOWN = jaxcap.tasks.teacher(noise=0.1), np.array([0.5, 1, 2, 4]), 2
LOSSES = {
    "square": objectives.quadratic(),
    "hinge": objectives.gardner_derrida(kappa=1, power=1),
    "logistic": objectives.logistic(),
}


def best_penalties(potential):
    """Descend the predicted error in ln λ. The loads are independent, so one sum serves all."""

    @jax.jit
    @jax.grad
    def slopes(logs):
        theory = jaxcap.theory.predict(potential, ALPHAS, TASK, penalty=jnp.exp(logs))
        return theory.generalization_error.sum()

    # Rprop uses only the gradient's sign, which suits so shallow a minimum.
    logs, optimizer = jnp.zeros(len(ALPHAS)), optax.rprop(0.3)
    state = optimizer.init(logs)
    for _ in range(30):
        updates, state = optimizer.update(slopes(logs), state)
        logs = optax.apply_updates(logs, updates)
    return np.exp(logs)


left, right = study.axes
line, arrays = np.geomspace(0.003, 30, 40), {}
for colour, (name, potential) in zip(("C0", "C1", "C2"), LOSSES.items(), strict=True):
    best = best_penalties(potential)
    predict = partial(jaxcap.theory.predict, potential, task=TASK)
    predicted = predict(ALPHAS, penalty=best).generalization_error
    rule = partial(jaxcap.rules.minimize, potential=potential)
    grid = {"penalty": best}
    result = jaxcap.sweep(rule, alphas=ALPHAS, task=TASK, grid=grid, **study.sampling)
    means, errors = (np.diag(of("generalization_error")[0]) for of in (result.mean, result.sem))
    for row in zip(ALPHAS, best, predicted, means, errors, strict=True):
        print(name, "at α = {}: λ = {:.3f}, theory {:.4f}, simulated {:.4f} ± {:.4f}".format(*row))

    curve = predict(ALPHAS[SHOWN], penalty=line).generalization_error
    left.semilogx(line, curve, color=colour, label=name)
    left.plot(best[SHOWN], predicted[SHOWN], "o", color=colour)
    right.plot(ALPHAS, predicted, color=colour, lw=1, label=name)
    right.errorbar(ALPHAS, means, errors, fmt=".", color=colour)
    arrays[name] = np.stack([best, predicted, means, errors])

bayes = jaxcap.theory.generalization_error("bayes", ALPHAS, task=TASK)
print("Bayes:", bayes.round(4))
right.plot(ALPHAS, bayes, "k:", lw=1, label="Bayes")
left.set(xlabel=r"penalty $\lambda$", ylabel=f"generalisation error at α = {ALPHAS[SHOWN]:g}")
right.set(xlabel=r"load $\alpha$", ylabel=r"generalisation error at the best $\lambda$")
study.save(alphas=ALPHAS, bayes=bayes, **arrays)

"""Train a feature map through `max_stability`, to widen the margin between odd and even digits."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits
from study import Study

import jaxcap

jax.config.update("jax_enable_x64", True)
study = Study(__doc__, trials=5, columns=2)
TRAINING, FEATURES, STEPS = 200, 100, 150
images, digit = load_digits(return_X_y=True)
images, labels = images / 16 - 0.3, digit % 2
optimizer = optax.adam(0.01)


def features(layer, x):
    """Of unit length, so that the margin cannot grow by scaling alone."""
    hidden = jnp.tanh(x @ layer)
    return hidden / jnp.linalg.norm(hidden, axis=1, keepdims=True)


def negative_margin(layer, x, y):
    mapped = features(layer, x)
    fit = jaxcap.rules.max_stability(mapped, y, fit_bias=True)
    return -jaxcap.stabilities(fit, mapped, y).min(), fit


@jax.jit
def train(key):
    layer_key, split_key = jax.random.split(key)
    order = jax.random.permutation(split_key, len(images))
    x, y = jnp.asarray(images)[order], jnp.asarray(labels)[order]

    def step(carry, _):
        layer, state = carry
        with_gradient = jax.value_and_grad(negative_margin, has_aux=True)
        (loss, fit), gradient = with_gradient(layer, x[:TRAINING], y[:TRAINING])
        held_out = jaxcap.training_error(fit, features(layer, x[TRAINING:]), y[TRAINING:])
        updates, state = optimizer.update(gradient, state)
        return (layer + updates, state), jnp.stack([-loss, held_out])

    layer = jax.random.normal(layer_key, (images.shape[1], FEATURES)) / 4
    return jax.lax.scan(step, (layer, optimizer.init(layer)), length=STEPS)[1].T


keys = jax.random.split(jax.random.key(study.seed), study.trials)
margins, errors = np.stack([train(key) for key in keys], axis=-1)
for ax, name, values in zip(
    study.axes, ("margin", "held-out error"), (margins, errors), strict=True
):
    mean, error = values.mean(axis=1), values.std(axis=1, ddof=1) / np.sqrt(study.trials)
    ax.plot(mean)
    ax.fill_between(range(STEPS), mean - error, mean + error, alpha=0.3, lw=0)
    ax.set(xlabel="gradient step", ylabel=name)
    print(f"{name}: {mean[0]:.3f} ± {error[0]:.3f} → {mean[-1]:.3f} ± {error[-1]:.3f}")
study.save(margins=margins, held_out_errors=errors)

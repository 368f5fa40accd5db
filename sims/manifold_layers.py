"""The digits as manifolds, through a small network's layers; then features trained on N* itself.

The network is trained on half of the images, and measured on the others. With shuffled labels the
groups are arbitrary sets of images, which shows how much of each number the classes account for.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from study import Study

from jaxcap import manifolds

study = Study(__doc__, trials=5, rows=2, columns=3)
WIDTHS, MEASURED = (128, 128, 128), 20  # images of each class
TRAINING, FEATURES, STEPS, STAGES = 20, 64, 75, 4
images, digit = load_digits(return_X_y=True)
images, rng = images / 16 - 0.3, np.random.default_rng(study.seed)
# The pixels have too few dimensions for the shuffled groups. The plot marks such bounds.
warnings.filterwarnings("ignore", "alpha_c is only an upper bound")


def of_each_class(rows, count):
    return np.concatenate([rows[digit[rows] == k][:count] for k in range(10)])


def through_the_layers():
    seen, unseen = np.array_split(rng.permutation(len(images)), 2)
    network = MLPClassifier(WIDTHS, random_state=study.seed).fit(images[seen], digit[seen])
    print(f"the network's held-out error: {1 - network.score(images[unseen], digit[unseen]):.3f}")
    rows = of_each_class(unseen, MEASURED)
    layers = {"pixels": (x := images[rows])}
    for k in range(len(WIDTHS)):
        x = layers[f"layer {k + 1}"] = np.maximum(x @ network.coefs_[k] + network.intercepts_[k], 0)

    arrays = {}
    for label, groups in {"classes": digit[rows], "shuffled": rng.permutation(digit[rows])}.items():
        for method in (manifolds.geometry, manifolds.capacity):
            results = {name: method(x, groups, seed=study.seed) for name, x in layers.items()}
            title = f"{label}, {method.__name__}"
            manifolds.plot_layers(results, axes=study.axes[:3], label=title)
            print(title, *(f"  {name}: {result}" for name, result in results.items()), sep="\n")
            arrays[title] = [(result.alpha_c, result.error) for result in results.values()]
            if method is manifolds.geometry:
                arrays[f"{label}, radius"] = [result.radius for result in results.values()]
                arrays[f"{label}, dimension"] = [result.dimension for result in results.values()]
    return arrays


def features(layer, x):
    return jnp.tanh(x @ layer[:-1] + layer[-1])


def on_dimension(parameters, x, y, key):
    return manifolds.critical_dimension(features(parameters["layer"], x), y, key, draws=4)


def on_cross_entropy(parameters, x, y, key):
    logits = features(parameters["layer"], x) @ parameters["readout"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def trainer(loss, optimizer):
    @jax.jit
    def stage(parameters, state, x, y, key):
        def step(carry, key):
            parameters, state = carry
            updates, state = optimizer.update(jax.grad(loss)(parameters, x, y, key), state)
            return (optax.apply_updates(parameters, updates), state), None

        return jax.lax.scan(step, (parameters, state), jax.random.split(key, STEPS))[0]

    return stage


def scores(layer, training, held_out):
    """N* on the training images and on as many new ones, and a readout's error on all new ones."""
    mapped = np.asarray(features(layer, images))
    sets = training, of_each_class(held_out, TRAINING)
    needed = [manifolds.capacity(mapped[r], digit[r], draws=50).critical_dimension for r in sets]
    readout = LogisticRegression(C=10, max_iter=1000).fit(mapped[training], digit[training])
    return [*needed, 1 - readout.score(mapped[held_out], digit[held_out])]


def trained_features():
    optimizer = optax.adam(0.003)
    losses = {"trained on N*": on_dimension, "trained on cross-entropy": on_cross_entropy}
    stages = {name: trainer(loss, optimizer) for name, loss in losses.items()}
    found = {name: np.zeros((study.trials, STAGES + 1, 3)) for name in losses}
    for trial, key in enumerate(jax.random.split(jax.random.key(study.seed), study.trials)):
        order = rng.permutation(len(images))
        training = of_each_class(order, TRAINING)
        held_out = order[~np.isin(order, training)]
        layer = jnp.asarray(rng.normal(size=(images.shape[1] + 1, FEATURES)) / 4)
        for name, stage in stages.items():
            parameters = {"layer": layer, "readout": jnp.zeros((FEATURES, 10))}
            state = optimizer.init(parameters)
            found[name][trial, 0] = scores(layer, training, held_out)
            for k, stage_key in enumerate(jax.random.split(key, STAGES), start=1):
                data = images[training], digit[training]
                parameters, state = stage(parameters, state, *data, stage_key)
                found[name][trial, k] = scores(parameters["layer"], training, held_out)

    titles = "N* of the training images", "N* of held-out images", "held-out error"
    for name, values in found.items():
        means, errors = values.mean(axis=0).T, values.std(axis=0, ddof=1).T / np.sqrt(study.trials)
        for ax, title, mean, error in zip(study.axes[3:], titles, means, errors, strict=True):
            ax.errorbar(STEPS * np.arange(STAGES + 1), mean, error, label=name)
            ax.set(xlabel="gradient step", ylabel=title)
            before, after = (f"{mean[k]:.3f} ± {error[k]:.3f}" for k in (0, -1))
            print(f"{name}, {title}: {before} → {after}")
    return found


study.save(**through_the_layers(), **trained_features())

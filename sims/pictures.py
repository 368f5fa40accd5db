"""The manual's pictures that no study draws: `python sims/pictures.py docs/images`."""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

import jaxcap
from jaxcap import decoding, networks, online

folder = Path(sys.argv[1])


def save(name: str) -> None:
    pyplot.savefig(folder / f"{name}.png", dpi=110)
    pyplot.close()


x, y = np.array([[2, 1], [1, 2], [3, 3], [-1, -1], [-2, 0], [0, -3]]), np.repeat([1, -1], 3)
fit = jaxcap.rules.max_stability(x, y)
margin, side = jaxcap.stabilities(fit, x, y).min(), np.linspace(-4, 4, 50)
fields = fit.weights[0] * side + fit.weights[1] * side[:, None]
ax = pyplot.subplots(figsize=(4.4, 4), layout="constrained")[1]
ax.contourf(side, side, fields, [-margin, margin], colors="#E4EEF5")
ax.contour(side, side, fields, [0], colors="k", linewidths=1)
ax.plot(*x[:3].T, "o", *x[3:].T, "s")
ax.text(1.9, 2.2, "y = +1", color="C0")
ax.text(-2.9, -2.2, "y = −1", color="C1")
ax.annotate("", -margin * fit.weights, (0, 0), arrowprops={"arrowstyle": "<->"})
ax.text(-0.65, -1.25, "margin")
ax.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
save("margin")

jaxcap.capacity_curve(n=20).plot()
save("cover")

loads, rules = [0.25, 0.5, 0.75, 1.25, 1.5, 2, 3, 4], ["hebb", "pseudo_inverse", "max_stability"]
jaxcap.sweep(rules, n=100, alphas=loads, task="teacher").plot("generalization_error", theory=True)
save("first-sweep")

images, digit = load_digits(return_X_y=True)
own = jaxcap.learning_curve(images[:600] / 16, digit[:600] == 8, [20, 50, 120, 250, 500], ridge=1)
own.plot("generalization_error")
save("own-data")

for name, figure in jaxcap.reproduce_all().items():
    figure.plot()
    save(name)

rng, condition = np.random.default_rng(0), np.arange(320) % 8
trials = {"context": condition // 4, "stimulus": condition // 2 % 2, "choice": condition % 2}
coded = np.column_stack([0.7 * trials["context"], 0.5 * trials["stimulus"]]) @ rng.normal(
    size=(2, 60)
)
x = coded + 0.17 * rng.normal(size=(8, 60))[condition] + rng.normal(size=(320, 60))
decoding.abstraction(x, trials, loss="square").plot(decoding.decode(x, trials, loss="square"))
save("recordings")

loads, temperatures = np.arange(1, 21) / 100, np.arange(33) / 20
phases = networks.phase_diagram("hebb", n=1000, alphas=loads, temperatures=temperatures, trials=6)
left, right = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")[1]
phases.plot(ax=left)
phases.plot("q", ax=right)
save("phase-diagram")

result = online.simulate(online.committee(), n=500, alphas=np.linspace(0, 150, 31), trials=64)
panels = pyplot.subplots(1, 3, figsize=(12, 3.6), layout="constrained")[1]
for name, ax in zip(("error", "Q", "R"), panels, strict=True):
    result.plot(name, ax=ax)
panels[0].set_ylim(1e-5, 1)
save("online")

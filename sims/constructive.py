"""The experiment that Coombes and Campbell left for elsewhere: their rules in growing networks."""

import itertools
import time

import jax
import numpy as np
from matplotlib.ticker import LogLocator, NullLocator
from sklearn.datasets import load_breast_cancer, load_digits
from study import Study

import jaxcap
from jaxcap.results.plotting import in_words

study = Study(__doc__, trials=6, columns=4)
ALGORITHMS = ["upstart", "cascade", "target_switch", "sequential", "offset"]
RULES = {
    "inverse_hebb": "#0072B2",
    "feature_matrix": "#D55E00",
    "pocket": "#882255",
    "min_errors": "#332288",
}
MEASURES = ["units grown", "held-out error", "seconds"]
bits, cancer, digits = jaxcap.tasks.parity(7), load_breast_cancer(), load_digits()
rng = np.random.default_rng(study.seed)

# Each source gives patterns, labels and the number of rows to train on.
SOURCES = {
    "7-bit parity": lambda: (bits.x, bits.y, 96),
    "random 7-bit function": lambda: (bits.x, rng.choice([-1, 1], 128), 96),
    "breast cancer": lambda: (cancer.data, 2 * cancer.target - 1, 400),
    "digits, odd or even": lambda: (digits.data, 2 * (digits.target % 2) - 1, 600),
}


def measure(x, y, rows, **options):
    start = time.perf_counter()
    network = jaxcap.networks.grow(x[:rows], y[:rows], **options)
    seconds = time.perf_counter() - start
    assert network.training_error == 0
    return network.n_units, np.mean(network.predict(x[rows:]) != y[rows:]), seconds


results = np.empty((len(SOURCES), len(ALGORITHMS), len(RULES), len(MEASURES), study.trials))
for source, draw in enumerate(SOURCES.values()):
    # Trial −1 compiles the rules, and is then overwritten.
    for trial in range(-1, study.trials):
        x, y, rows = draw()
        order, key = rng.permutation(len(x)), jax.random.key(rng.integers(2**31))
        for (a, algorithm), (r, rule) in itertools.product(enumerate(ALGORITHMS), enumerate(RULES)):
            options = {"algorithm": algorithm, "rule": rule, "key": key}
            results[source, a, r, :, trial] = measure(x[order], y[order], rows, **options)
    jax.clear_caches()

means, errors = results.mean(axis=-1), results.std(axis=-1, ddof=1) / np.sqrt(study.trials)
for m, name in enumerate(MEASURES):
    print(f"\n| {name} | algorithm | {' | '.join(RULES)} |\n" + "|---" * 6 + "|")
    for s, source in enumerate(SOURCES):
        for a, algorithm in enumerate(ALGORITHMS):
            digits_shown = (1, 3, 2)[m]
            pairs = zip(means[s, a, :, m], errors[s, a, :, m], strict=True)
            cells = " | ".join(
                f"{mean:.{digits_shown}f} ± {error:.{digits_shown}f}" for mean, error in pairs
            )
            print(f"| {source if a == 0 else ''} | {algorithm} | {cells} |")
for s, (ax, source) in enumerate(zip(study.axes, SOURCES, strict=True)):
    for r, (rule, color) in enumerate(RULES.items()):
        places = np.arange(len(ALGORITHMS)) + 0.15 * (r - 1.5)
        style = {"fmt": "oDXP"[r], "color": color, "label": None if s else in_words(rule)}
        ax.errorbar(places, means[s, :, r, 0], errors[s, :, r, 0], **style)
    ax.set_xticks(range(len(ALGORITHMS)), [name.replace("_", "\n") for name in ALGORITHMS])
    ax.set(title=source, ylabel=MEASURES[0], yscale="log")
    ticks = {"major_locator": LogLocator(subs=(1, 2, 5)), "minor_locator": NullLocator()}
    ax.yaxis.set(**ticks, major_formatter="{x:g}")
study.figure.set_size_inches(14, 3.6)
study.save(
    results=results,
    sources=list(SOURCES),
    algorithms=ALGORITHMS,
    rules=list(RULES),
    measures=MEASURES,
)

"""The sharpness and rate at which eq. 6 works best, and how near it comes to Gardner's curve."""

import warnings
from functools import partial

import numpy as np
from study import Study

import jaxcap
from jaxcap import rules

study = Study(__doc__, trials=20, columns=2)
STEPS = 5000
sharpnesses, rates = (
    np.array([1, 2, 3, 5, 8, 12, 20]),
    np.array([0.003, 0.01, 0.03, 0.1, 0.3, 1, 2]),
)
alphas = np.arange(2, 11, 2) / 10


def eq_6(sharpness, rate):
    return partial(rules.stabilized_inverse_hebb, sharpness=sharpness, rate=rate, max_steps=STEPS)


# Many pairs diverge or reach the cap, and are scored as they stand: a diverged run has κ = 0.
warnings.filterwarnings("ignore", "some fits did not end OK")
grid = [eq_6(sharpness, rate) for sharpness in sharpnesses for rate in rates]
kappas = jaxcap.sweep(grid, alphas=alphas, **study.sampling).mean("min_stability")
scores = (
    (kappas / jaxcap.theory.gardner_stability(alphas)).mean(axis=1).reshape(len(sharpnesses), -1)
)
row, column = np.unravel_index(scores.argmax(), scores.shape)

# The winner is measured again on fresh sets, since picking it flatters its score.
chosen = {
    f"eq. 6, λ = {sharpnesses[row]}, ε = {rates[column]}": eq_6(sharpnesses[row], rates[column]),
    "eq. 6, λ = 2, ε = 0.1": eq_6(2, 0.1),
    "minimum at λ = 50": partial(rules.minimize, potential=jaxcap.objectives.exponential(50)),
    "max_stability": "max_stability",
}
result = jaxcap.sweep(chosen, alphas=alphas, trials=5 * study.trials, seed=study.seed + 1)
shares = result.mean("min_stability") / jaxcap.theory.gardner_stability(alphas)
for label, share in zip(result.rules, shares, strict=True):
    print(f"{label}: κ over Gardner's {share.round(2)}")

left, right = study.axes
study.figure.colorbar(left.imshow(scores, origin="lower"), label="mean κ over Gardner's")
left.set_xticks(range(len(rates)), rates)
left.set_yticks(range(len(sharpnesses)), sharpnesses)
left.set(xlabel="rate ε", ylabel="sharpness λ", title=f"after at most {STEPS} steps")
result.plot("min_stability", theory=True, ax=right)
study.save(sharpnesses=sharpnesses, rates=rates, scores=scores, alphas=alphas, shares=shares)

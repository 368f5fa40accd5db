"""Verdicts on awkward sets against a linear program, in both widths and by both methods.

Each set goes to `max_stability`, and to a capacity curve's search with κ = 0 or κ near its margin.
The large steps and `separability` get every tenth batch. Where a verdict and the linear program
differ, exact arithmetic decides. The exit status is 1 if any verdict is wrong.
"""

import collections
import functools
import sys
from unittest import mock

import jax
import numpy as np
from stress_sets import KINDS, N, P, draw, exact_verdict, lp_verdicts, margin_range
from study import Study

import jaxcap
from jaxcap.capacity.trials import Question, critical_sizes
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import computing_in, standard_arithmetic
from jaxcap.rules._rule import DEFINITIONS
from jaxcap.solvers import margin

BATCH = 250
OUTCOMES = ["right", "undecided", "wrong"]


@functools.partial(jax.jit, static_argnums=(0, 1))
@standard_arithmetic
def solve_all(fit_bias, by_large_steps, *arrays):
    rule = DEFINITIONS[jaxcap.rules.max_stability]  # the public call would reuse the other method

    def solve(arrays):
        x, y, signs, kappa = arrays
        question = Question(None, kappa, signs, None, N, P, fit_bias=fit_bias)
        patterns = Patterns(x, y, y != 0, fit_bias)
        fit = rule.learn(patterns, jax.random.key(0), signs=signs)
        return fit, critical_sizes(question, patterns)

    # The solver would keep its large steps for sets far bigger than these.
    with mock.patch.object(margin, "is_large", return_value=by_large_steps):
        return jax.lax.map(solve, arrays)


def claims(sets, kappas, fit_bias, has_signs, is_thorough):
    """(who claims, which set, at what κ, storable or not or None, the margin claimed)."""
    x, y, signs, _ = map(np.array, zip(*sets, strict=True))
    for dtype in ("float64", "float32"):
        arrays = jax.tree.map(lambda a, d=dtype: a.astype(d), (x, y, signs if has_signs else None))
        for method in ["pivots"] + ["large steps"] * is_thorough:
            with computing_in(dtype):
                found = solve_all(fit_bias, method != "pivots", *arrays, kappas.astype(dtype))
                fits, sizes = jax.tree.map(np.asarray, found)
            fields = y * (np.einsum("kpn,kn->kp", x, fits.weights) + fits.bias[:, None])
            for k, (status, (stored, failed)) in enumerate(zip(fits.status, sizes, strict=True)):
                verdict = {jaxcap.Status.OK: True, jaxcap.Status.NOT_SEPARABLE: False}.get(status)
                least = fields[k].min() if np.all(signs[k] * fits.weights[k] >= 0) else -1
                yield f"max_stability, {dtype}, {method}", k, 0, verdict, least
                verdict = True if stored == P else False if failed <= P else None
                yield f"capacity search, {dtype}, {method}", k, kappas[k], verdict, None
    for k in range(len(sets) * is_thorough):
        answer = jaxcap.separability(x[k], y[k], fit_bias, signs=signs[k] if has_signs else None)
        verdict = {"separable": True, "not_separable": False}.get(answer.verdict)
        yield "separability", k, 0, verdict, answer.margin


def judge_batch(rng, size, fit_bias, has_signs, is_thorough, counts):
    kinds = rng.choice(KINDS, BATCH)
    sets = [draw(rng, kind, fit_bias, has_signs) for kind in kinds]
    truths = lp_verdicts(sets, fit_bias)
    ranges = [margin_range(each, fit_bias) for each in sets]
    margins = np.where(truths, np.minimum([high for _, high in ranges], 1e6), 0.1)
    kappas = margins * (1 + rng.choice([-1, 1], BATCH) * 10 ** rng.uniform(-6, 0, BATCH))
    kappas = (kappas * rng.integers(0, 2, BATCH)).astype(np.float32).astype(float)
    for who, k, kappa, verdict, least in claims(sets, kappas, fit_bias, has_signs, is_thorough):
        if k >= size:
            continue
        if verdict is not None and verdict != truths[k] and not kappa:
            exact = exact_verdict(sets[k], fit_bias)
            counts["linear program", kinds[k], "wrong"] += exact != truths[k]
            truths[k] = exact
        low, high = ranges[k]
        if verdict:
            # A fit that is OK has the best margin, to the 2% that rounding may excuse.
            is_best = least is None or np.isinf(low) or least > 0.98 * low
            is_right = truths[k] and high >= kappa * (1 - 1e-10) and is_best
        else:
            is_right = not truths[k] or low < kappa
        outcome = "undecided" if verdict is None else "right" if is_right else "wrong"
        counts[who, kinds[k], outcome] += 1


study = Study(__doc__, trials=100_000)
rng, counts = np.random.default_rng(study.seed), collections.Counter()
for index, done in enumerate(range(0, study.trials, BATCH)):
    options = bool(index % 2), bool(index // 2 % 2), index // 4 % 10 == 0
    judge_batch(rng, study.trials - done, *options, counts)

names = sorted({who for who, _, _ in counts} - {"linear program"})
table = np.array([[[counts[who, kind, o] for o in OUTCOMES] for kind in KINDS] for who in names])
for who, (right, undecided, wrong) in zip(names, table.sum(axis=1), strict=True):
    print(f"{who:40} {right:7} right {undecided:6} undecided {wrong:3} wrong")
overruled = sum(counts["linear program", kind, "wrong"] for kind in KINDS)
print(f"exact arithmetic overruled the linear program on {overruled} sets")

(ax,) = study.axes
shares = 100 * table[..., 1] / np.maximum(table.sum(axis=2), 1)
study.figure.colorbar(ax.imshow(shares, cmap="Blues", aspect="auto"), label="undecided, %")
ax.set_xticks(range(len(KINDS)), KINDS, rotation=60, ha="right", fontsize=7)
ax.set_yticks(range(len(names)), names, fontsize=7)
ax.set_title(f"wrong verdicts: {table[..., 2].sum()}")
study.save(names=names, kinds=KINDS, outcomes=OUTCOMES, counts=table)
sys.exit(int(table[..., 2].any()))

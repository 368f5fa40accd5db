"""Sweeps of penalised losses against scikit-learn, and theory against the sweep it predicts."""

import numpy as np

from bench.checks import LOADS, WRONG, N, Rows, agreement
from bench.races import row
from bench.timing import call, timed

_SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky", "liblinear")
_SAME_WEIGHTS = 1e-4


def learning(n: int = N, loads: np.ndarray = LOADS, trials: int = 100, few: int = 4) -> Rows:
    """The peers run on a `few` of the sets, and their time is scaled up."""
    sets = call("learning_ours:pattern_sets", few, n, loads[-1])
    for penalty in (0.1, 0.01):
        for loss, solvers in (("logistic", _SOLVERS), ("hinge", ("LinearSVC",))):
            ours = timed("learning_ours:weights", loss, penalty, n, loads, trials)
            runs = {
                name: timed("learning_peers:weights", name, penalty, sets, loads)
                for name in solvers
            }
            fastest = min(runs, key=lambda name: runs[name].warm)
            theirs = runs[fastest]._replace(warm=runs[fastest].warm * trials / few)
            answers = agreement(ours.answer[:, :few], theirs.answer, _SAME_WEIGHTS)
            yield row(f"{loss}, λ = {penalty}", f"scikit-learn `{fastest}`", theirs, ours, answers)

    together = timed("learning_ours:weights", "logistic", None, n, loads, trials)
    apart = timed("learning_ours:weights", "logistic", None, n, loads, few, load_by_load=True)
    answers = agreement(together.answer[:, :few], apart.answer, 1e-7)
    apart = apart._replace(warm=apart.warm * trials / few)
    yield row("logistic on the sphere", "`minimize`, load by load", apart, together, answers)

    alphas = np.arange(1, 101) * loads[-1] / (100 * n)
    for loss in ("logistic", "hinge"):
        simulated = timed("learning_ours:simulated_errors", loss, 0.1, n, alphas, trials)
        predicted = timed("learning_ours:predicted_errors", loss, 0.1, simulated.answer[0])
        _, means, errors = simulated.answer
        sigmas = np.max(np.abs(predicted.answer - means) / errors)
        answers = f"{'within' if sigmas <= 4.5 else f'{WRONG} by'} {sigmas:.1f} σ"
        yield row(f"`predict`, {loss}, 100 loads", "its simulation", simulated, predicted, answers)

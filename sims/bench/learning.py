"""Sweeps of penalised losses against scikit-learn."""

import numpy as np

from bench.checks import LOADS, N, Rows, agreement
from bench.races import row
from bench.timing import call, timed

_SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky", "liblinear")
_SAME_WEIGHTS = 1e-4


def learning(n: int = N, loads: np.ndarray = LOADS, trials: int = 100, few: int = 2) -> Rows:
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
            theirs = runs[fastest].scaled(trials / few)
            answers = agreement(ours.answer[:, :few], theirs.answer, _SAME_WEIGHTS)
            yield row(f"{loss}, λ = {penalty}", f"scikit-learn `{fastest}`", theirs, ours, answers)
            if loss == "logistic":
                theirs = timed("experts:logistic", penalty, sets, loads).scaled(trials / few)
                answers = agreement(ours.answer[:, :few], theirs.answer, _SAME_WEIGHTS)
                yield row(f"{loss}, λ = {penalty}", "Newton in NumPy", theirs, ours, answers)

"""A newcomer's first calls, in a fresh process. It uses only names that every release has."""

import sys

import numpy as np

import jaxcap
from jaxcap.estimators import RuleClassifier

for rule in ("hebb", "pseudo_inverse", "inverse_hebb", "feature_matrix", "max_stability"):
    jaxcap.sweep(rule, alphas=np.arange(1, 41) / 10, task="teacher")
rng = np.random.default_rng(0)
x = rng.normal(size=(200, 30))
y = x @ rng.normal(size=30) > 0
is_right = jaxcap.separability(x, y).verdict == "separable"
is_right &= RuleClassifier().fit(x, y).score(x, y) == 1
is_right &= abs(jaxcap.capacity_curve().alpha_c - 2) < 0.1
sys.exit(not is_right)

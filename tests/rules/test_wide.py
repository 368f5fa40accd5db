"""Far more inputs than patterns: a rule needs little memory, or is refused."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap import rules
from jaxcap.numerics import span
from tests.helpers import gaussian_set

pytestmark = pytest.mark.usefixtures("x64")

NEED_A_SQUARE = ["inverse_hebb", "stabilized_inverse_hebb"]  # for their padding
RULES = {
    "ridge": partial(rules.pseudo_inverse, ridge=30.0),
    "stabilize": partial(rules.stabilize, sharpness=0.1, rate=1.0),
    "gaussian_bump": partial(rules.gaussian_bump, max_steps=20, starts=4),
    **{
        name: getattr(rules, name)
        for name in (
            *("hebb", "pseudo_inverse", "feature_matrix", "hyper_ridge"),
            *("perceptron", "pocket", "minover", "adatron"),
        )
    },
}
DIFFERENTIABLE = ["ridge", "stabilize", "pseudo_inverse", "feature_matrix"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "ridge" else pytest.mark.slow) for n in RULES]
)
def test_64_by_20000_plans_under_a_third_of_a_gigabyte(name):
    def total(x):
        return RULES[name](x, np.arange(64) % 2, fit_bias=True).weights.sum()

    program = jax.jit(jax.value_and_grad(total) if name in DIFFERENTIABLE else total)
    plan = program.lower(jax.ShapeDtypeStruct((64, 20_000), float)).compile().memory_analysis()
    assert plan.temp_size_in_bytes < 2**30 / 3


@pytest.mark.parametrize("name", NEED_A_SQUARE)
@pytest.mark.slow
def test_rules_that_need_a_square_are_refused(name, monkeypatch):
    monkeypatch.setenv("JAXCAP_MEMORY_GB", "1")
    with pytest.raises(ValueError, match="JAXCAP_MEMORY_GB"):
        getattr(rules, name)(*gaussian_set(0, 64, 20_000))


@pytest.mark.parametrize("name", ["ridge", "stabilize", "gaussian_bump"])
@pytest.mark.slow
def test_the_wide_route_gives_the_same_fit_and_gradient(name, monkeypatch):
    x, y = gaussian_set(0, 8, 30)

    def outcome():
        def probe(x):
            fit = RULES[name](x, y, np.arange(8) != 2, fit_bias=True)
            return fit.weights @ np.cos(np.arange(30)) + fit.bias

        jax.clear_caches()
        return jax.jit(jax.value_and_grad(probe) if name in DIFFERENTIABLE else probe)(x)

    expected = outcome()
    monkeypatch.setattr(span, "_NARROW", 0)
    jax.tree.map(partial(assert_allclose, rtol=1e-6, atol=1e-8), outcome(), expected)

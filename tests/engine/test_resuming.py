"""Experiments other than sweeps resume too."""

from functools import partial

import numpy as np
import pytest

import jaxcap
from jaxcap.engine import devices

CALLS = {
    "exact": (partial(jaxcap.capacity_curve, n=20, alphas=[1, 2, 4]), "verdicts"),
    "by rule": (partial(jaxcap.capacity_curve, n=20, alphas=[0.1, 0.3], rule="hebb"), "verdicts"),
    "scaling": (partial(jaxcap.capacity_scaling, [10, 20], alphas=[1, 2, 4]), "alpha_c_interval"),
    "basins": (partial(jaxcap.networks.basins, "hebb", n=20, alphas=[0.2]), "overlap"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_checkpoint_is_extended_and_is_an_ordinary_result(name, monkeypatch):
    call, field = CALLS[name]
    whole, seen, run = call(trials=20), set(), devices.Runner.__call__
    call(trials=8, checkpoint="run.npz")
    monkeypatch.setattr(devices.Runner, "__call__", lambda *a: seen.update(a[1]) or run(*a))
    for resumed in (call(trials=20, checkpoint="run.npz"), jaxcap.load("run.npz")):
        np.testing.assert_equal(getattr(resumed, field), getattr(whole, field))
    assert seen == set(range(8, 20))
    with pytest.raises(ValueError, match="differs in seed"):
        call(trials=20, seed=1, checkpoint="run.npz")
    with pytest.raises(ValueError, match="this checkpoint is a sweep"):
        jaxcap.sweep("hebb", n=5, alphas=[1], checkpoint="run.npz")

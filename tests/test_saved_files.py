"""Files written by released versions. Add a folder for each new format, and never rewrite one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import files
from jaxcap._load import _KINDS
from jaxcap.rules._settings import rule_identity, rule_settings
from tests.helpers import DATA

RULES_OF_FORMAT_1 = """
    adatron feature_matrix gaussian_bump hebb hyper_ridge inverse_hebb max_stability min_errors
    minimize minover perceptron pocket pseudo_inverse stabilize stabilized_inverse_hebb
"""


def saved(name):
    return DATA / "format-1" / f"{name}.npz"


def test_every_kind_has_a_file_in_the_current_format():
    paths = (DATA / f"format-{files.FORMAT_VERSION}").rglob("*.npz")
    assert {type(jaxcap.load(path)) for path in paths} == set(_KINDS.values())


@pytest.mark.parametrize("path", sorted(DATA.rglob("*.npz")), ids=lambda path: path.stem)
def test_every_file_opens_whole(path):
    result = jaxcap.load(path)
    assert repr(result)
    if hasattr(result, "plot"):
        assert result.plot().figure.axes
    result.save("again")
    again = f"again/{path.name}" if isinstance(result, jaxcap.Reproduction) else "again"
    with np.load(path) as old, np.load(again) as new:
        for name in set(old) - {"jaxcap"}:
            assert_array_equal(new[name], old[name], strict=True)


def test_a_saved_sweep_reruns_and_resumes(tmp_path):
    old, copy = jaxcap.load(saved("sweep")), tmp_path / "checkpoint.npz"
    copy.write_bytes(saved("sweep").read_bytes())
    options = {"n": 8, "alphas": [0.5, 3], "task": "teacher", "seed": 5}
    rerun = jaxcap.sweep(["hebb", "max_stability"], trials=4, **options)
    resumed = jaxcap.sweep(["hebb", "max_stability"], trials=4, checkpoint=copy, **options)
    assert old.rules == ("hebb", "max_stability")
    assert_allclose(old["min_stability"], rerun["min_stability"][..., :3], atol=1e-9)
    assert_allclose(resumed["min_stability"], rerun["min_stability"], atol=1e-9)


def test_format_1_left_out_the_defaults_that_rules_still_have():
    for name in RULES_OF_FORMAT_1.split():
        old = {"name": name, "built_in": True, "options": {}}
        assert files.comparable(rule_identity(old)) == files.comparable(
            rule_identity(rule_settings(name))
        )


def test_a_saved_network_still_knows_parity():
    task = jaxcap.tasks.parity(3)
    assert_array_equal(jaxcap.load(saved("network")).predict(task.x), task.y)


def test_saved_summaries_keep_their_meaning():
    curve = jaxcap.load(saved("capacity_curve"))
    assert_array_equal(curve.fraction[[0, -1]], [1, 0])
    assert curve.alpha_c_interval[0] < curve.alpha_c < curve.alpha_c_interval[1]
    assert_array_equal(jaxcap.load(saved("capacity_scaling")).ns, [5, 10])
    assert jaxcap.load(saved("basins")).overlap.shape == (1, 2, 2, 3)
    assert {claim.verdict for claim in jaxcap.load(saved("figures/flake-2")).claims} == {"holds"}

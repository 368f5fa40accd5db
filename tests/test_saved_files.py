"""Files written by released versions. Add a folder for each new format, and never rewrite one."""

import json
import os
import shutil
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap._load import _KINDS
from jaxcap.engine import runner
from jaxcap.results import files
from jaxcap.rules._rule import DEFINITIONS
from tests.data.save_fixtures import CLOUDS, RESUMABLE
from tests.helpers import DATA


def saved(name):
    return DATA / "format-1" / f"{name}.npz"


def test_every_kind_has_a_file_in_the_current_format():
    paths = (DATA / f"format-{files.FORMAT_VERSION}").rglob("*.npz")
    assert {type(jaxcap.load(path)) for path in paths} == set(_KINDS.values())


@pytest.mark.parametrize("path", sorted(DATA.glob("format-*/**/*.npz")), ids=lambda path: path.stem)
def test_every_file_opens_whole(path):
    """Each of its arrays is in the result when that is saved again, and its plot has data."""
    result = jaxcap.load(path)
    if hasattr(result, "plot"):
        assert any(ax.has_data() for ax in np.ravel(result.plot())[0].figure.axes)
    result.save("again")
    again = f"again/{path.name}" if isinstance(result, jaxcap.Reproduction) else "again"
    assert repr(jaxcap.load(again)) == repr(result)
    with np.load(path) as old, np.load(again) as new:
        kept = {name.replace("/arrays", ""): new[name] for name in new}
        for name in set(old) - {"jaxcap"}:
            if name.endswith("per_trial/critical"):
                folder = name.removesuffix("per_trial/critical")
                found = np.stack([kept[f"{folder}last_stored"], kept[f"{folder}first_failed"]])
            elif name.startswith("samples/"):
                found = kept[name.removeprefix("samples/")].T
            elif name == "per_trial/is_stored":
                found = kept["verdicts"][np.argsort(kept["alphas"])] == 1
            elif name == "per_trial/status":
                found = kept["status"][np.argsort(kept["alphas"])]
            else:
                found = kept[name.replace("/arrays", "")]
            assert_array_equal(found, old[name], strict=True)


@pytest.fixture
def as_if_right(monkeypatch, own_programs):
    """The saved sweeps have a teacher of 8 inputs, whose errors have since been corrected."""
    monkeypatch.setattr(jaxcap.tasks.synthetic, "_FEW_INPUTS", 0)


def test_a_checkpoint_whose_numbers_were_wrong_is_not_extended():
    shutil.copy(DATA / "format-3" / "sweep.npz", "run.npz")
    with pytest.raises(ValueError, match="an upgrade of jaxcap has corrected"):
        RESUMABLE["sweep"](30, checkpoint="run.npz")


def test_names_of_any_length_load_whole():
    names = np.array(["", "left", "right", "ü"], np.dtypes.StringDType())
    jaxcap.manifolds.capacity(CLOUDS.reshape(20, 12), names.repeat(5), draws=2).save("new.npz")
    for path in ("new.npz", DATA / "pickled_names.npz"):
        assert jaxcap.load(path).groups.tolist() == names.tolist()


def test_loading_runs_no_pickle():
    class Intruder:
        def __reduce__(self):
            return open, ("intruded", "w")

    with np.load(DATA / "format-3" / "manifold_capacity.npz") as archive:
        np.savez("bad.npz", **dict(archive) | {"groups": np.array([Intruder()])})
    with pytest.raises(ValueError, match="damaged"):
        jaxcap.load("bad.npz")
    assert os.listdir() == ["bad.npz"]


@pytest.mark.parametrize("version", range(2, files.FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", RESUMABLE)
@pytest.mark.slow
def test_a_file_resumes_and_gives_an_unbroken_run(name, version, monkeypatch, request):
    if name in ("sweep", "grid") and version < 4:
        request.getfixturevalue("as_if_right")
    if name == "grid" and jax.__version__ != "0.10.2":
        pytest.skip("a measure of one's own is known by its trace, which depends on JAX")
    shutil.copy(DATA / f"format-{version}" / f"{name}.npz", "run.npz")
    before, seen, run = jaxcap.load("run.npz").trials, set(), runner.Runner.__call__
    whole = RESUMABLE[name](before + 2)
    monkeypatch.setattr(runner.Runner, "__call__", lambda *a: seen.update(a[1]) or run(*a))
    resumed = RESUMABLE[name](before + 2, checkpoint="run.npz")
    assert seen == {before, before + 1}
    for measure, values in whole.arrays.items():
        assert_allclose(resumed[measure], values, atol=1e-9)


@pytest.mark.parametrize("name", ["capacity_curve", "capacity_scaling", "basins"])
def test_format_1_kept_too_little_to_resume_all_but_sweeps(name):
    shutil.copy(saved(name), "run.npz")
    with pytest.raises(ValueError, match="format 1, which kept too little"):
        RESUMABLE[name](30, checkpoint="run.npz")


@pytest.mark.slow
def test_a_saved_sweep_reruns_and_resumes(tmp_path, as_if_right):
    old, copy = jaxcap.load(saved("sweep")), tmp_path / "checkpoint.npz"
    copy.write_bytes(saved("sweep").read_bytes())
    options = {"n": 8, "alphas": [0.5, 3], "task": "teacher", "seed": 5}
    rerun = jaxcap.sweep(["hebb", "max_stability"], trials=4, **options)
    resumed = jaxcap.sweep(["hebb", "max_stability"], trials=4, checkpoint=copy, **options)
    assert old.rules == ("hebb", "max_stability")
    assert_allclose(old["min_stability"], rerun["min_stability"][..., :3], atol=1e-9)
    assert_allclose(resumed["min_stability"], rerun["min_stability"], atol=1e-9)


def test_format_1_keeps_its_own_defaults_when_todays_change(monkeypatch, as_if_right):
    with np.load(saved("sweep")) as archive:
        entries = dict(archive)
    header = json.loads(str(entries["jaxcap"]))
    header["content"]["settings"]["rules"][1]["name"] = "pocket"
    np.savez("run.npz", **entries | {"jaxcap": json.dumps(header)})
    monkeypatch.setitem(DEFINITIONS[jaxcap.rules.pocket].learn.__kwdefaults__, "max_steps", 7)

    def resume(pocket):
        options = {"n": 8, "alphas": [0.5, 3], "task": "teacher", "seed": 5, "trials": 3}
        return jaxcap.sweep(
            {"hebb": "hebb", "max_stability": pocket}, checkpoint="run.npz", **options
        )

    with pytest.raises(ValueError, match="max_steps was 5000 and is now 7"):
        resume("pocket")
    resumed = resume(partial(jaxcap.rules.pocket, max_steps=5000))
    assert_array_equal(resumed["min_stability"], entries["min_stability"])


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

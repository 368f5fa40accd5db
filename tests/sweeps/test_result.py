import io
import json
import os
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import sem

import jaxcap

ODD_LABEL = r"_cost in $ and \bad{$"


@pytest.fixture(scope="module")
def result():
    start = partial(jaxcap.rules.perceptron, initial=np.arange(12.0))
    own = {"file": lambda fit, *_: fit.bias, "jaxcap": lambda fit, *_: fit.weights[0]}
    rules = {"hebb": "hebb", ODD_LABEL: start}
    return jaxcap.sweep(rules, n=12, alphas=[0.5, 1], trials=9, task="teacher", measures=own)


@pytest.mark.slow
def test_mean_sem_and_xarray(result):
    values = result["min_stability"]
    assert_allclose(result.mean("min_stability"), values.mean(-1))
    assert_allclose(result.sem("min_stability"), sem(values, axis=-1))
    assert_array_equal(result.to_xarray().min_stability.sel(rule="hebb", alpha=1), values[0, 1])
    with pytest.raises(ValueError, match="unknown measure 'error'; choose from training_error"):
        result["error"]


def test_plot_shows_the_means_and_keeps_labels_as_text(result):
    ax = result.plot("generalization_error")
    ax.figure.savefig(io.BytesIO())
    assert_allclose(ax.containers[1][0].get_ydata(), result.mean("generalization_error")[1])
    assert len(ax.get_legend().get_texts()) == 2


def test_a_saved_sweep_comes_back_whole(result):
    result.save("run.npz")
    loaded = jaxcap.load("run.npz")
    assert (loaded.rules, loaded.n) == (result.rules, result.n)
    assert_array_equal(loaded.alphas, result.alphas)
    np.testing.assert_equal(loaded.arrays, result.arrays)
    np.testing.assert_equal(loaded.settings, result.settings)
    assert_array_equal(np.load("run.npz")["stored"], result["stored"])


def test_a_failed_save_keeps_the_old_file(result, monkeypatch):
    Path("run.npz").write_bytes(b"old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot write run\.npz: No space left"):
        result.save("run.npz")
    assert [(file.name, file.read_bytes()) for file in Path().iterdir()] == [("run.npz", b"old")]


def test_damaged_files_get_one_message(result):
    result.save("run.npz")
    whole = Path("run.npz").read_bytes()
    for content in (b"", b"text", whole[:-30], whole[:100] + bytes(50) + whole[150:]):
        Path("bad.npz").write_bytes(content)
        with pytest.raises(ValueError, match=r"cannot load bad\.npz: it is truncated, damaged"):
            jaxcap.load("bad.npz")


def test_any_flipped_byte_gives_the_same_arrays_or_one_error(result):
    result.save("run.npz")
    whole, refused = Path("run.npz").read_bytes(), 0
    for place in np.random.default_rng(0).integers(len(whole), size=300):
        Path("bad.npz").write_bytes(
            whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :]
        )
        try:
            np.testing.assert_equal(jaxcap.load("bad.npz").arrays, result.arrays)
        except ValueError as error:
            refused += 1
            assert str(error).startswith("cannot load bad.npz: ")  # noqa: PT017
    assert refused > 100


def test_absurd_sizes_are_refused(result, monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    )
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("jaxcap.npy", header.getvalue())
    with pytest.raises(ValueError, match="truncated, damaged"):
        jaxcap.load("huge.npz")
    np.savez_compressed("packed.npz", jaxcap=np.zeros(10**6))
    monkeypatch.setenv("JAXCAP_MEMORY_GB", "0.001")
    with pytest.raises(ValueError, match=r"cannot load packed\.npz: unpacked, it needs"):
        jaxcap.load("packed.npz")


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_saving_keeps_the_mode_and_writes_through_a_link(result):
    Path("real.npz").touch(0o600)
    Path("link.npz").symlink_to("real.npz")
    result.save("link.npz")
    assert Path("link.npz").is_symlink()
    assert Path("real.npz").stat().st_mode & 0o777 == 0o600
    assert jaxcap.load("real.npz").rules == result.rules


def test_foreign_and_future_files_are_refused():
    np.savez("other.npz", a=np.ones(3))
    with pytest.raises(ValueError, match="jaxcap did not write it"):
        jaxcap.load("other.npz")
    np.savez("future.npz", jaxcap=json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        jaxcap.load("future.npz")

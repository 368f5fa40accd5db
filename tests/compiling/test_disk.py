"""A program on disk never gives a wrong answer or a crash. At worst it costs a compilation."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap.compiling import disk
from jaxcap.compiling.programs import forget_programs
from tests.helpers import compilations, gaussian_set

X, Y = gaussian_set(0, 6, 3)
X = X.astype(np.float32)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs modes and owners")


@pytest.fixture(autouse=True)
def _own_folder(own_programs, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXCAP_CACHE_DIR", str(tmp_path / "kept"))


def entries():
    return sorted(Path("kept").glob("*/*"))


def compiles(rows=6):
    """Whether Hebb's rule has to compile, as in a new process. Its answer must be right."""
    forget_programs()
    with compilations() as compiled:
        weights = np.asarray(jaxcap.rules.hebb(X[:rows], Y[:rows]).weights)
    assert_allclose(weights, Y[:rows] @ X[:rows], atol=1e-6)
    return bool(compiled)


def test_a_built_in_call_is_found_without_being_traced(monkeypatch):
    settings = dict(jax.config.values)
    assert compiles()
    monkeypatch.setattr(jaxcap.rules._rule, "clean", pytest.fail)
    assert not compiles()
    assert jax.config.values == settings


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another program", "a folder"])
def test_a_damaged_entry_costs_a_compilation(damage):
    compiles()
    (entry,) = entries()
    whole = entry.read_bytes()
    if damage == "another program":
        compiles(rows=5)
        shutil.copy(next(other for other in entries() if other != entry), entry)
    elif damage == "a folder":
        entry.unlink()
        entry.mkdir()
    else:
        flipped = whole[:-999] + bytes([whole[-999] ^ 1]) + whole[-998:]
        entry.write_bytes({"empty": b"", "cut": whole[:-1], "flipped": flipped}[damage])
    assert compiles()
    assert compiles() == (damage == "a folder")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_a_compilation(code, monkeypatch):
    def refuse(path, content):
        if code == errno.ENOSPC:
            path.touch()
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert compiles()
    assert compiles()
    assert entries() == []


@pytest.mark.parametrize("folder", ["", "a file/below"])
def test_no_folder_keeps_nothing(folder, monkeypatch):
    Path("a file").touch()
    monkeypatch.setenv("JAXCAP_CACHE_DIR", folder)
    assert compiles()
    assert compiles()
    assert os.listdir() == ["a file"]


@posix_only
def test_the_folder_is_private_and_is_not_trusted_otherwise(monkeypatch):
    compiles()
    folder = entries()[0].parent
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o770)
    assert compiles()
    folder.chmod(0o700)
    assert not compiles()
    other = os.getuid() + 1
    folder.rename(folder.with_name(f"compiled-{other}"))  # as if somebody had put it there
    monkeypatch.setattr(os, "getuid", lambda: other)
    assert compiles()


def test_the_least_used_entries_go_when_the_folder_is_full(monkeypatch):
    compiles(6), compiles(5)
    notes = entries()[0].with_name("notes.txt")
    monkeypatch.setattr(disk, "MOST_BYTES", 1.2 * sum(each.stat().st_size for each in entries()))
    for entry in entries():
        os.utime(entry, (0, 0))
    notes.touch()
    assert [compiles(6), compiles(4)] == [False, True]
    assert [compiles(6), compiles(4), compiles(5)] == [False, False, True]
    assert notes.exists()


@pytest.mark.parametrize("change", ["JAX", "processor", "platform", "flags", "setting"])
def test_a_change_of_surroundings_compiles(change, monkeypatch, imitate):
    compiles()
    monkeypatch.setattr(disk, "_installation", disk._installation.__wrapped__)
    assert not compiles()
    if change == "JAX":
        monkeypatch.setattr(jax, "__version__", "99.0")
    elif change == "processor":
        monkeypatch.setattr(np, "show_config", lambda _: {"SIMD Extensions": "AVX9"})
    elif change == "platform":
        imitate("gpu")
    elif change == "flags":
        monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    with jax.threefry_partitionable(change != "setting"):
        assert compiles()


def own_sweep(bias):
    forget_programs()
    with compilations() as compiled:
        result = jaxcap.sweep(
            "hebb", n=3, alphas=[1], trials=1, measures={"own": lambda *_: bias()}
        )
    return result["own"].item(), bool(compiled)


def test_a_users_function_is_found_only_while_it_computes_the_same():
    assert own_sweep(lambda: 1.0) == (1, True)
    assert own_sweep(lambda: 1.0) == (1, False)
    assert own_sweep(lambda: 2.0) == (2, True)


@pytest.mark.parametrize("reader", ["directly", "in a jitted helper", "in a loop"])
def test_no_data_reaches_the_disk(reader):
    secret = np.random.default_rng(1).normal(size=16)

    def read(place):
        return jnp.asarray(secret)[place]

    def measure(fit, *_):
        if reader == "in a loop":
            return jax.lax.fori_loop(0, fit.steps + 1, lambda place, _: read(place), 0.0)
        return (read if reader == "directly" else jax.jit(read))(fit.steps)

    task = jaxcap.tasks.from_data(secret.reshape(8, 2), np.arange(8) % 2)
    result = jaxcap.sweep("hebb", alphas=[1], trials=1, task=task, measures={"own": measure})
    assert result["own"].item() == secret[0]
    assert entries() or reader != "directly"
    assert not any(secret[3].tobytes() in entry.read_bytes() for entry in entries())


SCRIPT = """
import jax, numpy as np, jaxcap
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **about: "backend_compile" in event and compiled.append(event)
)
exec(%r)
x = np.array([[1, 0], [1, 1]], "f4")
print(np.asarray(jaxcap.rules.pseudo_inverse(x, [1, 0]).weights).round(3).tolist(), len(compiled))
"""


def start(first="", **environment):
    command = [sys.executable, "-c", SCRIPT % first]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    )


def said(process):
    return process.communicate()[0].strip()


@pytest.mark.slow
def test_processes_at_once_and_a_later_one_that_needs_lapack():
    assert all(said(each).startswith("[1.0, -2.0]") for each in [start(), start(), start()])
    assert len(entries()) == 1
    assert said(start()) == "[1.0, -2.0] 0"


@pytest.mark.slow
def test_an_edited_source_is_never_served_an_old_program_nor_serves_one():
    shutil.copytree(Path(jaxcap.__file__).parent, "jaxcap", ignore=shutil.ignore_patterns("*.pyc"))
    path = Path("jaxcap/rules/least_squares.py")
    edited = path.read_text("utf-8").replace("weights = weights[:n]", "weights = 2 * weights[:n]")
    assert said(start()) == "[1.0, -2.0] 1"
    # This process has imported the old code, and compiles it after the edit.
    assert (
        said(start(f"open({str(path)!r}, 'w', encoding='utf-8').write({edited!r})"))
        == "[1.0, -2.0] 1"
    )
    assert said(start()) == "[2.0, -4.0] 1"
    assert said(start()) == "[2.0, -4.0] 0"


@pytest.mark.slow
def test_it_works_beside_jaxs_own_cache():
    cached = {"JAX_COMPILATION_CACHE_DIR": "jax", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for attempt in range(3):
        assert said(start(**cached)).startswith("[1.0, -2.0]")
        if attempt == 0:
            shutil.rmtree("kept")  # so that what JAX loads from its cache is kept again


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is found another way")
def test_the_command_and_the_library_share_the_users_cache_folder(monkeypatch):
    monkeypatch.delenv("JAXCAP_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    command = "-m jaxcap sweep inverse_hebb --n 50 --alphas 2 --out a.npz"
    subprocess.run([sys.executable, *command.split()], check=True, capture_output=True)
    kept = sorted(Path("cache/jaxcap").rglob("*.program"))
    script = "import jaxcap; jaxcap.sweep('inverse_hebb', n=50, alphas=[2]).save('b.npz')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert sorted(Path("cache").rglob("*.program")) == kept != []
    assert_array_equal(jaxcap.load("a.npz")["min_stability"], jaxcap.load("b.npz")["min_stability"])


@pytest.mark.slow
def test_explicit_weights_are_simulated_from_disk():
    def errors():
        forget_programs()
        model = jaxcap.online.perceptron("hebb")
        return jaxcap.online.simulate(model, n=20, alphas=[1, 2], trials=2, inputs="binary")[
            "error"
        ]

    first = errors()
    with compilations() as compiled:
        assert_array_equal(errors(), first)
    assert "jit(_advance)" not in compiled
    assert len(entries()) == 2


class _Forgetful:
    def __reduce__(self):
        return str, ("something else",)


def _with_forgetful(x):
    return x, jaxcap.Fit(x, unit=_Forgetful())


def test_a_program_whose_results_would_come_back_changed_is_not_kept():
    compiles()
    (entry,) = entries()
    program = jax.jit(_with_forgetful).lower(X).compile()
    disk.keep(entry.with_stem("other"), program, 0)
    assert entries() == [entry]


def test_a_home_folder_that_does_not_exist_turns_the_store_off(monkeypatch):
    monkeypatch.setenv("JAXCAP_CACHE_DIR", "~nobody_here/x")
    assert compiles()
    assert not os.listdir()


@pytest.mark.slow
@pytest.mark.parametrize("held_in", [float, jnp.array])
def test_a_custom_derivative_that_a_program_takes_is_never_stale(held_in):
    def with_slope(slope):
        function, factor = jax.custom_jvp(lambda z: z), held_in(slope)
        function.defjvp(lambda z, dz: (z[0], jnp.asarray(factor, z[0].dtype) * (z[0] - 1) * dz[0]))
        return function

    def first_step(slope):
        model = jaxcap.online.committee(1, 1, with_slope(slope))
        found = jaxcap.online.simulate(model, n=20, alphas=[0, 0.05], trials=2)["R"]
        return (found[1] - found[0]) / slope

    for _ in range(2):  # from memory, and then from disk
        assert_allclose(first_step(0.125), first_step(1.0))
        for slope in (0.125, 1.0):  # as a potential it acts as the square loss
            fit = jaxcap.rules.minimize(X, Y, potential=with_slope(slope), penalty=1.0)
            expected = np.linalg.solve(X.T @ X + 3 / slope * np.eye(3), Y @ X)
            assert_allclose(fit.weights, expected, 1e-4)
        forget_programs()


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.5, lambda alpha: jnp.where(alpha < 1, 1, 0.5)])
def test_the_equations_of_online_learning_are_kept(rate):
    found = []
    for _ in range(2):
        forget_programs()
        with compilations() as compiled:
            found.append(jaxcap.online.predict(jaxcap.online.perceptron(), [2], rate).error)
    assert "solve" not in str(compiled)
    assert entries()
    assert_array_equal(*found)

from pathlib import Path

import numpy as np
import pytest

import jaxcap
from jaxcap.cli import main
from jaxcap.figures import coombes
from jaxcap.figures.figure import Claim
from jaxcap.figures.reproduction import FIGURES
from tests.helpers import SIGMAS, compilations, reference


@pytest.fixture(scope="module")
def figures():
    return jaxcap.reproduce_all()


@pytest.mark.parametrize(
    "row", reference("simulation_n100"), ids=lambda row: "{rule}-{task}-{alpha}".format(**row)
)
def test_means_agree_with_an_independent_simulation(figures, row):
    stabilized = row["rule"] == "stabilized"
    name = (
        "coombes-1" if stabilized else {"random": "coombes-2", "teacher": "coombes-3"}[row["task"]]
    )
    arrays = figures[name].arrays
    rule = 0 if stabilized else list(arrays["rules"]).index(row["rule"])
    load = list(arrays["alphas"]).index(row["alpha"])
    for measure in set(row) & set(arrays) - {"n"}:
        samples, expected = arrays[measure][rule, load], row[measure]
        spread = max(expected["sd"], samples.std())
        error = spread * np.sqrt(1 / row["trials"] + 1 / len(samples))
        assert abs(samples.mean() - expected["mean"]) <= SIGMAS * error, measure


@pytest.mark.filterwarnings("ignore:some fits did not end OK")
@pytest.mark.parametrize("name", ["coombes-1", "coombes-4"])
@pytest.mark.slow
def test_float32_gives_the_same_figure(figures, name):
    wide, narrow = figures[name].arrays, jaxcap.reproduce(name, dtype="float32").arrays
    assert narrow["min_stability"].dtype == np.float32
    for measure in {"training_error", "min_stability", "generalization_error"} & set(wide):
        # The patterns are the same, so two standard errors are generous, at α = 1 too.
        gap = np.abs(narrow[measure].mean(-1) - wide[measure].mean(-1))
        error = np.hypot(wide[measure].std(-1, ddof=1), narrow[measure].std(-1, ddof=1)) / 10
        # Eq. 6 as printed, the third rule of figure 1, diverges and has no measures.
        assert np.all((gap <= 2 * error)[: 2 if name == "coombes-1" else None]), measure


def test_another_seed_does_not_compile():
    first = jaxcap.reproduce("coombes-1", trials=2)
    with compilations() as compiled:
        other = jaxcap.reproduce("coombes-1", trials=2, seed=1)
    assert compiled == []
    assert not np.array_equal(other.arrays["min_stability"], first.arrays["min_stability"])


@pytest.mark.usefixtures("figures")  # has compiled the program
def test_a_figure_is_not_traced_again(monkeypatch):
    monkeypatch.setattr(coombes._EitherTask, "_draw", pytest.fail)
    assert jaxcap.reproduce("coombes-2", seed=3).arrays["training_error"].shape == (2, 40, 100)


def test_only_the_papers_known_errors_fail(figures):
    other = [
        (f.name, c.statement) for f in figures.values() for c in f.claims if c.verdict != "holds"
    ]
    assert other[0] == ("coombes-1", "Eq. 6 has its fixed point with the printed ε = 2 and λ = 0.1")
    assert other[1] == ("coombes-2", "The Inverse-Hebb matrix is also a projector")
    assert [name for name, _ in other[2:]] == ["flake-measured"] * 4
    assert {claim.verdict for claim in figures["flake-measured"].claims} == {"fails"}


def test_flakes_claims_would_hold_of_a_unit_that_obeyed_eq_7(figures):
    arrays = dict(figures["flake-measured"].arrays)
    counts = jaxcap.theory.flake_count(arrays["counted_p"], arrays["counted_d"][:, None])
    arrays["counts"] = np.repeat(counts[..., None].astype(int), 4, axis=-1)
    arrays["half_load_and_interval"] = np.array([[2.09, 2.0, 2.2]])
    arrays["witness_count"] = jaxcap.theory.flake_count(5, 2)
    assert {claim.verdict for claim in FIGURES["flake-measured"].check(arrays)} == {"holds"}


def test_measured_half_loads(figures):
    half, low, high = figures["flake-measured"].arrays["half_load_and_interval"][[0, 1, 3, 4]].T
    # Eq. 7 is exact at d = 1. The others were measured independently, to ±0.05.
    error = np.hypot((high - low) / 4, 0.025)
    assert np.all(np.abs(half - [2.5, 2.75, 3.08, 3.27]) < SIGMAS * error)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coombes-1", "coombes-2", "coombes-3", "coombes-4"])
def test_a_wrong_rule_fails_the_claims(name, monkeypatch):
    for by_label in (coombes.CLOSED_FORMS, coombes.STABLE_RULES):
        for label in by_label:
            monkeypatch.setitem(by_label, label, "hebb")
    for check in ("check_stabilisation", "check_matrices"):  # these use no rule
        monkeypatch.setattr(coombes.remarks, check, lambda _: [])
    verdicts = [claim.verdict for claim in jaxcap.reproduce(name).claims]
    assert verdicts.count("fails") >= len(verdicts) / 2


def test_verdicts_follow_the_error():
    verdicts = [Claim("", "", value, 0.1, high=1).verdict for value in (0.9, 1.2, 1.4, np.nan)]
    assert verdicts == ["holds", "unclear", "fails", "unclear"]


@pytest.mark.slow
def test_every_figure_saves_loads_and_has_labelled_axes(figures):
    for name, figure in figures.items():
        figure.save("out")
        loaded = jaxcap.load(f"out/{name}.npz")
        np.testing.assert_equal(loaded.arrays, figure.arrays)
        assert (loaded.claims, loaded.settings) == (figure.claims, figure.settings)
        assert Path(f"out/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert all(ax.get_xlabel() and ax.get_ylabel() for ax in loaded.plot().axes if ax.axison)


def test_the_command_writes_pictures_arrays_and_a_report(capsys):
    arguments = "reproduce flake-1 coombes-3 --out out --seed 3 --trials 5 --format svg"
    assert main(arguments.split()) == 0
    written = {file.name for file in Path("out").iterdir()}
    assert written == {"flake-1.svg", "flake-1.npz", "coombes-3.svg", "coombes-3.npz", "report.md"}
    figure, printed = jaxcap.load("out/coombes-3.npz"), capsys.readouterr().out
    assert figure.settings == {"seed": 3, "trials": 5, "n": 100, "dtype": "float64"}
    report = Path("out/report.md").read_text(encoding="utf-8")
    assert "![coombes-3](coombes-3.svg)" in report
    assert all(claim.measured in text for claim in figure.claims for text in (report, printed))


def test_the_command_lists_the_figures(capsys):
    assert main(["list"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(FIGURES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("flake-1 coombes-9", "unknown figure 'coombes-9'; choose from flake-1"),
        ("--out taken/figures", "cannot write to the folder taken/figures"),
        ("--trials 0", "trials must be a whole number"),
        ("--n 1", "n must be a whole number from 5"),
        ("--seed -1", "seed must be a whole number"),
    ],
)
def test_the_command_refuses_bad_input_before_any_work(arguments, message, capsys, monkeypatch):
    for name, figure in FIGURES.items():
        monkeypatch.setitem(FIGURES, name, figure._replace(compute=pytest.fail))
    Path("taken").touch()
    assert main(["reproduce", *arguments.split()]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert not Path("figures").exists()


@pytest.mark.slow
def test_the_remarks_iterate_the_same_equation_as_the_rule():
    z = coombes.remarks._sets(np.random.default_rng(0), 41)[0, :32]
    gamma = coombes.remarks._stabilised(np.random.default_rng(0), 0.8)[1][0]
    fit = jaxcap.rules.stabilize(z[:, 1:], z[:, 0], initial=z[:, 0] @ z[:, 1:])
    np.testing.assert_allclose(gamma, jaxcap.stabilities(fit, z[:, 1:], z[:, 0]), atol=0.02)

"""Exact answers for ±1 weights, against brute force and the exact mean count."""

import itertools
import math
from fractions import Fraction

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxcap import capacity_curve, count_solutions, separability, tasks
from jaxcap.capacity import binary, binary_search
from jaxcap.capacity.binary_search import level_for
from jaxcap.capacity.proofs import NO, UNDECIDED, YES
from tests.helpers import assert_mean, gaussian_set

N = 9


def brute_force(rows, passes=lambda fields: fields > 0):
    """The count after each row. With rows of `Fraction`s it is exact."""
    corners = np.array(list(itertools.product([-1, 1], repeat=rows.shape[1])))
    return np.cumprod(passes(corners @ rows.T), axis=1).sum(axis=0)


def exact(rows):
    return np.vectorize(Fraction, [object])(rows)


def nested_counts(rows, **options):
    return count_solutions(rows, np.ones(len(rows)), nested=True, **options)


AWKWARD = {
    "integers": lambda rng, shape: rng.integers(-2, 3, shape).astype(float),
    "decimals": lambda rng, shape: rng.choice([-0.3, -0.1, 0.1, 0.2, 0.3, 0.7], shape),
    "mixed scales": lambda rng, shape: rng.choice([-1e20, 1e20, 1, -1, 1e-20], shape),
    "extremes": lambda rng, shape: rng.choice([-1.7e308, 1.7e308, 5e-324, -5e-324], shape),
}


@pytest.mark.parametrize("n", [1, 2, N, 14])
def test_counts_equal_brute_force_at_every_load(n):
    for seed, teacher in enumerate([False, False, True]):
        x, y = gaussian_set(seed, 40, n, teacher)
        expected = brute_force(y[:, None] * x)
        assert_array_equal(count_solutions(x, y, nested=True), expected)
        assert count_solutions(x[:5], pd.Series(y[:5] > 0)) == expected[4]


@pytest.mark.parametrize("kind", AWKWARD)
def test_rounding_does_not_decide_and_a_zero_field_is_an_error(kind):
    rng = np.random.default_rng(0)
    for _ in range(4):
        rows = AWKWARD[kind](rng, (4, N))
        assert_array_equal(nested_counts(rows), brute_force(exact(rows)))


@pytest.mark.parametrize("field", [-3, -1, 1, 3])
def test_a_field_that_equals_kappa_reaches_it(field):
    rows = np.random.default_rng(1).choice([-1, 1], (20, 7))
    expected = brute_force(rows, lambda fields: fields >= field)
    assert_array_equal(nested_counts(rows, kappa=field / np.sqrt(7)), expected)


def test_a_kappa_beyond_every_field():
    rows = gaussian_set(0, 3, N)[0]
    assert nested_counts(rows, kappa=1e308).tolist() == [0] * 3
    assert nested_counts(rows, kappa=-1e308).tolist() == [2**N] * 3


def test_the_mean_count_is_two_to_the_n_minus_p():
    counts = np.array(
        [count_solutions(*gaussian_set(seed, 8, 14), nested=True) for seed in range(200)]
    )
    assert np.all(counts[:, 0] == 2**13)
    for p in range(2, 9):
        assert_mean(counts[:, p - 1], 2.0 ** (14 - p))


@pytest.mark.parametrize("n", [23, pytest.param(31, marks=pytest.mark.slow)])
def test_independent_groups_of_columns_multiply_their_counts(n):
    """The groups interleave, so every row spans both halves and all blocks of the search."""
    rng, expected, rows = np.random.default_rng(2), 1, []
    for columns in np.array_split(rng.permutation(n), 3):
        part = rng.normal(size=(7, len(columns)))
        part *= np.sign(part @ rng.choice([-1, 1], len(columns)))[:, None]
        expected *= brute_force(part)[-1]
        rows.append(part @ np.eye(n)[columns])
    rows = np.concatenate(rows)
    counts = nested_counts(rows)
    assert (counts[0], counts[-1]) == (2 ** (n - 1), expected)
    assert np.all(rows @ binary.decide(rows, np.ones(len(rows)), None).weights > 0)


def test_verdicts_come_with_a_witness_and_its_margin():
    verdicts = []
    for seed in range(20):
        x, y = gaussian_set(seed, 8, N)
        answer = binary.decide(x, y, None)
        verdicts.append(answer.verdict)
        assert answer.verdict == (YES if brute_force(y[:, None] * x)[-1] else NO)
        assert answer.method == "exhaustive"
        if answer.verdict == YES:
            assert set(answer.weights) <= {-1, 1}
            assert answer.margin == pytest.approx(np.min(y * (x @ answer.weights)) / math.sqrt(N))
    assert set(verdicts) == {YES, NO}


@pytest.mark.parametrize("level", [0.0, 1.0, -1.0])
@pytest.mark.parametrize("kind", ["gaussian", "integers", "decimals"])
def test_milp_agrees_with_the_exhaustive_search(kind, level):
    draw = AWKWARD.get(kind, lambda rng, shape: rng.normal(size=shape))
    for seed in range(3):
        rows = draw(np.random.default_rng(seed), (24, N))
        expected = binary.critical_sizes(rows, level / math.sqrt(N), None)
        assert (
            binary_search.critical_sizes(rows, level_for(level / math.sqrt(N), N), None) == expected
        )


def test_milp_does_not_pass_a_zero_field_off_as_stored():
    row = np.array([1, np.pi, -1, -np.pi, 0])
    assert binary_search.solve(np.array([row, -row]), 0.0, None) == (NO, None)


def test_milp_decides_41_inputs():
    rng = np.random.default_rng(0)
    x, y = rng.choice([-1.0, 1.0], (80, 41)), rng.choice([-1.0, 1.0], 80)
    easy, hard = binary.decide(x[:20], y[:20], None), binary.decide(x, y, None)
    assert np.all(y[:20] * (x[:20] @ easy.weights) > 0)
    assert (hard.verdict, hard.method) == (NO, "milp")


def test_a_spent_budget_is_undecided():
    x, y = gaussian_set(0, 48, 41)  # beyond capacity, but real weights would store it
    assert binary.decide(x, y, 1).verdict == UNDECIDED


def test_bisection_goes_on_around_undecided_sizes(monkeypatch):
    rows = np.where(np.arange(30) < 9, 1.0, -1.0)[:, None]

    def solve(rows, level, max_nodes):
        return (YES, np.ones(1)) if len(rows) < 8 else (UNDECIDED if len(rows) < 19 else NO, None)

    monkeypatch.setattr(binary_search, "solve", solve)
    assert binary_search.critical_sizes(rows, 0.0, None) == (9, 19)


@pytest.mark.parametrize(
    ("inputs", "kappa"), [("binary", 0), ("gaussian", 0.3), ("gaussian", -0.2)]
)
@pytest.mark.slow
def test_the_curve_equals_brute_force_on_the_patterns_of_a_sweep(inputs, kappa):
    task, loads = tasks.random(inputs=inputs), np.arange(1, 17)
    curve = capacity_curve(
        n=N, alphas=loads / N, trials=6, seed=3, task=task, kappa=kappa, weights="binary"
    )
    assert curve.exact
    for trial, verdicts in enumerate(curve.verdicts.T):
        key = jax.random.split(jax.random.fold_in(jax.random.key(3), trial))[0]
        x, y, _ = map(np.asarray, task.sample(key, N, 16))
        counts = brute_force(y[:, None] * x.astype(float), lambda h: h > kappa * math.sqrt(N))
        assert_array_equal(verdicts, counts > 0)


def test_the_plot_marks_the_capacity_unless_asked_not_to():
    curve = capacity_curve(n=N, alphas=np.arange(1, 17) / N, trials=6, weights="binary")
    labels = [curve.plot(theory=theory).get_legend_handles_labels()[1] for theory in (True, False)]
    assert ["0.833" in " ".join(each) for each in labels] == [True, False]


@pytest.mark.slow
def test_the_solver_stays_below_the_exact_curve_and_close_to_it():
    proved, found = (
        capacity_curve(
            n=14, alphas=[0.3, 0.5, 0.7, 0.9], trials=20, weights="binary", kappa=0.2, exact=exact
        )
        for exact in (True, False)
    )
    assert not found.exact
    assert np.all(found.verdicts <= proved.verdicts)
    assert found.verdicts.sum() >= 0.95 * proved.verdicts.sum()


@pytest.mark.slow
def test_a_curve_at_41_inputs_says_that_it_rests_on_milp():
    curve = capacity_curve(n=41, alphas=[0.4, 1.5], trials=2, task="random", weights="binary")
    assert curve.verdicts.tolist() == [[YES, YES], [NO, NO]]
    assert "milp" in repr(curve)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: count_solutions(np.ones((2, 32)), [0, 1]), "limited to 31 inputs"),
        (lambda: count_solutions(np.ones((5000, 31)), np.ones(5000)), "at most 4,096 rows"),
        (lambda: count_solutions([[1, np.nan]], [1]), "NaN or infinity in row 0"),
        (lambda: count_solutions(np.eye(3), [0, 1, 2]), "two labels"),
        (lambda: count_solutions(np.eye(3), [0, 1]), "y must have shape"),
        (lambda: count_solutions(np.eye(2), [0, 1], kappa=np.inf), "kappa"),
        (
            lambda: separability(np.ones((2, 46)), [0, 1], weights="binary"),
            "45 inputs.*exact=False",
        ),
        (lambda: capacity_curve(n=47, weights="binary"), "45 inputs.*exact=False"),
        (lambda: capacity_curve(n=9, weights="binary", signs=1), "signs"),
        (lambda: capacity_curve(n=9, weights="binary", unit="hyper_ridge"), "hyper_ridge"),
        (lambda: separability([[1]], [1], weights="ternary"), "unknown weights"),
        (lambda: separability([[1]], [1], weights="binary", fit_bias=True), "fit_bias"),
        (lambda: separability([[1]], [1], weights="binary", signs=1), "signs"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()

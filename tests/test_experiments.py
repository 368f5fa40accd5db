"""One contract for every experiment. A new one joins the table, and then has to keep it."""

import inspect
import io
import pickle
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.axes import Axes
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import decoding, manifolds, networks, online, rules, tasks, theory
from jaxcap._load import _KINDS
from jaxcap.capacity.curve import Request
from jaxcap.engine import runner
from jaxcap.rules._rule import DEFINITIONS
from tests.helpers import slow_unless

RNG = np.random.default_rng(0)
CLOUDS = RNG.normal(size=(6, 1, 30)) + 0.6 * RNG.normal(size=(6, 8, 30))
ROWS, GROUPS = CLOUDS.reshape(48, 30), np.arange(48) // 8
CURVE = partial(jaxcap.capacity_curve, alphas=[4, 1, 2])
BASINS = partial(networks.basins, alphas=[0.2, 0.1], noise=[0, 0.2])
PHASES = partial(networks.phase_diagram, alphas=[0.1, 0.2], temperatures=[0, 1], sweeps=6)
OJA = partial(online.simulate, online.oja(), alphas=[1, 2])


class Case(NamedTuple):
    call: partial
    answer: object  # from the result, what `mean()` must be
    count: str = "trials"
    option: tuple | None = None  # on drawn patterns: an option, and how to give one value of it
    measure: tuple | None = None  # one of the user's, and the built-in one that it must equal


def errors(fit, x, y, mask):
    return jnp.sum(mask & ~(y * fit.activation(x) > 0), dtype=x.dtype) / mask.sum(dtype=x.dtype)


def overlap(state, pattern):
    return jnp.mean(state * pattern)


def biased(name, **more):
    return name, lambda value: {"task": tasks.random(**more, **{name: value})}


def mean_of(name):
    return lambda result: result[name].mean(axis=-1)


CASES = {
    "sweep": Case(
        partial(jaxcap.sweep, "hebb", n=10, alphas=[1, 2]),
        mean_of("training_error"),
        option=biased("label_mean"),
        measure=(errors, "training_error"),
    ),
    "exact curve": Case(
        partial(CURVE, n=10), mean_of("verdicts"), option=("kappa", lambda v: {"kappa": v})
    ),
    "curve of a rule": Case(
        partial(CURVE, n=10, alphas=[0.5, 0.1, 0.3], rule="hebb"),
        mean_of("verdicts"),
        option=biased("label_mean", inputs="gaussian"),
        measure=(lambda *given: errors(*given) == 0, "verdicts"),
    ),
    "basins": Case(
        partial(BASINS, "hebb", n=20),
        mean_of("recalled"),
        option=biased("input_mean"),
        measure=(overlap, "overlap"),
    ),
    "phase diagram": Case(
        partial(PHASES, "hebb", n=20),
        mean_of("overlap"),
        option=biased("input_mean"),
        measure=(overlap, "overlap"),
    ),
    "online": Case(
        partial(OJA, n=10),
        mean_of("error"),
        option=("rate", lambda value: {"rate": value}),
        measure=(lambda state: 1 - state.R[0, 0] ** 2, "error"),
    ),
    "scaling": Case(
        partial(jaxcap.capacity_scaling, [10, 20], alphas=[1, 2, 4]), mean_of("largest_load")
    ),
    "learning curve": Case(
        partial(jaxcap.learning_curve, ROWS, ROWS[:, 0], [10, 40], ridge=1), mean_of("test_mse")
    ),
    "manifolds": Case(partial(manifolds.capacity, CLOUDS), lambda r: r.critical_dimension, "draws"),
    "geometry": Case(partial(manifolds.geometry, CLOUDS), lambda r: 1 / r.capacity, "draws"),
    "decode": Case(partial(decoding.decode, CLOUDS, folds=2), lambda r: r.accuracy, "shuffles"),
    "classify": Case(partial(decoding.classify, CLOUDS, folds=2), lambda r: r.accuracy, "shuffles"),
    "abstraction": Case(partial(decoding.abstraction, CLOUDS[:4]), lambda r: r.ccgp, "nulls"),
}
DRAWN = [name for name, case in CASES.items() if case.option]
OTHERS = {
    "few shot": partial(manifolds.few_shot, CLOUDS),
    "several shots": partial(manifolds.few_shot, CLOUDS, shots=[1, 2]),
    "comparison": partial(manifolds.compare, CLOUDS, 2 * CLOUDS + 1, draws=20, over="draws"),
    "trajectory": partial(online.predict, online.oja(), [1, 2]),
}
QUICK = ("sweep", "learning curve", "geometry", "decode", "classify", "abstraction", "few shot")


def run(name, trials=20, **more):
    return CASES[name].call(**{CASES[name].count: trials}, **more)


def each(names):
    return pytest.mark.parametrize("name", slow_unless(names, QUICK))


def test_the_table_has_every_kind_of_result():
    calls = [case.call.func for case in CASES.values()] + [each.func for each in OTHERS.values()]
    kinds = {inspect.signature(call).return_annotation for call in calls}
    assert set(_KINDS.values()) - kinds == {jaxcap.Reproduction, networks.Network}


@each(CASES)
def test_means_errors_and_xarray(name):
    result = run(name)
    assert isinstance(result, jaxcap.Result)
    assert result.trials == 20
    assert_allclose(result.mean(), CASES[name].answer(result))
    dataset, over = result.to_xarray(), result._TRIAL
    for axis, values in result.axes.items():
        assert_array_equal(dataset[axis], values)
    for measure, values in result.arrays.items():
        assert type(values) is np.ndarray
        assert values.dtype != np.float32
        samples = dataset[measure].astype(float)
        assert_allclose(result.mean(measure), samples.mean(over))
        assert_allclose(result.sem(measure), samples.std(over, ddof=1) / 20**0.5, atol=1e-15)
    assert pickle.loads(pickle.dumps(result)).to_xarray().identical(dataset)


@each([*CASES, *OTHERS])
def test_it_is_saved_loaded_and_drawn(name):
    result = run(name) if name in CASES else OTHERS[name]()
    result.save("run.npz")
    loaded = jaxcap.load("run.npz")
    assert (type(loaded), repr(loaded)) == (type(result), repr(result))
    assert list(inspect.signature(loaded.plot).parameters)[:3] == ["name", "ax", "label"]
    assert all(isinstance(panel, Axes) and panel.has_data() for panel in np.ravel(loaded.plot()))
    ax = pyplot.subplots()[1]
    assert loaded.plot(ax=ax, label="$my^") is ax
    ax.figure.savefig(io.BytesIO())
    assert any("$my^" in text.get_text() for text in ax.findobj(pyplot.Text))
    with pytest.raises(ValueError, match=r"unknown .*'nothing'"):
        loaded.plot("nothing")


@each(CASES)
def test_seeds_and_checkpoints(name, monkeypatch):
    whole, seen, call = run(name), set(), runner.Runner.__call__
    other = run(name, seed=1)
    assert any(not np.array_equal(values, other[k]) for k, values in whole.arrays.items())
    run(name, 20 if name == "geometry" else 8, checkpoint="run.npz")  # its unit is the group
    monkeypatch.setattr(runner.Runner, "__call__", lambda *a: seen.update(a[1]) or call(*a))
    for resumed in (run(name, checkpoint="run.npz"), jaxcap.load("run.npz")):
        np.testing.assert_equal(resumed.arrays, whole.arrays)
    folds = set(range(2))  # and a learning curve's sizes, which are jobs of the engine too
    assert seen - folds == (set() if name == "geometry" else set(range(8, 20)))
    with pytest.raises(ValueError, match=r"differs in .*seed"):
        run(name, seed=1, checkpoint="run.npz")
    with pytest.raises(ValueError, match="its kind is"):
        run("decode" if name == "geometry" else "geometry", checkpoint="run.npz")


@each(DRAWN)
@pytest.mark.slow
def test_each_point_of_a_grid_is_that_experiment(name):
    (option, given), sizes, values = CASES[name].option, [20, 11], [0.25, 0.5]
    whole = run(name, 8, n=None, grid={"n": sizes, option: values})
    whole.save("run.npz")
    dataset = jaxcap.load("run.npz").to_xarray()
    for at in np.ndindex(2, 2):
        alone = run(name, 8, n=sizes[at[0]], **given(values[at[1]]))
        point = dataset.isel({"n": at[0], option: at[1]})
        for measure, expected in alone.arrays.items():
            assert_allclose(point[measure], expected, atol=1e-12)
        if hasattr(alone, "alpha_c"):
            assert_array_equal(whole.alpha_c[at], alone.alpha_c)
            assert_array_equal([end[at] for end in whole.alpha_c_interval], alone.alpha_c_interval)
    assert np.ravel(whole.plot(at={option: 0.5}))[0].has_data()
    with pytest.raises(ValueError, match="give n either by itself or in the grid"):
        run(name, grid={"n": sizes})


@each([name for name in DRAWN if CASES[name].measure])
def test_it_takes_the_users_measures(name):
    measure, built_in = CASES[name].measure
    result = run(name, 8, measures={"own": measure}, checkpoint="run.npz")
    assert_allclose(result["own"], result[built_in], atol=1e-6)
    assert_array_equal(result[built_in], run(name, 8)[built_in])
    assert np.ravel(result.plot("own"))[0].has_data()
    with pytest.raises(ValueError, match="your own functions"):
        run(name, measures={"own": lambda *given: 2.0 * measure(*given)}, checkpoint="run.npz")
    with pytest.raises(ValueError, match="is built in"):
        run(name, measures={built_in: measure})


@pytest.mark.slow
def test_a_memorys_measure_may_ask_for_the_couplings():
    def energy(state, pattern, couplings):
        return -state @ couplings @ state / (2 * len(state))

    one = partial(networks.basins, n=20, patterns=[1], noise=[0], trials=2, measures={"E": energy})
    assert_allclose(one("hebb")["E"], -19 / 40)
    with pytest.raises(ValueError, match="asks for the couplings, but there is none"):
        one("dense")


@pytest.mark.slow
def test_each_point_of_an_online_grid_has_its_equations():
    whole = OJA(n=50, trials=2, grid={"spike": [1, 3]})
    alone = online.simulate(online.oja(3), n=50, alphas=[1, 2], trials=2)
    assert_allclose(whole.predict().error[1], alone.predict().error)
    assert whole.plot("R").has_data()


@pytest.mark.slow
def test_a_rule_takes_only_its_own_options_from_a_grid():
    grid = {"ridge": [0.1, 30], "input_mean": [0, 0.5]}
    whole = BASINS(["pseudo_inverse", "hebb"], n=20, trials=3, grid=grid)
    for ridge, mean in np.ndindex(2, 2):
        both = [partial(rules.pseudo_inverse, ridge=grid["ridge"][ridge]), "hebb"]
        alone = BASINS(both, n=20, trials=3, task=tasks.random(input_mean=0.5 * mean))
        assert_array_equal(whole.overlap[:, ridge, mean], alone.overlap)
    assert len(whole.plot(at={"rule": "hebb"})) == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(CURVE, kappa=1, grid={"kappa": [0, 1]}), "either by itself or in the grid"),
        (partial(CURVE, grid={"ridge": [1]}), "'ridge' is no option.*kappa"),
        (partial(CURVE, exact=True, grid={"kappa": [-1, 1]}), "negative kappa"),
        (partial(CURVE, measures={"own": errors}), "no fit to measure; pass a rule"),
        (partial(CURVE, unit="linear"), "choose from perceptron, hyper_ridge$"),
        (partial(jaxcap.separability, [[1]], [1], unit="linear"), "perceptron, hyper_ridge$"),
        (partial(jaxcap.capacity_scaling, [5, 9], grid={"kappa": [0]}), "takes no grid"),
        (partial(BASINS, "hebb", task="teacher", grid={"noise": [0]}), "write 'task.noise'"),
        (partial(OJA, n=5, rate=0.5, grid={"rate": [1]}), "either by itself or in the grid"),
        (partial(OJA, n=5, rate=lambda alpha: 1 / alpha), "rate is not finite at α = 0; shift"),
        (partial(online.predict, online.oja(), [1], lambda a: 1 / a), "not finite at α = 0"),
        (partial(theory.training_error, rules.pocket, 1), "no formula gives the errors of pocket"),
        (partial(theory.training_error, partial(rules.pseudo_inverse, ridge=1), 1), "depends on N"),
        (partial(theory.training_error, partial(rules.max_stability, signs=1), 1), "rule's signs"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_scaling_has_the_defaults_of_a_curve():
    parameters = inspect.signature(jaxcap.capacity_curve).parameters
    defaults = {k: v.default for k, v in parameters.items() if k not in ("trials", "checkpoint")}
    assert Request._field_defaults == defaults


def test_a_score_and_a_dichotomy_are_found_by_name_and_two_plots_stand_apart():
    variables = {"context": GROUPS[:32] // 2, "cue": GROUPS[:32] % 2}
    result = decoding.decode(ROWS[:32], variables, folds=2)
    assert_array_equal(result["accuracy"], result.accuracy)
    assert result["cue"] == result.mean("cue") == result.accuracy[result.labels == "cue"]
    ax = result.plot(ax=result.plot(label="one"), label="two")
    assert [text.get_text() for text in ax.get_xticklabels()] == ["one", "two"]
    scatters = [each for each in ax.collections if each.get_zorder() > 2]
    places = np.concatenate([each.get_offsets()[:, 0] for each in scatters])
    assert places[:3].max() < places[3:].min()


@pytest.mark.parametrize(
    "rule", slow_unless(["perceptron", "adatron", "min_errors"], ["perceptron"])
)
def test_max_steps_reaches_every_iterative_rule(rule):
    curve = CURVE(n=10, alphas=[1.5], trials=2, rule=rule, max_steps=5)
    assert 5 in curve.settings["rules"][0]["options"].values()


def test_every_rule_with_a_limit_on_its_steps_names_it():
    for name in rules.__all__:
        definition = DEFINITIONS[getattr(rules, name)]
        limits = {"max_steps", "max_passes", "steps"} & set(definition.checks)
        assert limits <= {definition.facts.step_limit}, name


def test_the_theory_takes_every_rule_that_has_a_curve():
    error = theory.generalization_error
    assert error("inverse_hebb", 2) == error(rules.pseudo_inverse, 2, "teacher")
    assert np.isnan(error("inverse_hebb", 0.5))
    assert error("adatron", 2) == error(rules.minover, 2) == error("max_stability", 2)
    assert error(rules.bayes, 2) == error("bayes", 2)
    assert theory.training_error(partial(rules.adatron, rate=0.5), 1, task="teacher") == 0


@pytest.mark.slow
def test_the_remedy_fits_the_rule():
    printed = partial(rules.stabilized_inverse_hebb, rate=2.0, sharpness=0.1)
    with pytest.warns(RuntimeWarning, match=r"DIVERGED \(lower the rate; [^;]*minimize\)$"):
        jaxcap.sweep(printed, n=20, alphas=[0.5], trials=2)
    with pytest.warns(RuntimeWarning, match="DIVERGED: whiten the inputs$"):
        rules.bayes(ROWS[:, :1] + 0.01 * ROWS, GROUPS < 3)


@pytest.mark.parametrize("dtype", [np.float64, np.int8, np.float32])
def test_a_memory_has_the_precision_of_a_rule(dtype):
    patterns = np.sign(ROWS[:4]).astype(dtype)
    couplings, weights = networks.store(patterns), rules.hebb(patterns, [1, -1, 1, 1]).weights
    for found in (couplings, networks.stabilities(couplings, patterns)):
        assert (type(found), found.dtype) == (type(weights), weights.dtype)


@pytest.mark.filterwarnings("ignore:the prediction is not reliable")
def test_a_list_of_sizes_gives_each_answer():
    error = partial(theory.held_out_mse, ROWS, ROWS[:, 0], ridge=1.0)
    assert_allclose(error(np.geomspace(10, 40, 4)), [error(size) for size in (10, 16, 25, 40)])
    one_by_one = [manifolds.few_shot(CLOUDS, shots=m).mean_error for m in (1, 3)]
    assert_allclose(manifolds.few_shot(CLOUDS, shots=[1, 3]).mean_error, one_by_one)


@pytest.mark.slow
def test_a_curve_says_what_it_measured():
    assert "random task with gaussian inputs" in repr(CURVE(n=10, trials=2))
    groups = jaxcap.capacity_curve(task=tasks.from_data(ROWS, groups=GROUPS), trials=2)
    assert "groups per feature kept" in repr(groups)


@pytest.mark.parametrize(
    "call", [partial(jaxcap.sweep, "hebb"), partial(jaxcap.capacity_curve, rule="hebb")]
)
def test_a_measures_own_nan_is_not_left_out_of_its_mean(call):
    measures = {"log": lambda fit, x, y, mask: jnp.log(fit.weights[0])}
    found = call(n=5, alphas=[1.4], trials=9, measures=measures)
    assert np.isfinite(found["log"]).any()
    assert np.isnan(found.mean("log")).all()


def test_a_measure_of_a_simulation_may_have_any_name():
    found = OJA(n=10, trials=3, measures={"start_angle": lambda state: state.Q.sum()})
    assert found["start_angle"].shape == found["error"].shape


def test_a_limit_of_steps_is_not_given_twice():
    with pytest.raises(ValueError, match="either by itself or in the grid"):
        jaxcap.capacity_curve(n=9, rule="perceptron", max_steps=2, grid={"max_passes": [1, 9]})


@pytest.mark.slow
def test_default_loads_suit_every_size_of_a_grid():
    task = jaxcap.tasks.from_data(ROWS[:14, :4], subsample_columns=True)
    found = jaxcap.capacity_curve(grid={"n": [4, 2]}, task=task, trials=2)
    assert_allclose(found.alphas.max(), 14 / 4)


def test_a_formula_takes_a_rule_that_is_told_to_fit_no_bias():
    errors = [
        jaxcap.theory.generalization_error(rule, 2)
        for rule in ("hebb", partial(jaxcap.rules.hebb, fit_bias=False))
    ]
    assert errors[0] == errors[1]

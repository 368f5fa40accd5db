"""A change in the user's code, or in anything that it reads, is always seen."""

import dataclasses
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap.rules._rule import DEFINITIONS
from tests.helpers import compilations, gaussian_set

RATE, TABLE, MODE = 1.0, np.ones(1), {"kind": "one", "count": 1}


def loop_body(_, bias):
    return bias + RATE


@jax.jit
def jitted_helper(bias):
    return bias + RATE


def helper():
    return 1.0


def from_python(_):
    return np.float32(RATE)


@dataclasses.dataclass
class Settings:
    rate: float = 1.0

    def __call__(self, x, y, mask=None, key=None):
        return jaxcap.Fit(y @ x, bias=self.rate)


OBJECT = Settings()
# Each gives 1 before `change_everything`, and 2 after it.
READERS = {
    "a loop body": lambda: lax.fori_loop(0, 1, loop_body, 0.0),
    "a jitted helper": lambda: jitted_helper(0.0),
    "a redefined helper": lambda: helper(),
    "an array changed in place": lambda: jnp.sum(TABLE),
    "a string in a dict": lambda: 1.0 if MODE["kind"] == "one" else 2.0,
    "an integer in a dict": lambda: 1.0 * MODE["count"],
    "an attribute": lambda: OBJECT.rate,
}


@pytest.fixture
def change_everything(monkeypatch):
    def change():
        monkeypatch.setitem(globals(), "RATE", 2.0)
        monkeypatch.setitem(globals(), "helper", lambda: 2.0)
        monkeypatch.setitem(MODE, "kind", "two")
        monkeypatch.setitem(MODE, "count", 2)
        monkeypatch.setattr(OBJECT, "rate", 2.0)
        TABLE[0] = 2

    yield change
    TABLE[0] = 1


def run(rule="hebb", trials=2, **options):
    options = {"measures": {"bias": lambda fit, *_: fit.bias}} | options
    return jaxcap.sweep(rule, n=3, alphas=[1], trials=trials, **options)


@pytest.mark.parametrize("reader", [*READERS, "a callable object"])
@pytest.mark.slow
def test_a_rule_is_never_stale_nor_its_checkpoint(reader, change_everything):
    def rule(x, y, mask=None, key=None):
        return jaxcap.Fit(y @ x, bias=READERS[reader]())

    rule = rule if reader in READERS else OBJECT
    assert np.all(run(rule, checkpoint="run.npz")["bias"] == 1)
    assert run(rule, trials=3, checkpoint="run.npz").trials == 3
    change_everything()
    assert np.all(run(rule)["bias"] == 2)
    with pytest.raises(ValueError, match="differs in your own functions"):
        run(rule, trials=4, checkpoint="run.npz")


@pytest.mark.slow
def test_measures_tasks_and_potentials_are_never_stale(change_everything):
    read = READERS["a loop body"]
    x, y = gaussian_set(0, 6, 3)

    def draw(key, n, p):
        return jnp.full((p, n), read()), jnp.ones(p)

    def potential(gamma):
        return jnp.exp(-read() * gamma)

    task = jaxcap.tasks.from_function(draw, test_size=0)
    measures = {"read": lambda *_: read(), "x": lambda fit, x, *_: x[0, 0]}
    pure = jaxcap.make_sweep("hebb", n=3, alphas=[1], trials=1, task=task, measures=measures)
    for value in (1, 2):
        for result in (run(task=task, measures=measures), pure(jax.random.key(0))):
            assert np.all(result["read"] == value)
            assert np.all(result["x"] == value)
        fits = [
            jaxcap.rules.minimize(x, y, potential=each)
            for each in (potential, jaxcap.objectives.exponential(value))
        ]
        assert_allclose(fits[0].weights, fits[1].weights, atol=1e-3)
        change_everything()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* ended as MAX_STEPS")
def test_other_entry_points_are_never_stale(change_everything):
    def rule(x, y, mask=None, key=None, fit_bias=False):
        return jaxcap.Fit((3 - 2 * READERS["a loop body"]()) * y @ x)  # Hebb, and then its opposite

    optimizer, (x, y) = optax.sgd(lambda _: 0.01 * RATE), gaussian_set(0, 6, 3)
    small = {"n": 20, "alphas": [0.05], "trials": 2}

    def answers():
        return [
            jaxcap.networks.store([[1, 1, 1]], rule)[0, 1],
            jaxcap.networks.basins(rule, noise=[0], **small).recalled.mean(),
            jaxcap.capacity_curve(rule=rule, **small).fraction[0],
            jaxcap.rules.minimize(x, y, optimizer=optimizer, max_steps=1).weights[0],
        ]

    before = answers()
    change_everything()
    assert not np.any(np.isclose(before, answers()))


def test_what_python_answers_at_run_time_is_never_certified():
    def rule(x, y, mask=None, key=None):
        bias = jax.pure_callback(from_python, jax.ShapeDtypeStruct((), np.float32), y)
        return jaxcap.Fit(y @ x, bias=bias)

    run(rule, checkpoint="run.npz")
    with pytest.raises(ValueError, match="differs in your own functions"):
        run(rule, checkpoint="run.npz")


def test_unchanged_code_compiles_once_even_if_written_again():
    def written(table):
        return lambda x, y, mask=None, key=None: jaxcap.Fit(y @ x, bias=jnp.sum(table))

    run(written(np.ones(2)))
    with compilations() as compiled:
        assert np.all(run(written(np.full(2, 3.0)))["bias"] == 6)
    assert compiled == []


def test_a_new_default_or_method_refuses_the_checkpoint(monkeypatch):
    definition = DEFINITIONS[jaxcap.rules.pocket]
    plain = partial(run, checkpoint="run.npz", measures=None)
    first = plain("pocket")
    spelled_out = plain({"pocket": partial(jaxcap.rules.pocket, max_steps=5000)})
    assert_array_equal(spelled_out["steps"], first["steps"])
    with monkeypatch.context() as patch:
        patch.setitem(definition.learn.__kwdefaults__, "max_steps", 7)
        with pytest.raises(ValueError, match="pocket > options > max_steps was 5000 and is now 7"):
            plain("pocket")
    monkeypatch.setattr(definition, "facts", definition.facts._replace(revision=lambda _: 9))
    with pytest.raises(ValueError, match="an upgrade of jaxcap has corrected"):
        plain("pocket")


@pytest.mark.slow
def test_disable_jit_lets_the_user_see_values():
    seen = []

    def rule(x, y, mask=None, key=None):
        if not isinstance(x, jax.core.Tracer):
            seen.append(float(x.sum()))
        return jaxcap.Fit(y @ x)

    with jax.disable_jit():
        result = run(rule)
    assert len(seen) == 2
    assert_allclose(result["min_stability"], run(rule)["min_stability"])


def test_debug_nans_stops_at_the_users_nan():
    def rule(x, y, mask=None, key=None):
        return jaxcap.Fit(jnp.log(-jnp.abs(y @ x) - math.e))

    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="nan"):
        run(rule)


@pytest.mark.slow
def test_a_changed_potential_refuses_the_checkpoint(change_everything):
    rule = partial(jaxcap.rules.minimize, potential=lambda gamma: jnp.exp(-RATE * gamma))
    run(rule, measures=None, checkpoint="run.npz")
    change_everything()
    with pytest.raises(ValueError, match="differs in your own functions"):
        run(rule, measures=None, checkpoint="run.npz")


@pytest.mark.slow
def test_a_derivative_of_ones_own_is_never_stale(change_everything):
    @jax.custom_jvp
    def scaled(value):
        return value

    scaled.defjvp(lambda primals, tangents: (primals[0], 12 * RATE * tangents[0]))

    def rule(x, y, mask=None, key=None, shift=0.0):
        return jaxcap.Fit(y @ x, bias=scaled(shift))

    def bias(shift):
        measures = {"bias": lambda fit, *_: fit.bias}
        swept = jaxcap.make_sweep(
            partial(rule, shift=shift), n=3, alphas=[1], trials=1, measures=measures
        )
        return swept(jax.random.key(0))["bias"].sum()

    assert jax.grad(bias)(1.0) == 12
    change_everything()
    assert jax.grad(bias)(1.0) == 24

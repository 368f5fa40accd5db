"""Every call that takes users' data, with every container that users have it in."""

import io

import h5py
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import decoding, manifolds, networks, rules, tasks, theory
from jaxcap.core import data
from jaxcap.core.random import seed_key
from jaxcap.estimators import ConstructiveClassifier, RuleClassifier
from tests.helpers import slow_unless

RNG = np.random.default_rng(0)
GROUPS = np.arange(24) // 6
X = np.round(16 * (RNG.normal(size=(4, 7))[GROUPS] + 0.3 * RNG.normal(size=(24, 7)))) / 16
STACK, Y = X.reshape(4, 6, 7), GROUPS % 2
LABELS = {"numbers": (Y, GROUPS), "text": (np.array([*"ab"])[Y], np.array([*"klmn"])[GROUPS])}


class Tensor:
    """What torch does with a tensor that needs a gradient, is on a GPU or is in bfloat16."""

    def __init__(self, array, is_attached=True, is_on_gpu=True):
        self._array, self._is_attached, self._is_on_gpu = array, is_attached, is_on_gpu
        self.dtype, self.shape, self.ndim = f"torch.{array.dtype}", array.shape, array.ndim

    def detach(self):
        return Tensor(self._array, False, self._is_on_gpu)

    def cpu(self):
        return Tensor(self._array, self._is_attached, False)

    def float(self):
        return Tensor(self._array.astype(np.float32), self._is_attached, self._is_on_gpu)

    def __len__(self):
        return len(self._array)

    def __array__(self, dtype=None, copy=None):
        if self._is_attached or self._is_on_gpu or "bfloat16" in self.dtype:
            raise RuntimeError("Can't call numpy() on this Tensor")
        return np.asarray(self._array, dtype)


def in_pandas(array):
    return pd.Series(array) if array.ndim == 1 else pd.DataFrame(array)


def in_polars(array):
    return pl.Series(array) if array.ndim == 1 else pl.DataFrame(array, orient="row")


def in_xarray(array):
    return xr.DataArray(array, {"trial": np.arange(len(array))}, ("trial", "neuron")[: array.ndim])


def in_h5py(array):
    stored = array.astype(bytes) if array.dtype.kind == "U" else array
    return h5py.File(io.BytesIO(), "w").create_dataset("data", data=stored)


def only_labels(convert):
    return lambda array: convert(array) if array.ndim == 1 else array


CONTAINERS = {
    "list": np.ndarray.tolist,
    "pandas": in_pandas,
    "nullable": lambda array: in_pandas(array).convert_dtypes(),
    "arrow": lambda array: in_pandas(array).convert_dtypes(dtype_backend="pyarrow"),
    "categorical": only_labels(lambda array: pd.Series(array, dtype="category")),
    "series of rows": lambda array: pd.Series(list(array)),
    "matrix column": only_labels(lambda array: np.asmatrix(array).T),
    "polars": in_polars,
    "xarray": in_xarray,
    "h5py": in_h5py,
    "tensor": lambda array: array if array.dtype.kind == "U" else Tensor(array),
}


def sampled(task):
    return np.column_stack(task.sample(seed_key(0), 7, 24)[:2])


# Each gets the table, two labels and four groups.
CALLS = {
    "rule": lambda x, y, g: rules.pseudo_inverse(x, y).activation(x),
    "predict": lambda x, y, g: rules.pseudo_inverse(x, y).predict(x),
    "stabilities": lambda x, y, g: jaxcap.stabilities(rules.hebb(x, y), x, y),
    "training_error": lambda x, y, g: jaxcap.training_error(rules.hebb(x, y), x, y),
    "separability": lambda x, y, g: jaxcap.separability(x, y, True).margin,
    "count_solutions": lambda x, y, g: jaxcap.count_solutions(x, y, nested=True),
    "from_data": lambda x, y, g: sampled(tasks.from_data(x, y)),
    "from_data with groups": lambda x, y, g: sampled(tasks.from_data(x, groups=g)),
    "learning_curve": lambda x, y, g: jaxcap.learning_curve(x, y, [15], 1, trials=2).mean(),
    "held_out_mse": lambda x, y, g: theory.held_out_mse(x, y, 15, 100),
    "capacity": lambda x, y, g: manifolds.capacity(x, g, draws=2).dimensions,
    "geometry": lambda x, y, g: manifolds.geometry(x, g, draws=4, decorrelate=False).capacity,
    "compare": lambda x, y, g: manifolds.compare(x, x, g, "draws", draws=2).first.dimensions,
    "critical_dimension": lambda x, y, g: manifolds.critical_dimension(x, g, draws=2),
    "few_shot": lambda x, y, g: manifolds.few_shot(x, g).snr,
    "names of groups": lambda x, y, g: np.array(manifolds.few_shot(x, g).groups),
    "decode": lambda x, y, g: decoding.decode(x, g, folds=2, shuffles=2, variables={"y": y}).labels,
    "trials": lambda x, y, g: decoding.decode(x, y, trial_ids=g, folds=2, shuffles=0).accuracy,
    "classify": lambda x, y, g: decoding.classify(x, g, folds=2, shuffles=0).confusion,
    "abstraction": lambda x, y, g: decoding.abstraction(x, g, nulls=0).parallelism,
    "grow": lambda x, y, g: networks.grow(x, y).predict(x),
    "RuleClassifier": lambda x, y, g: RuleClassifier("pseudo_inverse").fit(x, g).predict(x),
    "score": lambda x, y, g: RuleClassifier("hebb").fit(x, y).score(x, y),
    "ConstructiveClassifier": lambda x, y, g: ConstructiveClassifier().fit(x, y).predict(x),
}
SIGNS, SIDES = np.sign(X[::6] + 0.01), np.array([[1, -1, 1, -1], [1, 1, -1, -1]])
# Each gets one array.
OF_ONE_ARRAY = {
    "store": (networks.store, SIGNS),
    "recall": (lambda cues: networks.recall(networks.store(SIGNS), cues).states, SIGNS),
    "dense": (lambda patterns: networks.dense(patterns).patterns, SIGNS),
    "softmax": (lambda x: networks.recall(networks.softmax(x, similarity="dot"), x).states, X),
    "sanger": (lambda x: networks.sanger(x, 1).couplings, X),
    "couplings": (lambda matrix: networks.stabilities(matrix, SIGNS), X[:7]),
    "count_dichotomies": (jaxcap.count_dichotomies, X[:6, :2]),
    "real targets": (lambda y: rules.least_squares(X, y).weights, X[:, 0] ** 2),
    "covariance": (lambda matrix: sampled(tasks.random(covariance=matrix)), X.T @ X),
    "labellings": (lambda y: repr(jaxcap.separability(X, y)), np.c_[Y, GROUPS < 2]),
    "dichotomies": (lambda d: decoding.decode(STACK, None, d, folds=2).dichotomies, SIDES),
    "labels of groups": (lambda y: manifolds.capacity(STACK, labels=y, draws=2).dimensions, SIDES),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:the prediction is not reliable",
    "ignore:alpha_c is only an upper bound",
    "ignore:the matrix subclass",
    "ignore:A column-vector y",
)


def assert_same(found, expected, case=""):
    if np.asarray(expected).dtype.kind == "f":
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12, err_msg=case)
    else:
        assert_array_equal(np.asarray(found).tolist(), np.asarray(expected).tolist(), case)


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("name", slow_unless(CALLS, ("rule", "separability", "few_shot", "decode")))
def test_every_container_gives_the_plain_arrays_answer(name, kind):
    expected = CALLS[name](X, *LABELS[kind])
    for container, convert in CONTAINERS.items():
        assert_same(CALLS[name](*map(convert, (X, *LABELS[kind]))), expected, container)


@pytest.mark.parametrize("name", slow_unless(OF_ONE_ARRAY, ("dichotomies", "labellings")))
def test_so_does_each_array_by_itself(name):
    call, array = OF_ONE_ARRAY[name]
    for container, convert in CONTAINERS.items():
        assert_same(call(convert(array)), call(array), container)


def reordered_frames(frame):
    parts = [frame({str(k): column for k, column in enumerate(part.T)}) for part in STACK]
    return [part[[*"6543210"]] if k % 2 else part for k, part in enumerate(parts)]


ON_RECORDINGS = ["capacity", "geometry", "compare", "critical_dimension", "few_shot", "abstraction"]
VARIABLES = {"context": GROUPS // 2, "cue": GROUPS % 2}
RECORDINGS = {
    "stack": (STACK, None),
    "list": (list(STACK), None),
    "dictionary": (dict(enumerate(STACK)), None),
    "series of matrices": (pd.Series(list(STACK)), None),
    "tensors": (list(map(Tensor, STACK)), None),
    "h5py": (in_h5py(STACK), None),
    "xarray": (xr.DataArray(STACK), None),
    "pandas frames": (reordered_frames(pd.DataFrame), None),
    "polars frames": (reordered_frames(pl.DataFrame), None),
    "variables": (X, VARIABLES),
    "pandas variables": (X, pd.DataFrame(VARIABLES)),
    "polars variables": (X, pl.DataFrame(VARIABLES)),
}


@pytest.mark.parametrize("name", slow_unless([*ON_RECORDINGS, "null"], ("few_shot", "null")))
@pytest.mark.slow
def test_a_recording_may_come_in_any_form(name):
    call = CALLS.get(name, lambda x, y, g: decoding.decode(x, g, folds=2)["null_accuracy"])
    for form, (x, groups) in RECORDINGS.items():
        assert_same(call(x, None, groups), call(X, None, GROUPS), form)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("convert", [in_pandas, in_xarray])
def test_rows_that_are_named_in_different_orders_are_refused(name, convert):
    with pytest.raises(ValueError, match="same index in different orders"):
        CALLS[name](convert(X), convert(Y)[::-1], convert(GROUPS)[::-1])


LEVELS = ["low", "low", "high", "high"]
ORDERED = {
    "categorical": pd.Categorical(LEVELS, ["low", "high"], ordered=True),
    "series": pd.Series(LEVELS, dtype=pd.CategoricalDtype(["low", "mid", "high"], True)),
    "frame": pd.DataFrame({"y": pd.Categorical(LEVELS, ["low", "high"], ordered=True)}),
    "polars": pl.Series(LEVELS, dtype=pl.Enum(["low", "high"])),
}
ORDERED["arrow"] = pa.array(ORDERED["categorical"])
ORDERED["arrow table"] = pa.table({"y": ORDERED["arrow"]})
ORDERED["arrow in pandas"] = pd.Series(pd.arrays.ArrowExtensionArray(ORDERED["arrow"]))


@pytest.mark.parametrize("name", ORDERED)
def test_ordered_categories_keep_their_order(name):
    x, y = [[1], [2], [3], [4]], ORDERED[name]
    assert jaxcap.separability(x, y, fit_bias=True, signs=1).verdict == "separable"
    assert jaxcap.separability(x, LEVELS, fit_bias=True, signs=1).verdict == "not_separable"
    fit = rules.hebb(x, y, fit_bias=True)
    assert fit.weights[0] > 0
    assert fit.predict(x).tolist() == LEVELS
    assert jaxcap.training_error(fit, x, LEVELS) == 0
    assert decoding.decode(x, y, folds=2, shuffles=0).conditions.tolist() == ["low", "high"]
    with pytest.raises(ValueError, match="against the order of y's categories"):
        RuleClassifier("max_stability", rule_options={"signs": 1}).fit(x, y)


def test_named_sides_are_matched_by_name():
    sides = {"n": [1, 1], "m": [1, -1], "l": [-1, 1], "k": [-1, -1]}
    for frame in (pd.DataFrame(sides), pl.DataFrame(sides)):
        found = decoding.decode(X, LABELS["text"][1], frame, folds=2, shuffles=0)
        assert found.dichotomies.tolist() == [[-1, -1, 1, 1], [-1, 1, -1, 1]]


def test_a_tensor_in_bfloat16_is_that_array():
    narrow = X.astype(jnp.bfloat16)
    assert_same(rules.hebb(Tensor(narrow), Y).weights, rules.hebb(narrow, Y).weights)
    assert_same(rules.hebb(list(map(Tensor, X)), Y).weights, rules.hebb(X, Y).weights)


@pytest.mark.parametrize("name", ["nullable", "arrow", "polars"])
def test_a_frame_is_converted_as_a_whole(name, monkeypatch):
    monkeypatch.setattr(data, "_numbers_from_objects", None)
    table = np.column_stack([X, GROUPS])
    assert_array_equal(data.as_numbers("x", CONTAINERS[name](table)), table)
    table[3, 2] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity in row 3, column 2"):
        jaxcap.separability(CONTAINERS[name](table), Y)


def test_sizes_are_rounded_and_a_covariance_may_be_its_diagonal():
    curve = jaxcap.learning_curve(X, Y, np.geomspace(10, 20, 3), predict=False)
    assert curve.sizes.tolist() == [10, 14, 20]
    diagonal = np.arange(1.0, 8)
    for make in (tasks.random, tasks.teacher):
        assert_same(sampled(make(covariance=diagonal)), sampled(make(covariance=np.diag(diagonal))))


def test_bytes_stay_distinct_and_missing_ones_stay_missing():
    x = [[1], [2], [3], [4]]
    assert not jaxcap.separability(x, [b"\xe4", b"\xe4", b"\xf6", b"\xe4"], True).margin > 0
    for y in ([b"a", b"a", None, None], [None, b"a", b"b", b"b"]):
        with pytest.raises(ValueError, match="no value in row"):
            jaxcap.separability(x, pd.Series(y))


@pytest.mark.parametrize("categories", [[b"b", b"a"], np.array(["2021", "2020"], "M8[ns]")])
def test_categories_of_any_type_keep_their_order_in_a_file(categories, tmp_path):
    found = manifolds.few_shot(X, pd.Categorical.from_codes(GROUPS % 2, categories, ordered=True))
    found.save(tmp_path / "result.npz")
    assert found.groups[0] > found.groups[1]
    assert jaxcap.load(tmp_path / "result.npz").groups == found.groups


@pytest.mark.parametrize("name", ["categorical", "series", "polars", "arrow"])
def test_ordered_categories_keep_their_order_as_a_value_for_each_group(name):
    for given in ({"dichotomies": {"v": ORDERED[name]}}, {"variables": {"v": ORDERED[name]}}):
        found = decoding.decode(X, GROUPS, folds=2, shuffles=0, **{"dichotomies": ["v"]} | given)
        assert found.dichotomies.tolist() == [[-1, -1, 1, 1]]


def test_the_groups_of_a_stack_have_the_names_that_xarray_gives_them():
    stack = xr.DataArray(STACK, dims=["group", "row", "cell"], coords={"group": [1, 2, 3, 0]})
    assert_same(manifolds.few_shot(stack).snr, manifolds.few_shot(X, (GROUPS + 1) % 4).snr, "names")


def test_a_boolean_column_does_not_narrow_a_frame():
    frame = pd.DataFrame(X.astype(np.float32)).assign(flag=Y > 0)
    assert rules.hebb(frame, Y).weights.dtype == np.float64

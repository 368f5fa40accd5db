"""From the content of a file in an earlier format to that of the present one."""

import io
import pickle
from typing import Any

import numpy as np

from jaxcap.core.types import OwnCode

Content = dict[str, Any]

# Format 1 holds only the options that were given. These were the others, unless None.
_DEFAULTS_OF_FORMAT_1: dict[str, Content] = {
    "adatron": {"rate": 1.0, "tolerance": 1e-4, "max_passes": 5000},
    "gaussian_bump": {"starts": 16, "rate": 0.1, "max_steps": 2000},
    "hyper_ridge": {"starts": 16, "rate": 0.5, "max_steps": 2000},
    "min_errors": {"steps": 500},
    "minimize": {"potential": {"name": "exponential", "sharpness": 2.0}, "record": False},
    "minover": {"tolerance": 0.01, "max_steps": 200_000},
    "perceptron": {"max_passes": 1000},
    "pocket": {"max_steps": 5000},
    "stabilize": {"rate": 0.1, "sharpness": 2.0},
    "stabilized_inverse_hebb": {"rate": 0.1, "sharpness": 2.0},
}
_MEASURES = {"training_error", "stored", "min_stability", "status", "steps", "generalization_error"}
_TOO_LITTLE = {"cannot_resume": "it is of format 1, which kept too little to resume from"}


def upgraded(kind: str, content: Content, version: int) -> Content:
    if version < 3 and kind in _TO_FORMAT_3:
        if settings := content.get("settings"):
            _upgrade_rules_and_task(settings)
        _TO_FORMAT_3[kind](content)
    if version < 4:
        for part in content.get("curves", [content]):
            _to_format_4(part.get("settings", {}))
        if kind == "sweep" and _has_padding(content["arrays"]):
            content["settings"]["revision"] = 0  # such padding is NaN now, and the two must not mix
        if kind == "phase_diagram":
            unknown = np.nan * content["arrays"]["overlap"]
            content["arrays"] |= {"q": unknown, "energy": unknown.copy()}
        if kind == "abstraction":
            content["parallelism_corrected"] = np.nan * content["parallelism"]
            content["notes"] = ["its null gives false positives, so run it again for its p-values"]
    return content


def _has_padding(arrays: Content) -> bool:
    """Whether a measure with an entry for each pattern has +∞ in it."""
    least = min(each.ndim for each in arrays.values())
    return any(each.ndim > least and np.isposinf(each).any() for each in arrays.values())


def _to_format_4(settings: Content) -> None:
    """It has one revision in place of several marks, and a list of rules in every experiment."""
    if rule := settings.pop("rule", None):
        settings["rules"] = [rule]
    revisions = [each.pop("revision", 1) for each in settings.get("rules", [])]
    revisions += [settings.pop(name, None) or 1 for name in ("revision", "task_revision")]
    revisions += [2 for mark in ("origin", "overlap") if settings.pop(mark, None)]
    if max(revisions) > 1:
        settings["revision"] = max(revisions)
    if settings.get("measures") == []:
        del settings["measures"]


class _Inert:
    """It stands in for every class and function that a pickle names, so that none is run."""

    def __init__(self, *_: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


def pickled_text(entry: bytes) -> np.ndarray:
    """Releases up to 0.3.0 pickled the names that came in NumPy's `StringDType`."""
    _, _, after_header = entry.partition(b"\n")
    _, shape, _, _, names = _InertReader(io.BytesIO(after_header)).load().state
    if not all(isinstance(name, str) for name in names):
        raise ValueError("an array holds pickled objects")
    return np.reshape(names, shape)


def _upgrade_rules_and_task(settings: Content) -> None:
    if "rules" in settings:
        settings["rules"] = list(map(_rule, settings["rules"]))
    if rule := settings.pop("trained", None) or settings.get("rule"):
        settings["rule"] = _rule(rule)
    if task := settings.get("task"):
        settings["task"] = task = _with_own_code(task)
        if task["name"] == "from_data":
            task.setdefault("project", False)
        if task["name"] == "from_function":
            task["draw"] = OwnCode(task["draw"])


def _rule(old: Content) -> Content:
    name, options = old["name"], _with_own_code(old.get("resolved", old["options"]))
    if not old["built_in"]:
        options = {k: v for k, v in options.items() if k != "fit_bias" or v}
        return {"name": name, "built_in": False, "options": options}
    if "resolved" not in old:
        given = {
            k: np.array(v) if k in ("initial", "signs") and v is not None else v
            for k, v in options.items()
        }
        options = {"fit_bias": False} | _DEFAULTS_OF_FORMAT_1.get(name, {}) | given
    return {"name": name, "built_in": True, "options": options, "revision": old.get("revision", 1)}


def _with_own_code(value: Any) -> Any:
    """Formats 1 and 2 describe a function by plain text."""
    if isinstance(value, dict):
        return {name: _with_own_code(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_own_code, value))
    is_code = isinstance(value, str) and value.startswith(("<", "functools."))
    return OwnCode(value) if is_code else value


def _sweep(content: Content) -> None:
    settings = content["settings"]
    settings["measures"] = sorted(set(content["arrays"]) - _MEASURES)
    settings["grid"] = [meaning[:2] for meaning in settings.get("grid", [])] or None


def _basins(content: Content) -> None:
    content["arrays"] = {
        k: content.pop(k) for k in ("overlap", "recalled", "status") if k in content
    }
    if "status" not in content["arrays"]:
        content["settings"] |= _TOO_LITTLE


def _capacity_curve(content: Content) -> None:
    settings, per_trial = content["settings"], content.pop("per_trial", None)
    content["arrays"] = arrays = {"verdicts": content.pop("verdicts")}
    if per_trial is None:
        settings |= _TOO_LITTLE
    elif content["exact"]:
        arrays["last_stored"], arrays["first_failed"] = per_trial["critical"]
    else:
        arrays["status"] = per_trial["status"][np.unique(content["alphas"], return_inverse=True)[1]]
        # The digest covered a function of jaxcap's own as well, so it says nothing by itself.
        has_code = any(isinstance(v, OwnCode) for v in settings["rule"]["options"].values())
        is_built_in = settings["rule"]["built_in"] and not has_code
        if is_built_in and settings["task"]["name"] not in ("from_function", "random_features"):
            del settings["program"]


def _capacity_scaling(content: Content) -> None:
    for curve in content["curves"]:
        _upgrade_rules_and_task(curve["settings"])
        _capacity_curve(curve)


def _manifold_capacity(content: Content) -> None:
    content["arrays"] = {name: content.pop(name) for name in ("dimensions", "separable")}


def _manifold_geometry(content: Content) -> None:
    content["arrays"] = {name: array.T for name, array in content.pop("samples").items()}


_UPGRADES = _sweep, _basins, _capacity_curve, _capacity_scaling, _manifold_capacity
_TO_FORMAT_3 = {each.__name__.lstrip("_"): each for each in (*_UPGRADES, _manifold_geometry)}

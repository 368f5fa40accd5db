"""How results and checkpoints record a rule."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcap import objectives
from jaxcap.core.potential import Potential
from jaxcap.rules._binding import RuleLike, bind, rule_name, with_options

# Files of format 1 hold only the options that were given. These were the others, unless None.
_DEFAULTS_OF_FORMAT_1: dict[str, dict[str, Any]] = {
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


def rule_settings(rule: RuleLike) -> dict[str, Any]:
    """What a result keeps: the options as given, and for a built-in rule also as resolved."""
    bound = bind(rule)
    settings = {
        "name": rule_name(rule),
        "built_in": bound.definition is not None,
        "options": _recorded(with_options(rule).keywords),
    }
    if bound.definition is not None:
        resolved = bound.definition.resolved(bound.options) | {"fit_bias": bound.fit_bias}
        settings |= {"resolved": _recorded(resolved), "revision": bound.definition.revision}
    return settings


def rule_from_settings(settings: dict[str, Any]) -> RuleLike:
    """A built-in rule again. A potential of the user's own is in no file, and is then refused."""
    options = dict(settings["options"])
    if isinstance(potential := options.get("potential"), dict):
        options["potential"] = potential_from_settings(potential)
    return with_options(settings["name"], **options)


def potential_from_settings(settings: Mapping[str, Any]) -> Potential:
    parameters = dict(settings)
    return getattr(objectives, parameters.pop("name"))(**parameters)


def rule_identity(settings: dict[str, Any]) -> dict[str, Any]:
    """What a checkpoint compares. Options that are None are left out, so rules can gain some."""
    name = settings["name"]
    if not settings["built_in"]:
        return {name: settings["options"]}
    if "resolved" not in settings:
        defaults = {"fit_bias": False} | _DEFAULTS_OF_FORMAT_1.get(name, {})
        settings = {"resolved": defaults | settings["options"], "revision": 1}
    options = {
        option: np.asarray(value) if isinstance(value, list) else value
        for option, value in settings["resolved"].items()
        if value is not None
    }
    return {name: options | {"the method's revision": settings["revision"]}}


def _recorded(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.settings() if isinstance(value, Potential) else value
        for name, value in options.items()
    }

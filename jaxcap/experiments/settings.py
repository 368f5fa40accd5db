"""Rules and tasks as a result's `settings` record them, and back."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxcap import objectives, tasks
from jaxcap.core.task import Task
from jaxcap.core.types import OwnCode
from jaxcap.objectives.potential import Potential
from jaxcap.rules._definition import Facts, definition_named
from jaxcap.rules._rule import Rule


def rule_settings(rule: Rule) -> dict[str, Any]:
    """A built-in rule's options include its defaults, so that a checkpoint notices a new one."""
    options = {name: _option_settings(value) for name, value in rule.options.items()}
    if rule.definition is None:
        options |= {"fit_bias": True} if rule.fit_bias else {}
        return {"name": rule.name, "built_in": False, "options": options}
    return {"name": rule.name, "built_in": True, "options": options | {"fit_bias": rule.fit_bias}}


def rule_from_settings(settings: Mapping[str, Any]) -> Rule | None:
    """None if it needs code of the user's that is not there."""
    options = dict(settings["options"])
    if not settings["built_in"] or _lacks_code(options):
        return None
    if isinstance(potential := options.get("potential"), dict):
        numbers = dict(potential)
        options["potential"] = objectives.MAKERS[numbers.pop("name")](**numbers)
    return Rule.built_in(definition_named(settings["name"]), options)


def task_settings(task: Task) -> dict[str, Any]:
    return {"name": task._maker().__name__, **task._options()}


def task_from_settings(settings: Mapping[str, Any]) -> Task | None:
    """None if it needs code of the user's that is not there."""
    options = dict(settings)
    return None if _lacks_code(options) else getattr(tasks, options.pop("name"))(**options)


def _option_settings(value: Any) -> Any:
    if not isinstance(value, Potential):
        return value
    return {"name": value.name, **value.numbers()} if value.name else value.function


def _lacks_code(options: dict[str, Any]) -> bool:
    return any(isinstance(leaf, OwnCode) for leaf in jax.tree.leaves(options))


def remedy_if_diverged(settings: Mapping[str, Any]) -> str:
    return (
        definition_named(settings["name"]).facts if settings["built_in"] else Facts()
    ).if_diverged

"""The command line's ways to write numbers, rules, tasks and grids. Nothing in them is run."""

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcap import objectives, tasks
from jaxcap.core.checks import choice
from jaxcap.core.fit import Fit
from jaxcap.core.task import Task
from jaxcap.rules._names import unwrapped
from jaxcap.rules._rule import Rule

TASKS = ("random", "teacher", "mixture", "random_features", "linear")
_MOST_VALUES = 100_000


def parsed_numbers(flag: str, texts: list[str], what: str) -> np.ndarray:
    """Numbers and ranges FIRST:LAST:STEP, apart or with commas. Whole numbers stay integers."""
    return np.concatenate([_range(flag, part, what) for text in texts for part in text.split(",")])


def parsed_grid(texts: list[str]) -> dict[str, np.ndarray]:
    axes = {}
    for text in texts:
        name, _, values = text.partition("=")
        if not values or name in axes:
            raise ValueError(f"--grid takes each name once, as in ridge=0.1,1,10, not {text!r}")
        axes[name] = parsed_numbers("--grid", [values], "values")
    return axes


def parsed_rule(text: str) -> functools.partial[Fit]:
    def checked(name: str, **options: Any) -> functools.partial[Fit]:
        function, _ = unwrapped(name)
        Rule.of(function, options)
        return functools.partial(function, **options)

    return _made(text, checked)


def parsed_task(text: str) -> Task:
    makers = {name: getattr(tasks, name) for name in TASKS}
    return _made(text, lambda name, **options: choice("task", name, makers)(**options))


def _range(flag: str, text: str, what: str) -> np.ndarray:
    try:
        ends = [
            int(part) if part.lstrip("-").isdigit() else float(part) for part in text.split(":")
        ]
        if len(ends) == 1:
            return np.array(ends)
        first, last, step = ends
        count = math.floor((last - first) / step + 1e-9) + 1
    except (ValueError, ArithmeticError):
        raise ValueError(f"{flag} takes numbers or FIRST:LAST:STEP, not {text!r}") from None
    if count == 1 and last > first:
        raise ValueError(f"{flag} {text} gives one value: its third number is a step, not a count")
    if not 0 < count <= _MOST_VALUES:
        raise ValueError(f"{flag} {text} must give from 1 to {_MOST_VALUES:,} {what}")
    return np.round(first + step * np.arange(count), 12)


def _made(text: str, make: Callable[..., Any]) -> Any:
    """`make(name, **options)` for `name(option=literal, …)`. A `potential` is written likewise."""
    unreadable = f"cannot read {text!r}; write it as name, or name(option=1.5, other='text')"
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Name(name):
                nodes = {}
            case ast.Call(ast.Name(name), [], keywords):
                nodes = {str(each.arg): each.value for each in keywords}
            case _:
                raise ValueError
        potential = nodes.pop("potential", None)
        options = {option: ast.literal_eval(node) for option, node in nodes.items()}
    except (SyntaxError, ValueError):
        raise ValueError(unreadable) from None
    if potential is not None:
        makers = objectives.MAKERS
        options["potential"] = _made(
            ast.unparse(potential), lambda name, **given: choice("potential", name, makers)(**given)
        )
    try:
        return make(name, **options)
    except TypeError as error:
        raise ValueError(f"{text}: {error}") from error

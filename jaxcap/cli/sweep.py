"""`jaxcap sweep`, and the syntax of its arguments."""

import argparse
import ast
import functools
import math
import signal
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcap import objectives, tasks
from jaxcap._load import load
from jaxcap.core.checks import choice
from jaxcap.core.fit import Fit
from jaxcap.core.task import Task
from jaxcap.engine import hosts
from jaxcap.engine.checkpoint import UnsavedWarning
from jaxcap.results import files
from jaxcap.rules._names import unwrapped
from jaxcap.rules._rule import Rule
from jaxcap.sweeps.design import SQUARED_ERRORS
from jaxcap.sweeps.result import Sweep
from jaxcap.sweeps.sweep import sweep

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


_EXAMPLE = """example:
  jaxcap sweep inverse_hebb 'pseudo_inverse(ridge=5)' --alphas 0.1:4:0.1 \\
      --task teacher --grid noise=0,0.1 --trials 10000 --checkpoint run.npz"""


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "sweep",
        help="fit rules at many loads, and save the measures",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=_sweep)
    option = parser.add_argument
    option("rules", nargs="+", metavar="RULE", help="a name from jaxcap.rules, with any options")
    option("--alphas", nargs="+", required=True, metavar="LOAD", help="numbers, or FIRST:LAST:STEP")
    option("--n", type=int, help="the number of inputs (default: 100, or 101 if it must be odd)")
    option("--trials", type=int, default=100, help="pattern sets per load (default: 100)")
    option("--task", default="random", help=f"{', '.join(TASKS)}, with any options")
    option("--grid", nargs="+", action="extend", metavar="NAME=VALUES", help="options to vary")
    option("--seed", type=int, default=0, help="the random seed (default: 0)")
    option("--dtype", choices=("float32", "float64"), help="default: float64, except on TPU")
    option("--no-nested", dest="nested", action="store_false", help="draw each load's set afresh")
    option("--out", type=Path, metavar="FILE", help="write an .npz file at the end")
    option("--checkpoint", type=Path, metavar="FILE", help="keep finished trials here, and resume")

    option = parser.add_argument_group("several hosts, each running the same command").add_argument
    option(
        "--distributed", action="store_true", help="let JAX find the other hosts, as under Slurm"
    )
    option("--coordinator", metavar="ADDRESS:PORT", help="or give the address of process 0")
    option(
        "--processes", type=int, metavar="COUNT", help="with --coordinator: the number of processes"
    )
    option(
        "--process-id", type=int, metavar="INDEX", help="with --coordinator: this process's index"
    )


def _sweep(arguments: argparse.Namespace) -> None:
    out, checkpoint = arguments.out, arguments.checkpoint
    if not (out or checkpoint):
        raise ValueError("name a file for the result, with --out or --checkpoint")
    if out and checkpoint and out.resolve() == checkpoint.resolve():
        out = None  # the checkpoint may hold more trials than this run asks for
    alphas = parsed_numbers("--alphas", arguments.alphas, "loads")
    grid = parsed_grid(arguments.grid or [])
    _join_the_others(arguments)  # before anything starts JAX's back end
    rules, task = (
        list(map(parsed_rule, arguments.rules)),
        parsed_task(arguments.task),
    )
    fits = len(rules) * len(alphas) * math.prod(map(len, grid.values())) * arguments.trials
    if out:
        hosts.on_first(lambda: _check_replaceable(out, fits))

    plain = {name: getattr(arguments, name) for name in ("n", "trials", "seed", "nested", "dtype")}
    result, unsaved = _sweep_and_unsaved(
        rules, alphas=alphas, task=task, grid=grid, checkpoint=checkpoint, **plain
    )
    if hosts.is_first():
        print(_means(result), flush=True)  # first, since a write may fail
    if out:
        hosts.on_first(lambda: _check_replaceable(out, fits))
        hosts.on_first(lambda: result.save(out))
    if unsaved:
        raise OSError(unsaved)
    if hosts.is_first():
        print(f"\nMeans of {result.trials} trials, kept in {out or checkpoint}")


def _sweep_and_unsaved(*arguments: Any, **options: Any) -> tuple[Sweep, str]:
    """The result, and why its checkpoint is not whole, if so. To the command that is an error."""
    show, unsaved = warnings.showwarning, []

    def sort(message: Any, category: type[Warning], *more: Any) -> None:
        if category is UnsavedWarning:
            unsaved.append(str(message))
        else:
            show(message, category, *more)

    with warnings.catch_warnings(action="always", category=UnsavedWarning):
        warnings.showwarning = sort  # type: ignore[assignment]
        return sweep(*arguments, **options), "".join(unsaved)


def _check_replaceable(out: Path, fits: int) -> None:
    """Only a sweep with no more fits may go. Any saved result may be a checkpoint."""
    files.check_writable(out)
    if not out.exists() or not out.stat().st_size:
        return
    try:
        found = load(out)
    except ValueError as error:
        raise OSError(f"{error}. It is left as it is; remove it or name another file") from error
    if not isinstance(found, Sweep) or found["status"].size > fits:
        held = f"{found.trials} trials" if isinstance(found, Sweep) else f"a {type(found).__name__}"
        raise OSError(f"{out} holds {held}, which this sweep would lose; remove it or name another")


def _join_the_others(arguments: argparse.Namespace) -> None:
    address, count, index = arguments.coordinator, arguments.processes, arguments.process_id
    if (address, count, index) == (None, None, None):
        if arguments.distributed:
            _initialize()
        return
    if None in (address, count, index):
        raise ValueError("--coordinator, --processes and --process-id go together")
    if not 0 <= index < count:
        raise ValueError(f"--process-id counts from 0, and must be below --processes, not {index}")
    if not address.rpartition(":")[2].isdigit() or ":" not in address:
        raise ValueError(f"--coordinator is ADDRESS:PORT, not {address!r}")
    # By default JAX would listen on every interface.
    options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
    _initialize(address, count, index, **options)


def _initialize(*arguments: Any, **options: Any) -> None:
    jax.distributed.initialize(*arguments, **options)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # JAX's preemption service would ignore it


def _means(result: Sweep) -> str:
    names = ("stored", "training_error", "min_stability", "generalization_error", *SQUARED_ERRORS)
    columns = {name: (result.mean(name), result.sem(name)) for name in names if name in result}
    lines = []
    for rule, *point in np.ndindex(result["status"].shape[:-2]):
        values = (f"{k} = {v[at]:g}" for (k, v), at in zip(result.grid.items(), point, strict=True))
        lines += ["", ", ".join([result.rules[rule], *values])]
        lines.append("   alpha" + "".join(f"{name:>22}" for name in columns))
        for place, alpha in enumerate(result.alphas):
            index = rule, *point, place
            cells = (f"{mean[index]:.4f} +- {sem[index]:.4f}" for mean, sem in columns.values())
            lines.append(f"{alpha:8.4g}" + "".join(f"{cell:>22}" for cell in cells))
    return "\n".join(lines[1:])

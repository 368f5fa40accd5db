"""`jaxcap sweep`."""

import argparse
import ast
import functools
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcap import tasks
from jaxcap.core.checks import choice
from jaxcap.engine import files, hosts
from jaxcap.engine.binding import bind, with_options
from jaxcap.engine.result import Sweep
from jaxcap.engine.sweep import sweep

_TASKS: dict[str, Any] = {"random": tasks.random, "teacher": tasks.teacher}
_MOST_LOADS = 100_000
_EXAMPLE = """example:
  jaxcap sweep inverse_hebb 'pseudo_inverse(ridge=5)' --alphas 0.1:4:0.1 \\
      --task 'teacher(noise=0.1)' --trials 10000 --checkpoint run.npz"""


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "sweep",
        help="fit rules at many loads, and save the measures",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=_sweep)
    option = parser.add_argument
    option(
        "rules",
        nargs="+",
        metavar="RULE",
        help="a name from jaxcap.rules, with any numeric options",
    )
    option("--alphas", nargs="+", required=True, metavar="LOAD", help="numbers, or FIRST:LAST:STEP")
    option("--n", type=int, help="the number of inputs (default: 100)")
    option("--trials", type=int, default=100, help="pattern sets per load (default: 100)")
    option("--task", default="random", help="random (the default) or teacher, with any options")
    option("--seed", type=int, default=0, help="the random seed (default: 0)")
    option("--dtype", choices=("float32", "float64"), help="default: float64, except on TPU")
    option("--no-nested", dest="nested", action="store_false", help="draw each load's set apart")
    option("--out", type=Path, metavar="FILE", help="write an .npz file at the end, replacing any")
    option("--checkpoint", type=Path, metavar="FILE", help="keep finished trials here, and resume")

    option = parser.add_argument_group("several hosts, each running the same command").add_argument
    option("--distributed", action="store_true", help="let JAX find the others, as under Slurm")
    option("--coordinator", metavar="ADDRESS:PORT", help="or else: where process 0 listens")
    option("--processes", type=int, metavar="COUNT", help="with --coordinator: how many there are")
    option("--process-id", type=int, metavar="INDEX", help="with --coordinator: which this is")


def _sweep(arguments: argparse.Namespace) -> None:
    out, checkpoint = arguments.out, arguments.checkpoint
    if not (out or checkpoint):
        raise ValueError("name a file for the result, with --out or --checkpoint")
    if out and checkpoint and out.resolve() == checkpoint.resolve():
        out = None  # the checkpoint may hold more trials than this run asks for
    alphas = np.concatenate([_loads(part) for text in arguments.alphas for part in text.split(",")])
    _join_the_others(arguments)  # before anything starts JAX's back end
    rules, task = [_rule(text) for text in arguments.rules], _task(arguments.task)
    if out:
        hosts.on_first(lambda: files.check_writable(out))
    plain = {name: getattr(arguments, name) for name in ("n", "trials", "seed", "nested", "dtype")}
    result = sweep(rules, alphas=alphas, task=task, checkpoint=checkpoint, **plain)
    if out:
        hosts.on_first(lambda: result.save(out))
    if hosts.is_first():
        print(f"{_means(result)}\n\nMeans of {result.trials} trials, kept in {out or checkpoint}")


def _join_the_others(arguments: argparse.Namespace) -> None:
    address, count, index = arguments.coordinator, arguments.processes, arguments.process_id
    if (address, count, index) == (None, None, None):
        if arguments.distributed:
            jax.distributed.initialize()
        return
    if None in (address, count, index):
        raise ValueError("--coordinator, --processes and --process-id go together")
    if not 0 <= index < count:
        raise ValueError(f"--process-id counts from 0, and must be below --processes, not {index}")
    if not address.rpartition(":")[2].isdigit() or ":" not in address:
        raise ValueError(f"--coordinator is ADDRESS:PORT, not {address!r}")
    # By default JAX would listen on every interface.
    jax.distributed.initialize(
        address,
        count,
        index,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )


def _loads(text: str) -> np.ndarray:
    try:
        if ":" not in text:
            return np.array([float(text)])
        first, last, step = map(float, text.split(":"))
        count = math.floor((last - first) / step + 1e-9) + 1
    except (ValueError, ArithmeticError):
        raise ValueError(f"--alphas takes numbers or FIRST:LAST:STEP, not {text!r}") from None
    if count == 1 and last > first:
        raise ValueError(f"--alphas {text} gives one load: its third number is a step, not a count")
    if not 0 < count <= _MOST_LOADS:
        raise ValueError(f"--alphas {text} must give from 1 to {_MOST_LOADS:,} loads")
    return np.round(first + step * np.arange(count), 12)


def _call(text: str) -> tuple[str, dict[str, Any]]:
    """`name(option=literal, …)` taken apart. Nothing in it is run."""
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Name(name):
                return name, {}
            case ast.Call(ast.Name(name), [], keywords):
                return name, {str(each.arg): ast.literal_eval(each.value) for each in keywords}
    except (SyntaxError, ValueError):
        pass
    raise ValueError(f"cannot read {text!r}; write it as name, or name(option=1.5, other='text')")


def _rule(text: str) -> functools.partial[Any]:
    name, options = _call(text)
    rule = with_options(name, **options)
    try:
        bind(rule)
    except TypeError as error:
        raise ValueError(f"{text}: {error}") from error
    return rule


def _task(text: str) -> Any:
    name, options = _call(text)
    try:
        return choice("task", name, _TASKS)(**options)
    except TypeError as error:
        raise ValueError(f"{text}: {error}") from error


def _means(result: Sweep) -> str:
    names = ("stored", "training_error", "min_stability", "generalization_error")
    columns = {name: (result.mean(name), result.sem(name)) for name in names if name in result}
    lines = []
    for rule, label in enumerate(result.rules):
        lines += ["", label, "   alpha" + "".join(f"{name:>22}" for name in columns)]
        for load, alpha in enumerate(result.alphas):
            cells = (f"{a[rule, load]:.4f} +- {b[rule, load]:.4f}" for a, b in columns.values())
            lines.append(f"{alpha:8.4g}" + "".join(f"{cell:>22}" for cell in cells))
    return "\n".join(lines[1:])

"""The `jaxcap` command."""

import argparse
import concurrent.futures
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from jaxcap._source import VERSION
from jaxcap.cli import sweep
from jaxcap.figures import reproduction
from jaxcap.figures.reproduction import FIGURES, FORMATS, reproduce_each, writable_folder
from jaxcap.results import files

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a Windows code page has no α
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            arguments.run(arguments)
    except (ValueError, OSError) as error:
        _say(f"error: {getattr(error, 'strerror', None) or error}")
        return 2
    except KeyboardInterrupt:
        _say("interrupted")
        return _INTERRUPTED
    return 0


def command() -> None:
    """The entry point. It owns the process, so it may change global settings."""
    # Tracing makes many objects and few cycles, so collect less often.
    gc.freeze()
    gc.set_threshold(200_000)
    code = main()
    gc.freeze()
    if code == _INTERRUPTED:
        sys.stdout.flush()
        os._exit(code)  # a normal exit would wait for the compiled calls still running
    sys.exit(code)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _say(f"warning: {message}")


def _say(message: str) -> None:
    print(f"jaxcap: {message}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    about = "Capacity, stability and generalisation of single-layer networks."
    parser = argparse.ArgumentParser(prog="jaxcap", description=about)
    parser.add_argument("--version", action="version", version=f"jaxcap {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add_to(commands)
    sweep.add_to(commands)
    return parser


def add_to(commands: Any) -> None:
    commands.add_parser("list", help="name the figures").set_defaults(run=_list)

    parser = commands.add_parser("reproduce", help="draw the papers' figures and check claims")
    parser.set_defaults(run=_reproduce)
    option = parser.add_argument
    option("names", nargs="*", metavar="NAME", help="figures from `jaxcap list` (default: all)")
    option("--out", default="figures", metavar="DIR", help="the folder to write (default: figures)")
    option("--seed", type=int, default=0, help="the random seed (default: 0)")
    option("--trials", type=int, default=100, help="pattern sets per point (default: 100)")
    option("--n", type=int, default=100, help="the number of inputs (default: 100)")
    option("--format", choices=FORMATS, default="png", help="the image format (default: png)")


def _list(_: argparse.Namespace) -> None:
    for name, figure in FIGURES.items():
        print(f"{name:16}{figure.title}")


def _reproduce(arguments: argparse.Namespace) -> None:
    names = arguments.names or FIGURES
    pending = reproduce_each(names, arguments.seed, arguments.trials, arguments.n, None)
    folder = writable_folder(arguments.out)
    summary = folder / "report.md"
    if summary.is_file() and not summary.read_bytes().startswith(reproduction.TITLE.encode()):
        raise OSError(f"{summary} is not jaxcap's, and is left as it is; name another folder")
    # Each figure is drawn while the next one compiles.
    with concurrent.futures.ThreadPoolExecutor(1) as painter:
        saving = {
            each: painter.submit(each.save, folder, format=arguments.format) for each in pending
        }
    for saved in saving.values():
        saved.result()
    with files.replacing(summary) as file:
        file.write(reproduction.as_markdown(list(saving), arguments.format).encode())
    print(reproduction.as_text(list(saving)))
    print(f"\nThe pictures, their arrays and report.md are in {folder}")

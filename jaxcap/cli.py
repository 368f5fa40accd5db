"""The `jaxcap` command."""

import argparse
import concurrent.futures
import gc
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from jaxcap.engine import files
from jaxcap.figures import report
from jaxcap.figures.reproduction import FIGURES, FORMATS, reproduce_each, writable_folder


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            arguments.run(arguments)
    except (ValueError, OSError) as error:
        _say(f"error: {getattr(error, 'strerror', None) or error}")
        return 2
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    return 0


def command() -> None:
    """The entry point. Tracing makes many objects and few cycles, so collect less often."""
    gc.freeze()
    gc.set_threshold(200_000)
    code = main()
    gc.freeze()
    sys.exit(code)


def _say(message: str) -> None:
    print(f"jaxcap: {message}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxcap",
        description="Capacity, stability and generalisation of single-layer networks.",
    )
    parser.add_argument("--version", action="version", version=f"jaxcap {version('jaxcap')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("list", help="name the figures").set_defaults(run=_list)

    reproduce = commands.add_parser("reproduce", help="draw the papers' figures and check claims")
    reproduce.set_defaults(run=_reproduce)
    option = reproduce.add_argument
    option("names", nargs="*", metavar="NAME", help="figures from `jaxcap list` (default: all)")
    option("--out", default="figures", metavar="DIR", help="the folder to write (default: figures)")
    option("--seed", type=int, default=0, help="the random seed (default: 0)")
    option("--trials", type=int, default=100, help="pattern sets per point (default: 100)")
    option("--n", type=int, default=100, help="the number of inputs (default: 100)")
    option("--format", choices=FORMATS, default="png", help="of the pictures (default: png)")
    return parser


def _list(_: argparse.Namespace) -> None:
    for name, figure in FIGURES.items():
        print(f"{name:16}{figure.title}")


def _reproduce(arguments: argparse.Namespace) -> None:
    names = arguments.names or FIGURES
    pending = reproduce_each(names, arguments.seed, arguments.trials, arguments.n, None)
    folder = writable_folder(arguments.out)
    # Each figure is drawn while the next one compiles.
    with concurrent.futures.ThreadPoolExecutor(1) as painter:
        saving = {
            each: painter.submit(each.save, folder, format=arguments.format) for each in pending
        }
    for saved in saving.values():
        saved.result()
    with files.replacing(folder / "report.md") as file:
        file.write(report.as_markdown(list(saving), arguments.format).encode())
    print(report.as_text(list(saving)))
    print(f"\nThe pictures, their arrays and report.md are in {folder}")

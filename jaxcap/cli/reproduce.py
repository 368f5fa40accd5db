"""`jaxcap list` and `jaxcap reproduce`."""

import argparse
import concurrent.futures
from typing import Any

from jaxcap.figures import report
from jaxcap.figures.reproduction import FIGURES, FORMATS, reproduce_each, writable_folder
from jaxcap.results import files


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
    if summary.is_file() and not summary.read_bytes().startswith(report.TITLE.encode()):
        raise OSError(f"{summary} is not jaxcap's, and is left as it is; name another folder")
    # Each figure is drawn while the next one compiles.
    with concurrent.futures.ThreadPoolExecutor(1) as painter:
        saving = {
            each: painter.submit(each.save, folder, format=arguments.format) for each in pending
        }
    for saved in saving.values():
        saved.result()
    with files.replacing(summary) as file:
        file.write(report.as_markdown(list(saving), arguments.format).encode())
    print(report.as_text(list(saving)))
    print(f"\nThe pictures, their arrays and report.md are in {folder}")

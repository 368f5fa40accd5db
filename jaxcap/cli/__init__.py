"""The `jaxcap` command."""

import argparse
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from jaxcap._source import VERSION
from jaxcap.cli import reproduce, sweep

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
    reproduce.add_to(commands)
    sweep.add_to(commands)
    return parser

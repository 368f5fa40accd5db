"""Run each piece of work in a process of its own, so that its cold time and memory are its own."""

import concurrent.futures
import multiprocessing
import os
import pkgutil
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_REPEATS, _LONG_SECONDS = 3, 20


class Timing(NamedTuple):
    warm: float
    cold: float
    cores: float
    gigabytes: float
    answer: Any


def call(work: str, *arguments: Any, **options: Any) -> Any:
    """What `work`, a "module:function" of this package, returns."""
    return _in_new_process(_call, work, arguments, options)


def timed(work: str, *arguments: Any, **options: Any) -> Timing:
    """The first call, and the fastest of a few more. A long first call stands for both."""
    return _in_new_process(_timed, work, arguments, options)


def whole_process(*arguments: Any, **environment: str) -> Timing:
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.DEVNULL,
        env=os.environ | environment,
        cwd=Path(__file__).parents[1],
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{arguments} failed")
    cores = (usage.ru_utime + usage.ru_stime) / seconds
    return Timing(seconds, seconds, cores, _gigabytes(usage), None)


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _call(work: str, arguments: Any, options: Any) -> Any:
    return pkgutil.resolve_name(f"bench.{work}")(*arguments, **options)


def _timed(work: str, arguments: Any, options: Any) -> Timing:
    function = pkgutil.resolve_name(f"bench.{work}")

    def once() -> tuple[float, float, Any]:
        start, cpu = time.perf_counter(), time.process_time()
        answer = function(*arguments, **options)
        seconds = time.perf_counter() - start
        return seconds, (time.process_time() - cpu) / seconds, answer

    runs = [once()]
    if runs[0][0] < _LONG_SECONDS:
        runs += [once() for _ in range(_REPEATS)]
    seconds, cores, answer = min(runs, key=lambda run: run[0])
    peak = _gigabytes(resource.getrusage(resource.RUSAGE_SELF))
    return Timing(seconds, runs[0][0], cores, peak, answer)


def _gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)

"""Run each piece of work in a process of its own, so that its cold time and memory are its own."""

import concurrent.futures
import contextlib
import functools
import math
import multiprocessing
import os
import pkgutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from threadpoolctl import threadpool_limits

_REPEATS, _LONG_SECONDS, _LONG_WITH_COMPILING = 2, 2, 25
_POLL_SECONDS = 0.02


class Timing(NamedTuple):
    warm: float  # seconds on the clock
    cold: float
    warm_cpu: float  # and of the processor, summed over its cores
    cold_cpu: float
    gigabytes: float
    answer: Any
    scale: float = 1

    def scaled(self, factor: float) -> "Timing":
        """For a peer that did only a part of the work."""
        return self._replace(warm=self.warm * factor, warm_cpu=self.warm_cpu * factor, scale=factor)


def digits(value: float) -> str:
    """Two significant ones, which is all that a timing has."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.{max(0, 1 - math.floor(math.log10(rounded)))}f}"


def one_thread(peer: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's and SciPy's BLAS threads get in each other's way, so most peers are faster on one."""

    @functools.wraps(peer)
    def limited(*arguments: Any, **options: Any) -> Any:
        with threadpool_limits(1):
            return peer(*arguments, **options)

    return limited


def call(work: str, *arguments: Any, **options: Any) -> Any:
    """What `work`, a "module:function" of this package, returns."""
    return _in_new_process(_call, work, arguments, options)[0]


def timed(work: str, *arguments: Any, **options: Any) -> Timing:
    """The first call, and the fastest of a few more.

    A long first call stands for both, unless some of it may have gone on compiling. So does
    any with `once=True`. The module's `prepare` runs first, if it has one, and is not timed.
    """
    timing, gigabytes = _in_new_process(_timed, work, arguments, options)
    return timing._replace(gigabytes=gigabytes)


def whole_process(*arguments: Any, **environment: str) -> Timing:
    start = time.perf_counter()
    with open(os.devnull, "w") as nowhere:
        process = psutil.Popen(
            [sys.executable, *arguments],
            stdout=nowhere,
            env=os.environ | environment,
            cwd=Path(__file__).parents[1],
        )
        cpu, gigabytes = _watch(process, lambda: process.poll() is not None)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return Timing(seconds, seconds, cpu, cpu, gigabytes, None)


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """What it returns, and that process's peak memory."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(os.getpid).result())
        future = pool.submit(function, *arguments)
        _, gigabytes = _watch(process, future.done)
        return future.result(), gigabytes


def _watch(process: psutil.Process, is_done: Callable[[], bool]) -> tuple[float, float]:
    """The CPU seconds and the peak gigabytes, sampled until the work is done."""
    cpu, peak = 0.0, 0
    while not is_done():
        with contextlib.suppress(psutil.NoSuchProcess):
            peak, times = max(peak, process.memory_info().rss), process.cpu_times()
            cpu = times.user + times.system
        time.sleep(_POLL_SECONDS)
    return cpu, peak / 1e9


def _call(work: str, arguments: Any, options: Any) -> Any:
    return pkgutil.resolve_name(f"bench.{work}")(*arguments, **options)


def _timed(work: str, arguments: Any, options: Any) -> Timing:
    function, is_single = pkgutil.resolve_name(f"bench.{work}"), options.pop("once", False)
    if prepare := getattr(sys.modules[function.__module__], "prepare", None):
        prepare(*arguments)

    def once() -> tuple[float, float, Any]:
        start, cpu = time.perf_counter(), time.process_time()
        answer = function(*arguments, **options)
        return time.perf_counter() - start, time.process_time() - cpu, answer

    runs = [once()]
    if is_single:
        pass
    elif runs[0][0] < _LONG_SECONDS:
        runs += [once() for _ in range(_REPEATS)]
    elif {"jax", "numba"} & sys.modules.keys() and runs[0][0] < _LONG_WITH_COMPILING:
        runs.append(once())
    seconds, cpu, answer = min(runs, key=lambda run: run[0])
    return Timing(seconds, runs[0][0], cpu, runs[0][1], 0.0, answer)

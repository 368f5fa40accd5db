"""`run`: an experiment's trials, on every core and device, within the memory limit.

A long run is cut into calls of about half a second, between which it shows progress and keeps its
checkpoint. The calls are made from other threads, so that Ctrl-C never waits for one.
"""

import concurrent.futures
import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxcap.core.checks import is_traced, whole_number
from jaxcap.core.precision import computing_in
from jaxcap.core.random import released_streams
from jaxcap.core.tracing import is_jit_disabled
from jaxcap.core.types import PyTree
from jaxcap.engine import hosts, memory, stages
from jaxcap.engine.checkpoint import Checkpoint
from jaxcap.engine.compiling import inherited_settings
from jaxcap.engine.devices import Layout, Runner
from jaxcap.engine.experiment import Experiment
from jaxcap.engine.progress import progress
from jaxcap.files import PathLike

_CHUNK_SECONDS = 0.5
_all_cores = threading.RLock()  # one run at a time, so that each restores the BLAS setting it found

_Submit = Callable[..., concurrent.futures.Future[Any]]


def run(experiment: Experiment, trials: int, checkpoint: PathLike | None = None) -> PyTree:
    """The experiment's arrays for trials 0 to `trials` − 1, in NumPy, with the trial last."""
    trials, programs = whole_number("trials", trials), experiment.programs
    calls = [(program.parameters, program.seed) for program in programs]
    refuse_traced(calls)
    memory.check(experiment.least_bytes, "one trial needs", experiment.remedy)
    identity = experiment.blank and experiment.blank._identity()
    hosts.check_same((calls, trials, experiment.dtype.name, identity))
    finished = Checkpoint(checkpoint, experiment.blank)
    if finished.trials < trials:
        with _ending_in_order(checkpoint), finished.kept(), _threads(experiment.dtype) as submit:
            compiling = [
                submit(stages.runner, each, trials, experiment.remedy) for each in programs
            ]
            _run_chunks(experiment, [each.result() for each in compiling], submit, finished, trials)
    return finished.arrays(trials)


def refuse_traced(*trees: PyTree) -> None:
    if is_traced(*jax.tree.leaves(trees)):
        raise TypeError(
            "this returns NumPy arrays; under jax.grad, jit or vmap, use jaxcap.make_sweep"
        )


class _Chunk(NamedTuple):
    size: int
    began: float
    results: concurrent.futures.Future[PyTree]


def _run_chunks(
    experiment: Experiment,
    runners: list[Runner],
    submit: _Submit,
    finished: Checkpoint,
    trials: int,
) -> None:
    """Keep every worker busy, with chunks sized by the pace of the last one to finish."""
    layout = max((runner.layout for runner in runners), key=lambda layout: layout.width)
    lanes, workers = len(layout.devices), _workers(layout, max(runner.size for runner in runners))

    def work(indices: np.ndarray) -> PyTree:
        return experiment.assemble(*(runner(indices) for runner in runners))

    each = layout.width if layout.vectorize else 1  # trials per device in the next chunk
    running: dict[Any, _Chunk] = {}
    in_order: list[_Chunk] = []
    start = finished.trials
    with _blas_threads(layout, workers), progress(trials, experiment.unit, start) as bar:
        while in_order or start < trials:
            while len(running) < workers and start < trials:
                indices = np.arange(start, min(start + each * lanes, trials))
                chunk = _Chunk(len(indices), time.perf_counter(), submit(work, indices))
                running[chunk.results] = chunk
                in_order.append(chunk)
                start += chunk.size
            for future in concurrent.futures.wait(running, return_when="FIRST_COMPLETED").done:
                future.result()  # raises now what went wrong
                chunk = running.pop(future)
                pace = hosts.longest(time.perf_counter() - chunk.began) * lanes / chunk.size
                bar.update(chunk.size)
            while in_order and in_order[0].results not in running:
                finished.add(in_order.pop(0).results.result())
            if not layout.vectorize:
                # Less than a fair share of the rest, so that the workers finish together.
                share = -((start - trials) // (lanes * (2 * workers - 1)))
                each = max(1, min(int(_CHUNK_SECONDS / pace), share, layout.width))


def _workers(layout: Layout, size: int) -> int:
    """Several devices already work side by side; one CPU device needs a thread per core."""
    if len(layout.devices) > 1 or layout.vectorize or is_jit_disabled():
        return 1
    return max(1, min(_cores(), int(memory.working_budget() // max(size, 1))))


@contextlib.contextmanager
def _blas_threads(layout: Layout, workers: int) -> Iterator[None]:
    """BLAS threads on top of ours make small factorisations several times slower.

    Their number can change the rounding, so it must not depend on how many trials there are.
    """
    if layout.vectorize:
        yield
        return
    with _all_cores, _blas().limit(limits=max(1, _cores() // (workers * len(layout.devices)))):
        yield


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # JAX's LAPACK is SciPy's, and must be loaded to be found

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def _threads(dtype: np.dtype) -> Iterator[_Submit]:
    """A pool with the caller's JAX settings, which does not wait when the caller is interrupted."""
    pool, inherit = concurrent.futures.ThreadPoolExecutor(_cores()), inherited_settings()

    def in_scope(function: Callable[..., Any], *arguments: Any) -> Any:
        with inherit(), computing_in(dtype), released_streams():
            return function(*arguments)

    try:
        yield lambda function, *arguments: pool.submit(in_scope, function, *arguments)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Terminated(BaseException):
    """SIGTERM has arrived."""


@contextlib.contextmanager
def _ending_in_order(checkpoint: PathLike | None) -> Iterator[None]:
    """On SIGTERM, leave the block, so that its checkpoint is written, and then end the process.

    In a distributed run this also displaces JAX's preemption service, which would ignore it.
    """

    def leave(*_: object) -> None:
        raise _Terminated

    is_ours = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL  # the user has set no handler
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_ours and is_main and (checkpoint is not None or hosts.is_spread())):
        yield
        return
    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

"""`run`: an experiment's trials, on every core and device, within the memory limit.

A long run is cut into chunks, between which it shows progress and keeps its checkpoint. Chunks
run on other threads, so that Ctrl-C never waits for one.
"""

import concurrent.futures
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxcap.compiling import memory
from jaxcap.compiling.programs import PATIENCE, Threads, awaited
from jaxcap.core.checks import whole_number
from jaxcap.core.precision import Target, computing_in, on_one_device, target
from jaxcap.core.random import released_streams
from jaxcap.core.types import PyTree
from jaxcap.engine import hosts
from jaxcap.engine.checkpoint import Checkpoint
from jaxcap.engine.hosts import blas_threads, cores
from jaxcap.engine.program import Program
from jaxcap.engine.progress import Heartbeat, progress
from jaxcap.engine.runner import Pace, Runner
from jaxcap.numerics.nested import round_up
from jaxcap.results.files import PathLike
from jaxcap.results.result import Result

R = TypeVar("R", bound=Result)


def run(
    empty: R,
    programs: PyTree,
    assemble: Callable[[PyTree], PyTree],
    trials: int,
    checkpoint: PathLike | None = None,
    remedy: str = memory.SMALLER_TRIAL,
) -> R:
    """An experiment's result for trials 0 to `trials` − 1.

    Args:
        empty: the result before any trial. Its settings name the "dtype" to compute in.
        programs: `Program`s in any nest of lists. Each is run on every trial.
        assemble: from the same nest of their results to the result's arrays. The trial is the last
            axis of all.
        trials, checkpoint: the user's.
        remedy: how to make a trial smaller.
    """
    trials, dtype = whole_number("trials", trials), np.dtype(empty.settings["dtype"])
    calls = [(program.parameters, program.seed) for program in jax.tree.leaves(programs)]
    if target().spans_hosts:
        hosts.check_same((calls, trials, empty._identity()))
    finished = Checkpoint(checkpoint, empty)
    if finished.trials < trials:
        with _ending_in_order(checkpoint), finished.kept():
            _run_chunks(programs, assemble, finished, trials, dtype, empty._UNIT, remedy)
    return empty._with_trials(finished.arrays(trials))


def run_each(program: Program, count: int, dtype: np.dtype, unit: str, remedy: str) -> PyTree:
    """The arrays of `count` separate jobs on this host, with the job as the last axis."""
    finished = Checkpoint(None, None)
    with on_one_device():
        _run_chunks(program, lambda results: results, finished, count, dtype, unit, remedy)
    return finished.arrays()


class _Chunk(NamedTuple):
    arrays: PyTree
    size: int
    seconds: float


def _run_chunks(
    programs: PyTree,
    assemble: Callable[[PyTree], PyTree],
    finished: Checkpoint,
    trials: int,
    dtype: np.dtype,
    unit: str,
    remedy: str,
) -> None:
    """Compile the programs side by side, and then keep every worker busy with chunks of trials."""
    where, start, has_ended = target(), finished.trials, threading.Event()
    distinct = {id(program): program for program in jax.tree.leaves(programs)}
    if all(program.on_host for program in distinct.values()) and not where.spans_hosts:
        where = Target("cpu", (where.local_device,))
    block = max(program.block or 1 for program in distinct.values())

    def work(indices: np.ndarray) -> _Chunk:
        for runner in runners.values():
            runner.widen(len(indices))
        began = time.perf_counter()
        with blas_threads(pace.blas_threads), Heartbeat(bar, has_ended, len(indices)):
            results = {name: runner(indices) for name, runner in runners.items()}
        arrays = assemble(jax.tree.map(lambda program: results[id(program)], programs))
        return _Chunk(arrays, len(indices), time.perf_counter() - began)

    with contextlib.ExitStack() as scopes:
        for scope in (computing_in(dtype), released_streams(), pool := Threads(cores())):
            scopes.enter_context(scope)
        scopes.callback(has_ended.set)
        submit = pool.submit
        compiling = {k: submit(Runner, each, where, trials, remedy) for k, each in distinct.items()}
        runners: dict[int, Runner] = {name: awaited(future) for name, future in compiling.items()}
        pace = Pace(where, list(runners.values()), trials - start, finished.has_file)
        running: set[Future[_Chunk]] = set()
        in_order: list[Future[_Chunk]] = []
        with progress(trials, unit, start) as bar:
            while in_order or start < trials:
                while len(running) < pace.workers and start < trials:
                    indices = np.arange(start, min(round_up(start + pace.chunk, block), trials))
                    in_order.append(submit(work, indices))
                    running.add(in_order[-1])
                    start += len(indices)
                done, running = concurrent.futures.wait(running, PATIENCE, "FIRST_COMPLETED")
                for chunk in map(Future.result, done):
                    pace.adapt(chunk.size, hosts.longest(chunk.seconds), trials - start)
                while in_order and in_order[0] not in running:
                    finished.add(in_order.pop(0).result().arrays)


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
    if not (is_ours and is_main and (checkpoint is not None or target().spans_hosts)):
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

"""Run a one-trial program over many trials: on every core and device, within a memory budget.

A long run is cut into calls of about half a second, between which it shows progress and keeps its
checkpoint. The calls are made from other threads, so that Ctrl-C never waits for one.
"""

import concurrent.futures
import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from jaxcap.core.checks import is_traced
from jaxcap.engine import devices, hosts
from jaxcap.engine.budget import WORKING_BUDGET

# Takes the indices of a chunk and its results. Chunks arrive in order.
Receiver = Callable[[np.ndarray, Any], None]

_NOT_TRACEABLE = "this returns NumPy arrays; under jax.grad, jit or vmap, use jaxcap.make_sweep"
_CHUNK_SECONDS = 0.5
_CPU_WIDTH = 128
_all_cores = threading.RLock()  # one run at a time, so that each restores the BLAS setting it found


def run_trials(
    trial: devices.Trial,
    settings: Any,
    key: Array,
    indices: np.ndarray,
    dtype: Any,
    trial_bytes: float,
) -> Any:
    """The results of these trials as NumPy arrays, with the trial as the last axis."""
    parts: list[Any] = []
    stream_trials(trial, settings, key, indices, dtype, trial_bytes, lambda _, r: parts.append(r))
    return joined(parts)


def joined(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *parts)


def stream_trials(
    trial: devices.Trial,
    settings: Any,
    key: Array,
    indices: np.ndarray,
    dtype: Any,
    trial_bytes: float,
    receive: Receiver,
) -> None:
    if is_traced(*jax.tree.leaves(settings)):
        raise TypeError(_NOT_TRACEABLE)
    hosts.check_same((settings, key, indices, np.finfo(dtype).bits))
    at_once = max(1, int(WORKING_BUDGET // trial_bytes))
    layout = _layout(len(indices), at_once)
    run = functools.partial(devices.run_chunk, trial, layout, settings, key, dtype)
    # Several devices already work side by side; one CPU device needs a thread per core.
    workers = min(_cores(), at_once) if len(layout.devices) == 1 and not layout.vectorize else 1
    with _threads(workers) as pool:
        if layout.vectorize:
            _share_out(pool, workers, run, layout, indices, receive)
            return
        pool.submit(run, indices[:0]).result()  # compiles once, rather than in every thread
        # BLAS threads on top of ours make small factorisations several times slower. Their number
        # can change the rounding, so it must not depend on how many trials there are.
        with _all_cores, _blas().limit(limits=max(1, _cores() // (workers * len(layout.devices)))):
            _share_out(pool, workers, run, layout, indices, receive)


def _layout(trials: int, at_once: int) -> devices.Layout:
    chosen = devices.chosen_devices()
    if not devices.on_accelerator():
        return devices.Layout(chosen, _CPU_WIDTH, vectorize=False)
    # A power of two, so that a new trial count seldom compiles.
    share = 1 << ((trials - 1) // len(chosen)).bit_length()
    return devices.Layout(chosen, min(share, 4 * at_once), vectorize=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _blas() -> ThreadpoolController:
    """Call after compiling, which is when JAX loads its LAPACK."""
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def _threads(count: int) -> Iterator[concurrent.futures.Executor]:
    """A pool that does not wait for its calls when the caller is interrupted."""
    pool = concurrent.futures.ThreadPoolExecutor(count)
    try:
        yield pool
    except jax.errors.UnexpectedTracerError as error:  # one that a user's function closes over
        raise TypeError(_NOT_TRACEABLE) from error
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _share_out(
    pool: concurrent.futures.Executor,
    workers: int,
    run: Callable[[np.ndarray], Any],
    layout: devices.Layout,
    indices: np.ndarray,
    receive: Receiver,
) -> None:
    """Keep every worker busy, with chunks sized by the pace of the last one to finish."""
    lanes, trials = len(layout.devices), len(indices)
    each = layout.width if layout.vectorize else 1  # trials per device in the next chunk
    running: dict[Any, tuple[np.ndarray, float]] = {}
    in_order: list[tuple[np.ndarray, Any]] = []
    start, is_quiet = 0, None if hosts.is_first() else True
    with tqdm(total=trials, unit="trial", delay=2, leave=False, disable=is_quiet) as progress:
        while in_order or start < trials:
            while len(running) < workers and start < trials:
                chunk = indices[start : start + each * lanes]
                future = pool.submit(run, chunk)
                running[future] = chunk, time.perf_counter()
                in_order.append((chunk, future))
                start += len(chunk)
            for future in concurrent.futures.wait(running, return_when="FIRST_COMPLETED").done:
                future.result()  # raises now what went wrong
                chunk, began = running.pop(future)
                pace = hosts.longest(time.perf_counter() - began) * lanes / len(chunk)
                progress.update(len(chunk))
            while in_order and in_order[0][1] not in running:
                chunk, future = in_order.pop(0)
                receive(chunk, future.result())
            if not layout.vectorize:
                # Less than a fair share of the rest, so that the workers finish together.
                share = -((start - trials) // (lanes * (2 * workers - 1)))
                each = max(1, min(int(_CHUNK_SECONDS / pace), share, layout.width))

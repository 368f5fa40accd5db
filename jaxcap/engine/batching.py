"""Run a one-trial program over many trials: on every core, within a memory budget.

A short run is one compiled call per core. A long one is cut into calls of about half a second, so
that it shows progress and answers Ctrl-C. The chunk length is traced and never compiles again.
"""

import concurrent.futures
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from jaxcap.core.precision import computing_in

# (settings, key, trial index, vectorize) -> a pytree of arrays
Trial = Callable[[Any, Array, Array, bool], Any]

MEMORY_LIMIT = 8 * 2**30  # for the trials in flight, and again for the results
_WORKING_BUDGET = 2**30
_CHUNK_SECONDS = 0.5
_CPU_CHUNK = 128
_all_cores = threading.Lock()  # one run at a time, so that each restores the BLAS setting it found


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def check_memory(
    trial_bytes: float, result_bytes: float, smaller: str = "lower n or the largest load"
) -> None:
    for size, what, remedy in (
        (trial_bytes, "one trial needs", smaller),
        (result_bytes, "the results need", "use fewer trials or loads"),
    ):
        if size > MEMORY_LIMIT:
            raise ValueError(
                f"{what} about {size / 2**30:,.1f} GiB, over the limit of "
                f"{MEMORY_LIMIT // 2**30} GiB: {remedy}"
            )


def _chunk(
    trial: Trial, vectorize: bool, settings: Any, key: Array, indices: Array, count: Array
) -> Any:
    """The trials named by the first `count` indices, in arrays with room for them all."""
    one = jax.jit(lambda index: trial(settings, key, index, vectorize))
    if vectorize:
        return jax.vmap(one)(indices)

    def add(place: Array, results: Any) -> Any:
        return jax.tree.map(lambda a, new: a.at[place].set(new), results, one(indices[place]))

    shapes = one.eval_shape(count)
    empty = jax.tree.map(lambda a: jnp.zeros((len(indices), *a.shape), a.dtype), shapes)
    return lax.fori_loop(jnp.zeros_like(count), count, add, empty)


@functools.cache
def _compiled_chunk(on_cpu: bool) -> Any:
    """On CPU the time goes to BLAS and LAPACK, so clever code generation only compiles slower."""
    options: dict[str, Any] = {}
    if on_cpu:
        options["xla_backend_optimization_level"] = 1
        if jax.__version_info__ < (0, 11):  # later versions lack these options
            options.update(
                xla_cpu_use_fusion_emitters=False, xla_cpu_parallel_codegen_split_count=1
            )
    return jax.jit(_chunk, static_argnames=("trial", "vectorize"), compiler_options=options)


@functools.cache
def _blas() -> ThreadpoolController:
    """Call after compiling, which is when JAX loads its LAPACK."""
    return ThreadpoolController().select(user_api="blas")


def run_trials(
    trial: Trial, settings: Any, key: Array, indices: np.ndarray, dtype: Any, trial_bytes: float
) -> Any:
    """The results of these trials as NumPy arrays, with the trial as the last axis."""
    trials, vectorize = len(indices), on_accelerator()
    chunk = _compiled_chunk(on_cpu=not vectorize)
    at_once = max(1, int(_WORKING_BUDGET // trial_bytes))
    size = min(trials, 4 * at_once) if vectorize else _CPU_CHUNK
    workers = 1 if vectorize else min(_cores(), at_once, trials)

    def run(start: int, count: int) -> tuple[int, Any, float]:
        began = time.perf_counter()
        with computing_in(dtype):
            padded = indices.take(np.arange(start, start + size), mode="clip").astype(np.int32)
            results = chunk(trial, vectorize, settings, key, padded, np.int32(count))
            results = jax.tree.map(lambda array: np.asarray(array)[:count], results)
        return start, results, (time.perf_counter() - began) / max(count, 1)

    if vectorize:
        chunks = [run(start, min(size, trials - start)) for start in range(0, trials, size)]
    else:
        run(0, 0)  # compiles once, and raises here what tracing finds wrong
        # BLAS threads on top of ours make small factorisations several times slower.
        with _all_cores, _blas().limit(limits=max(1, _cores() // workers)):
            chunks = _share_out(run, trials, workers)
    parts = [results for _, results, _ in sorted(chunks, key=lambda chunk: chunk[0])]
    return jax.tree.map(lambda *arrays: np.moveaxis(np.concatenate(arrays), 0, -1), *parts)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _share_out(run: Callable[[int, int], Any], trials: int, workers: int) -> list[Any]:
    """Keep every worker busy, with chunks sized by the pace of the last one to finish."""
    chunks: list[Any] = []
    running: dict[Any, int] = {}
    start, count = 0, 1
    with (
        concurrent.futures.ThreadPoolExecutor(workers) as pool,
        tqdm(total=trials, unit="trial", delay=2, leave=False, disable=None) as progress,
    ):
        while running or start < trials:
            while len(running) < workers and start < trials:
                count = min(count, trials - start)
                running[pool.submit(run, start, count)] = count
                start += count
            done, _ = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
            for future in done:
                chunks.append(future.result())
                progress.update(running.pop(future))
            fair_share = -((start - trials) // workers)
            count = max(1, min(int(_CHUNK_SECONDS / chunks[-1][2]), fair_share, _CPU_CHUNK))
    return chunks

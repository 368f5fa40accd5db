"""A program compiled for chunks of trials, and the pace that sets their size."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcap.compiling import memory
from jaxcap.compiling.programs import compiled, size_in_bytes
from jaxcap.compiling.snapshots import is_jit_disabled
from jaxcap.core.precision import Target, on_one_device, standard_arithmetic
from jaxcap.core.random import seed_key
from jaxcap.core.task import check_draws
from jaxcap.core.types import PyTree
from jaxcap.engine.hosts import cores
from jaxcap.engine.program import Program, Trial, joined
from jaxcap.numerics.iterate import scan_first

_SHARED, _BY_DEVICE = PartitionSpec(), PartitionSpec("trials")
_CPU_WIDTH, _ACCELERATOR_WIDTH = 128, 1024
_CHUNK_RESULT_BYTES = 2**24


class Runner:
    """Gives the NumPy results of any trials of a program.

    A CPU takes the trials of a chunk one by one, so one compiled program serves any number of them.
    An accelerator vmaps them, and compiles for each width.

    Attributes:
        width: how many trials each device takes in one call.
        widest: the most that `width` can become.
        size: the bytes that a call needs on each device.
    """

    def __init__(self, program: Program, where: Target, trials: int, remedy: str) -> None:
        self._program, self._where, self._trials, self._remedy = program, where, trials, remedy
        self._key = seed_key(program.seed)
        self._is_compiled = not (program.on_host or is_jit_disabled())
        self._vectorize = self._is_compiled and not where.is_cpu
        self.width, self.widest, self.size = _CPU_WIDTH, _CPU_WIDTH, program.host_bytes
        if not self._is_compiled:
            return
        # A TPU refuses to compile what would not fit, so the size of one trial decides the width.
        self._compile(1 if self._vectorize else _CPU_WIDTH)
        if self._vectorize and self.size > memory.limit():
            self._vectorize = False
            self._compile(1)
        memory.check_trial(self.size, remedy)
        fitting = power_of_two_below(memory.working_budget() / self.size)
        self.widest = min(fitting, _ACCELERATOR_WIDTH) if self._vectorize else self.width
        each = size_in_bytes(self._compiled.shapes) / (self.width * len(where.devices))
        advice = "use fewer trials, or keep less of each"
        memory.check(each * trials, "the results need", advice, on_host=True)

    def widen(self, trials: int) -> None:
        """Make room for so many trials in one call, as far as memory allows."""
        share = 1 << ((trials - 1) // len(self._where.devices)).bit_length()
        if (width := min(share, self.widest)) > self.width:
            self._compile(width)

    def __call__(self, indices: np.ndarray) -> PyTree:
        """The results of these trials, with the trial as the last axis."""
        room = self.width * len(self._where.devices)
        run = self._run_chunk if self._is_compiled else self._run_plainly
        if self._program.block:
            run, room = self._run_blocks, len(indices)
        results = joined([run(indices[at : at + room]) for at in range(0, len(indices), room)])
        if not isinstance(results, dict):
            return results
        check_draws(results.pop("is_valid", True))
        is_unsure = results.pop("is_unsure", np.False_)
        if self._program.retry is not None and is_unsure.any():
            retry = Runner(self._program.retry, self._where, self._trials, self._remedy)
            retry.widen(len(indices))
            for name, values in retry(indices[is_unsure]).items():
                results[name][..., is_unsure] = values
        return results

    def _compile(self, places: int) -> None:
        self._places, devices = places, self._where.devices
        static: Any = {"trial": self._program.trial, "vectorize": self._vectorize}
        static["devices"] = devices
        self._compiled = compiled(_chunk, *self._arguments([np.arange(0)] * len(devices)), **static)
        self.size = self._compiled.size
        self.width = jax.tree.leaves(self._compiled.shapes)[0].shape[0] // len(devices)

    def _arguments(self, shares: list[np.ndarray]) -> tuple[PyTree, ...]:
        """Those of `_chunk`, for each device's share of the trials."""
        indices = np.concatenate([np.pad(each, (0, self._places - len(each))) for each in shares])
        by_device: Any = indices.astype(np.int32), np.array(list(map(len, shares)), np.int32)
        if len(shares) > 1:
            sharding = NamedSharding(_mesh(self._where.devices), _BY_DEVICE)
            by_device = [
                jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
                for whole in by_device
            ]
        return self._program.parameters, self._key, *by_device

    def _run_chunk(self, indices: np.ndarray) -> PyTree:
        shares = np.array_split(indices, len(self._where.devices))
        # Gathered only once they are ready: on CPU a collective that waits long aborts.
        results = jax.block_until_ready(self._compiled(*self._arguments(shares)))
        if self._where.spans_hosts:
            results = multihost_utils.process_allgather(results, tiled=True)
        is_used = np.concatenate([np.arange(self.width) < len(each) for each in shares])
        return jax.tree.map(lambda array: np.moveaxis(np.asarray(array)[is_used], 0, -1), results)

    @standard_arithmetic
    def _run_plainly(self, indices: np.ndarray) -> PyTree:
        trial, parameters = self._program.trial, self._program.parameters
        with on_one_device():
            if self._program.on_host:
                results = [trial(parameters, index) for index in indices.tolist()]
            else:
                parameters = jax.tree.map(jnp.asarray, parameters)
                results = [trial(parameters, self._key, i, False) for i in indices.astype(np.int32)]
        return jax.tree.map(lambda *arrays: np.stack(arrays, axis=-1), *results)

    def _run_blocks(self, indices: np.ndarray) -> PyTree:
        program, size = self._program, self._program.block or 1
        blocks = np.unique(indices // size)
        with on_one_device():
            whole = joined([program.trial(program.parameters, k) for k in blocks.tolist()])
        return jax.tree.map(lambda array: array[..., indices - blocks[0] * size], whole)


def power_of_two_below(number: float) -> int:
    return 1 << max(0, math.floor(math.log2(number)))


def _mesh(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(devices), ("trials",))


def _chunk(*arguments: PyTree, trial: Trial, devices: tuple[Any, ...], vectorize: bool) -> PyTree:
    share = functools.partial(_one_share, trial, vectorize)
    if len(devices) == 1:
        return share(*arguments)
    return jax.shard_map(
        share,
        mesh=_mesh(devices),
        in_specs=(_SHARED, _SHARED, _BY_DEVICE, _BY_DEVICE),
        out_specs=_BY_DEVICE,
        check_vma=False,  # the loops' states start alike on every device, and then differ
    )(*arguments)


def _one_share(
    trial: Trial, vectorize: bool, parameters: PyTree, key: Array, indices: Array, counts: Array
) -> PyTree:
    """The trials named by the first `counts[0]` indices. Large results leave room for fewer."""

    def one(index: Array) -> PyTree:
        return trial(parameters, key, index, vectorize)

    if vectorize:
        return jax.vmap(one)(indices)

    def room(shapes: PyTree) -> int:
        return power_of_two_below(_CHUNK_RESULT_BYTES / (size_in_bytes(shapes) + 1))

    return scan_first(lambda _, index: (None, one(index)), None, indices, counts[0], room)


_CPU_SECONDS, _ACCELERATOR_SECONDS = 0.5, 5.0  # that a chunk should take
_FEW_TRIALS = 128  # an accelerator takes so many at once, unless there is a checkpoint to keep


class Pace:
    """Chunks start with one trial for each device, and follow the time that the last one took.

    Attributes:
        chunk: the number of trials in the next one.
        workers: how many run at once.
        blas_threads: what is left for each of those. On top of ours, BLAS threads make small
            factorisations several times slower. Their number can change the rounding, so it must
            not depend on how many trials there are.
    """

    def __init__(self, where: Target, runners: list[Runner], trials: int, is_kept: bool) -> None:
        self._is_cpu, self._lanes = where.is_cpu, len(where.devices)
        self._widest = max(runner.widest for runner in runners) * self._lanes
        self._seconds: float | None = None
        is_short = not (where.is_cpu or is_kept) and trials <= _FEW_TRIALS * self._lanes
        self.chunk = min(trials, self._widest) if is_short else self._lanes
        # Several devices already work side by side, but one CPU device needs a thread per core.
        self.workers = 1
        if where.is_cpu and self._lanes == 1 and not is_jit_disabled():
            size = max(1, *(runner.size for runner in runners))
            self.workers = max(1, min(cores(), int(memory.working_budget(on_host=True) // size)))
        busy = self.workers * (self._lanes if where.is_cpu else 1)
        self.blas_threads = max(1, cores() // busy)

    def adapt(self, trials: int, seconds: float, remaining: int) -> None:
        each = trials / self._lanes / max(seconds, 1e-9)  # per device and second
        if self._is_cpu:
            # Less than a fair share of the rest, so that the workers finish together.
            share = -(-remaining // (self._lanes * (2 * self.workers - 1)))
            width = max(1, min(int(_CPU_SECONDS * each), share))
        else:
            # A few trials take an accelerator as long as one, so even slow chunks are widened.
            self._seconds = self._seconds or max(_ACCELERATOR_SECONDS, 4 * seconds)
            width = max(self.chunk // self._lanes, power_of_two_below(self._seconds * each))
        self.chunk = min(width * self._lanes, self._widest)

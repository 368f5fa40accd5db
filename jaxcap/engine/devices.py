"""A program made ready for chunks of trials, sharded over the devices of all hosts."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcap.core.checks import seed_key
from jaxcap.core.tracing import is_jit_disabled
from jaxcap.core.types import PyTree
from jaxcap.engine import memory
from jaxcap.engine.compiling import compiled
from jaxcap.engine.experiment import Program, Trial, joined
from jaxcap.engine.hosts import chosen_devices, is_spread, on_one_device

_SHARED, _BY_DEVICE = PartitionSpec(), PartitionSpec("trials")
_CPU_WIDTH, _ACCELERATOR_WIDTH = 128, 1024
_CHUNK_RESULT_BYTES = 2**24


def on_accelerator() -> bool:
    return chosen_devices()[0].platform != "cpu"


class Layout(NamedTuple):
    """Each device has room for `width` trials, which it vmaps or else takes one by one."""

    devices: tuple[Any, ...]
    width: int
    vectorize: bool


class Runner:
    """Compiles a program when made, and then gives the NumPy results of any of its trials.

    Attributes:
        layout: the widest that fits in memory.
        size: the bytes that one chunk needs on each device.
    """

    def __init__(self, program: Program, trials: int, remedy: str) -> None:
        self._program, self._trials, self._remedy = program, trials, remedy
        self._key = seed_key(program.seed)
        self._is_compiled = not (program.on_host or is_jit_disabled())
        if not self._is_compiled:
            # Hosts repeat such trials, and must all take chunks of the same size.
            devices = chosen_devices() if is_spread() else chosen_devices()[:1]
            self.layout, self.size = Layout(devices, _CPU_WIDTH, vectorize=False), 0
            return
        self._choose_layout()
        memory.check(self.size, "one trial needs", remedy)

    def __call__(self, indices: np.ndarray) -> PyTree:
        """The results of these trials, with the trial as the last axis."""
        room = self.layout.width * len(self.layout.devices)
        run = self._run_chunk if self._is_compiled else self._run_plainly
        results = joined([run(indices[at : at + room]) for at in range(0, len(indices), room)])
        if self._program.retry is not None and (is_unsure := results["is_unsure"].copy()).any():
            again = type(self)(self._program.retry, self._trials, self._remedy)(indices[is_unsure])
            for name, values in again.items():
                results[name][..., is_unsure] = values
        return results

    def _choose_layout(self) -> None:
        program, devices, vectorize = self._program, chosen_devices(), on_accelerator()
        shapes = result_shapes(program.trial, vectorize, program.parameters, self._key)
        self._check_results(shapes)
        if not vectorize:
            self._compile(Layout(devices, cpu_width(_CHUNK_RESULT_BYTES, shapes), vectorize=False))
            return
        # A power of two, so that a new trial count seldom compiles.
        share = 1 << ((self._trials - 1) // len(devices)).bit_length()
        self._compile(Layout(devices, min(share, _ACCELERATOR_WIDTH), vectorize=True))
        while self.layout.width > 1 and self.size > memory.working_budget():
            width = _power_of_two_below(self.layout.width * memory.working_budget() / self.size)
            self._compile(self.layout._replace(width=width))
        if self.size > memory.limit():
            self._compile(Layout(devices, 1, vectorize=False))

    def _check_results(self, shapes: PyTree) -> None:
        remedy = "use fewer trials, or keep less of each"
        memory.check(_bytes(shapes) * self._trials, "the results need", remedy, on_host=True)

    def _compile(self, layout: Layout) -> None:
        self.layout = layout
        arguments, _ = self._arguments(np.arange(0))
        self._compiled = compiled(_chunk, *arguments, trial=self._program.trial, layout=layout)
        self.size = self._compiled.size(*arguments)

    def _arguments(self, indices: np.ndarray) -> tuple[tuple[PyTree, ...], np.ndarray]:
        """Those of `_chunk`, and which of its places hold a trial."""
        devices, width, _ = self.layout
        shares = np.array_split(indices, len(devices))
        counts = np.array([len(share) for share in shares], np.int32)
        is_used = (np.arange(width) < counts[:, None]).ravel()
        places = np.zeros(len(is_used), np.int32)
        places[is_used] = indices
        by_device: Any = places, counts
        if len(devices) > 1:
            sharding = NamedSharding(_mesh(devices), _BY_DEVICE)
            by_device = [
                jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
                for whole in by_device
            ]
        return (self._program.parameters, self._key, *by_device), is_used

    def _run_chunk(self, indices: np.ndarray) -> PyTree:
        arguments, is_used = self._arguments(indices)
        # Gathered only once they are ready: on CPU a collective that waits long aborts.
        results = jax.block_until_ready(self._results(*arguments))
        if is_spread():
            results = multihost_utils.process_allgather(results, tiled=True)
        return jax.tree.map(lambda array: np.moveaxis(np.asarray(array)[is_used], 0, -1), results)

    def _results(self, parameters: PyTree, *common: Array) -> PyTree:
        return self._compiled.run(parameters, *common)

    def _run_plainly(self, indices: np.ndarray) -> PyTree:
        trial, parameters = self._program.trial, self._program.parameters
        with on_one_device():
            if not self._program.on_host:
                parameters = jax.tree.map(jnp.asarray, parameters)
            results = [trial(parameters, self._key, i, False) for i in indices.astype(np.int32)]
        return jax.tree.map(lambda *arrays: np.stack(arrays, axis=-1), *results)


def result_shapes(trial: Trial, vectorize: bool, parameters: PyTree, key: Array) -> PyTree:
    return one_trial.eval_shape(trial, vectorize, parameters, key, np.int32(0))


def cpu_width(room: int, shapes: PyTree) -> int:
    """How many trials with results of these shapes go into a chunk of so many bytes."""
    return min(_CPU_WIDTH, _power_of_two_below(room / (_bytes(shapes) + 1)))


def _bytes(shapes: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _power_of_two_below(number: float) -> int:
    return 1 << max(0, math.floor(math.log2(number)))


def _mesh(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(devices), ("trials",))


@functools.partial(jax.jit, static_argnums=(0, 1))
def one_trial(
    trial: Trial, vectorize: bool, parameters: PyTree, key: Array, index: Array
) -> PyTree:
    """Under `jit`, so that finding its shapes and compiling it share one trace."""
    return trial(parameters, key, index, vectorize)


def _chunk(*arguments: PyTree, trial: Trial, layout: Layout) -> PyTree:
    share = functools.partial(_one_share, trial, layout.vectorize)
    if len(layout.devices) == 1:
        return share(*arguments)
    return jax.shard_map(
        share,
        mesh=_mesh(layout.devices),
        in_specs=(_SHARED, _SHARED, _BY_DEVICE, _BY_DEVICE),
        out_specs=_BY_DEVICE,
        check_vma=False,  # the loops' states start alike on every device, and then differ
    )(*arguments)


def _one_share(
    trial: Trial, vectorize: bool, parameters: PyTree, key: Array, indices: Array, counts: Array
) -> PyTree:
    """The trials named by the first `counts[0]` indices."""
    one = functools.partial(one_trial, trial, vectorize, parameters, key)
    if vectorize:
        return jax.vmap(one)(indices)
    return one_by_one(lambda place: one(jnp.asarray(indices)[place]), len(indices), counts[0])


def one_by_one(at: Callable[[Array], PyTree], width: int, count: Array) -> PyTree:
    """The results at the first `count` of `width` places. That count never compiles again."""

    def add(place: Array, results: PyTree) -> PyTree:
        return jax.tree.map(
            lambda stack, new: lax.dynamic_update_index_in_dim(stack, new, place, 0),
            results,
            at(place),
        )

    shapes = jax.eval_shape(at, count)
    empty = jax.tree.map(lambda a: jnp.zeros((width, *a.shape), a.dtype), shapes)
    return lax.fori_loop(jnp.int32(0), count, add, empty)

"""One compiled call over a chunk of trials, sharded over the devices of all hosts."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcap.core.precision import computing_in
from jaxcap.engine.hosts import pinned_device

# (settings, key, trial index, vectorize) -> a pytree of arrays
Trial = Callable[[Any, Array, Array, bool], Any]

_SHARED, _BY_DEVICE = PartitionSpec(), PartitionSpec("trials")


def chosen_devices() -> tuple[Any, ...]:
    """All of them, unless `jax.default_device` names one."""
    pinned = pinned_device()
    if pinned is None:
        return tuple(jax.devices())
    return (jax.local_devices(backend=pinned)[0] if isinstance(pinned, str) else pinned,)


def on_one_device() -> AbstractContextManager[Any]:
    """A scope for work that other processes may not be doing."""
    return jax.default_device(pinned_device() or jax.local_devices()[0])


def on_accelerator() -> bool:
    return chosen_devices()[0].platform != "cpu"


class Layout(NamedTuple):
    """Each device has room for `width` trials, which it vmaps or else takes one by one."""

    devices: tuple[Any, ...]
    width: int
    vectorize: bool


def run_chunk(
    trial: Trial, layout: Layout, settings: Any, key: Array, dtype: Any, indices: np.ndarray
) -> Any:
    """The results of these trials as NumPy arrays, with the trial as the last axis."""
    devices, width, _ = layout
    counts = np.array([len(share) for share in np.array_split(indices, len(devices))], np.int32)
    is_used = (np.arange(width) < counts[:, None]).ravel()
    seats = np.zeros(len(is_used), np.int32)
    seats[is_used] = indices

    chunk = _compiled_chunk(on_cpu=devices[0].platform == "cpu")
    with computing_in(dtype):
        if len(devices) == 1:
            with jax.default_device(devices[0]):
                results = chunk(trial, layout, settings, key, seats, counts)
        else:
            sharding = NamedSharding(_mesh(devices), _BY_DEVICE)
            shards = (
                jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
                for whole in (seats, counts)
            )
            # Gathered only once they are ready: on CPU a collective that waits long aborts.
            results = jax.block_until_ready(chunk(trial, layout, settings, key, *shards))
            if not sharding.is_fully_addressable:
                results = multihost_utils.process_allgather(results, tiled=True)
        return jax.tree.map(lambda array: np.moveaxis(np.asarray(array)[is_used], 0, -1), results)


def _mesh(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(devices), ("trials",))


def _chunk(trial: Trial, layout: Layout, *arguments: Any) -> Any:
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
    trial: Trial, vectorize: bool, settings: Any, key: Array, indices: Array, counts: Array
) -> Any:
    """The trials named by the first `counts[0]` indices. That count never compiles again."""
    one = jax.jit(lambda index: trial(settings, key, index, vectorize))
    if vectorize:
        return jax.vmap(one)(indices)

    def add(place: Array, results: Any) -> Any:
        return jax.tree.map(lambda a, new: a.at[place].set(new), results, one(indices[place]))

    shapes = one.eval_shape(counts[0])
    empty = jax.tree.map(lambda a: jnp.zeros((len(indices), *a.shape), a.dtype), shapes)
    return lax.fori_loop(jnp.int32(0), counts[0], add, empty)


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
    return jax.jit(_chunk, static_argnames=("trial", "layout"), compiler_options=options)

"""Random numbers that do not depend on the dtype or on JAX's x64 setting.

A longer draw extends a shorter one along the first axis, which is what nests the sets.
"""

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import whole_number
from jaxcap.core.types import is_key, is_transformed


def released_streams() -> AbstractContextManager[Any]:
    """A scope that fixes JAX's layout of random bits, on which seeds and nested sets depend.

    JAX reads that setting again when it compiles, which in the user's own `jit` is outside it.
    """
    if not jax.threefry_partitionable.value and is_transformed():
        raise ValueError(
            "under your own jit, jaxcap needs jax_threefry_partitionable=True, JAX's default; "
            "without it a larger pattern set would not extend a smaller one"
        )
    return jax.threefry_partitionable(True)


def signs(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """±1 with equal odds, 32 from each random word."""
    *rows, columns = shape
    words = jax.random.bits(key, (*rows, -(-columns // 32), 1), jnp.uint32)
    bits = (words >> jnp.arange(32, dtype=jnp.uint32)) & 1
    return (2 * bits.astype(dtype) - 1).reshape(*rows, -1)[..., :columns]


def normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    return jax.random.normal(key, shape, jnp.float32).astype(dtype)


def coin(key: Array, shape: tuple[int, ...], chance: Any) -> Array:
    return jax.random.uniform(key, shape, jnp.float32) < jnp.float32(chance)


def as_key(key: Any) -> Array:
    """A typed JAX key. None means a fixed key."""
    if key is None:
        return seed_key(0)
    if isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(jax.device_put(key))
    if not is_key(key) or key.shape != ():
        raise ValueError(f"key must be one JAX key, such as jax.random.key(0), not {key!r}")
    return key


def as_seed(seed: Any) -> int:
    return whole_number("seed", seed, least=0, most=2**63 - 1)


def seed_key(seed: Any) -> Array:
    """As `jax.random.key`, but with all 64 bits of the seed also when x64 is off."""
    words = divmod(as_seed(seed), 2**32)
    return jax.random.wrap_key_data(jax.device_put(np.array(words, np.uint32)), impl="threefry2x32")

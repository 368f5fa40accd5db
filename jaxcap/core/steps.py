"""Values that have no derivative, although JAX would give them one of zero, as steps do."""

import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxcap.core.types import PyTree, is_float, is_traced

_ADVICE = "differentiate jaxcap.theory.predict or a smooth measure, or take differences over a grid"


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def decisive(what: str, value: Any) -> Any:
    """Mark `value` as deciding something discrete, so that differentiating it is an error."""
    return value


@decisive.defjvp
def _refuse(what: str, *_: Any) -> NoReturn:
    raise TypeError(f"the result changes in steps with {what}, so it has no derivative; {_ADVICE}")


def counted(name: str, count: Array, causes: PyTree) -> Array:
    """`count`, with no derivative in `causes`: `grad` raises, and forward mode gives NaN.

    Results that stand beside it keep their derivatives, so the error has to wait for the
    backward pass, which alone shows whether the count is used.
    """
    moving = [leaf for leaf in jax.tree.leaves(causes) if is_traced(leaf) and is_float(leaf)]
    return _counted(name, count, moving) if moving else count


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _counted(name: str, count: Array, causes: list[Array]) -> Array:
    return count


@_counted.defjvp
def _counted_jvp(name: str, primals: Any, tangents: Any) -> tuple[Array, Array]:
    count, moves = primals[0], [jnp.sum(each).astype(primals[0].dtype) for each in tangents[1]]
    move = jnp.broadcast_to(functools.reduce(jnp.add, moves), count.shape)
    return _counted(name, *primals), _no_slope.bind(move, name=name)


def _unknown(move: Array, name: str) -> Array:
    return jnp.full_like(move, jnp.nan)


def _refuse_if_used(cotangent: Any, _: Any, name: str) -> list[None]:
    if not isinstance(cotangent, ad.Zero):
        raise TypeError(f"{name} changes in steps, so it has no derivative; {_ADVICE}")
    return [None]


_no_slope = Primitive("no_slope")
_no_slope.def_impl(_unknown)
_no_slope.def_abstract_eval(lambda move, name: move)
mlir.register_lowering(_no_slope, mlir.lower_fun(_unknown, multiple_results=False))
ad.deflinear2(_no_slope, _refuse_if_used)
batching.defvectorized(_no_slope)


def singular(is_regular: Any, values: Any, otherwise: float) -> Array:
    """`jnp.where`, with a derivative of NaN where `otherwise` stands, if that entry is used."""
    is_regular, values = jnp.broadcast_arrays(is_regular, values * 1.0)
    return _singular(otherwise, is_regular, values)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _singular(otherwise: float, is_regular: Array, values: Array) -> Array:
    return jnp.where(is_regular, values, otherwise)


@_singular.defjvp
def _singular_jvp(otherwise: float, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _singular(otherwise, *primals), _guard.bind(tangents[1], primals[0])


def _guarded(move: Array, is_regular: Array) -> Array:
    return jnp.where(is_regular | (move == 0), move, jnp.nan)


def _guard_backwards(cotangent: Any, _: Any, is_regular: Array) -> list[Any]:
    return [_guard.bind(ad.instantiate_zeros(cotangent), is_regular), None]


def _guard_batches(arrays: Any, axes: Any) -> tuple[Array, int]:
    size = next(a.shape[k] for a, k in zip(arrays, axes, strict=True) if k is not None)
    return _guard.bind(*map(batching.bdim_at_front, arrays, axes, [size] * 2)), 0


_guard = Primitive("guard")
_guard.def_impl(_guarded)
_guard.def_abstract_eval(lambda move, is_regular: move)
mlir.register_lowering(_guard, mlir.lower_fun(_guarded, multiple_results=False))
ad.defjvp(_guard, lambda change, _, is_regular: _guard.bind(change, is_regular), None)
ad.primitive_transposes[_guard] = _guard_backwards
batching.primitive_batchers[_guard] = _guard_batches

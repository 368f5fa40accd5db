"""The two labels that a unit was trained on, and the way between them and ±1."""

import dataclasses
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import as_numbers, is_traced
from jaxcap.core.steps import counted
from jaxcap.core.tables import as_categories


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class Labels:
    """Those that stand for −1 and +1. They may be text, so `jit` does not trace them."""

    values: tuple[Any, Any]
    dtype: np.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.fromiter(self.values, object).astype(dtype or self.dtype)

    def __repr__(self) -> str:
        return repr(self.values)


# None stands for ±1. Traced labels are ±1 or 0/1, and an array says which.
KnownLabels: TypeAlias = Labels | Array | None


def labels_of(y: Any, mask: Any, rows: int) -> KnownLabels:
    """Those of a training set that has been checked."""
    if is_traced(*jax.tree.leaves(y)):
        y = jnp.asarray(y)
        if y.dtype == bool:
            return Labels((False, True), np.dtype(bool))
        has_bits = jnp.any(mask & (y == 0)) & ~jnp.any(mask & (y < 0))
        return jnp.array([has_bits - jnp.int32(1), 1], jnp.int32)
    if is_traced(mask):  # then the labels are ±1 or 0/1, and masked rows may hold anything
        values = as_numbers("y", y)
        mask = np.isin(values, (-1, 1) if np.any(values == -1) else (0, 1))
    names = as_categories("y", y, rows, np.asarray(mask))[0]
    if set(names.tolist()) <= {-1, 1} and names.dtype != bool:
        return None
    if len(names) == 1 and names[0] in (0, 1):
        names = np.array([0, 1], names.dtype)
    return Labels(tuple(names.tolist()), names.dtype) if len(names) == 2 else None


def as_labels(activations: Any, labels: KnownLabels) -> Any:
    """The label of each answer, which is the one for +1 where the activation is positive."""
    is_on = activations > 0
    if not isinstance(labels, Labels):
        off, on = (jnp.int32(-1), jnp.int32(1)) if labels is None else labels
        return jnp.where(is_on, on, off)
    if not is_traced(activations):
        return np.asarray(labels)[np.asarray(is_on, int)]
    if not _fits_in_jax(labels):
        raise TypeError(f"JAX cannot hold the labels {labels}; train on small numbers or booleans")
    off, on = np.asarray(labels)
    answers = jnp.where(is_on, on, off)
    return counted("predict", answers, activations) if labels.dtype.kind == "f" else answers


def _fits_in_jax(labels: Labels) -> bool:
    if labels.dtype.kind not in "biuf":
        return False
    narrowed = np.asarray(labels).astype(jax.dtypes.canonicalize_dtype(labels.dtype))
    return np.allclose(narrowed, labels.values) and narrowed[0] != narrowed[1]


def in_signs(y: Any, mask: Any, labels: KnownLabels, rows: int) -> Any:
    """±1 if `y` holds these labels. A `y` of ±1 or 0/1 speaks for itself, and stays as it is."""
    if not isinstance(labels, Labels):
        return y
    off, on = labels.values
    if is_traced(mask, *jax.tree.leaves(y)):
        if not _fits_in_jax(labels):
            return y
        y = jnp.asarray(y)
        return jnp.where(jnp.all(~mask | (y == off) | (y == on)), jnp.where(y == on, 1, -1), y)
    names, indices = as_categories("y", y, rows, np.asarray(mask))
    if not (unknown := [name for name in names.tolist() if name not in labels.values]):
        signs = np.zeros(rows)
        signs[np.asarray(mask)] = np.array([1 if k == on else -1 for k in names.tolist()])[indices]
        return signs
    if set(names.tolist()) <= {-1, 0, 1}:
        return y
    raise ValueError(f"y has the label {unknown[0]!r}, but the unit was trained on {labels}")

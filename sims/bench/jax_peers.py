"""What a JAX user would write without jaxcap: one masked problem for each set and load."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import qpax
from jax import Array

jax.config.update("jax_enable_x64", True)


def least_stabilities(rule: str, sets: np.ndarray, loads: np.ndarray) -> np.ndarray:
    return np.asarray(_RULES[rule](sets.astype(float), loads)).T


def _least(fit, z: Array, p: Array) -> Array:
    within = jnp.arange(len(z)) < p
    signed = z[:, :1] * z[:, 1:] * within[:, None]
    weights = fit(signed, within)
    return jnp.min(signed @ weights, where=within, initial=jnp.inf) / jnp.linalg.norm(weights)


def _least_squares(signed: Array, within: Array) -> Array:
    return jnp.linalg.lstsq(signed, within.astype(float))[0]


def _hard_margin(signed: Array, within: Array) -> Array:
    n = signed.shape[1]
    objective, equalities = (jnp.eye(n), jnp.zeros(n)), (jnp.zeros((0, n)), jnp.zeros(0))
    bounds = jnp.where(within, -1.0, 1.0)
    return qpax.solve_qp(*objective, *equalities, -signed, bounds, solver_tol=1e-7)[0]


@jax.jit
def _vmapped(sets: Array, loads: Array) -> Array:
    return jax.vmap(jax.vmap(partial(_least, _least_squares), (None, 0)), (0, None))(sets, loads)


@jax.jit
def _mapped(sets: Array, loads: Array) -> Array:
    """Not `vmap`, under which qpax's factorisations could deadlock JAX 0.10 on a CPU."""
    return jax.lax.map(lambda z: jax.lax.map(partial(_least, _hard_margin, z), loads), sets)


_RULES = {"pseudo_inverse": _vmapped, "max_stability": _mapped}

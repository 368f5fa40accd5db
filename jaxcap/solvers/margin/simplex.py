"""How many leading rows a half-space can hold, by the dual simplex method. It only proposes.

The weights give a field of exactly 1 to a basis of rows, in whose terms a tableau writes the
others. A row whose field is too small replaces one of the basis. If none will do, those rows
cancel, so the last of them is dropped and the search goes on. Rows must be in general position.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.numerics import linalg
from jaxcap.numerics.iterate import iterate

_SMALL = 1e-9


class Proposal(NamedTuple):
    size: Array
    weights: Array  # which store so many rows
    strengths: Array  # with which one more row cancels, if there is one more


class _State(NamedTuple):
    tableau: Array  # (other row, row of the basis)
    fields: Array  # of the other rows: the sums of the tableau's rows
    squares: Array  # and the sums of their squares
    costs: Array  # of raising each field of the basis. They stay positive, so nothing cycles
    basis: Array
    others: Array
    size: Array  # the rows from this one on are left out
    cancelling: Array  # the last rows that did so, or zeros
    is_running: Array


def longest_prefix(rows: Array) -> Proposal:
    """Of the y·x, which are more than their columns."""
    p, n = rows.shape
    tableau, indices = linalg.solve(rows[:n].T, rows[n:].T).T, jnp.arange(p, dtype=jnp.int32)
    start = _State(
        tableau=tableau,
        fields=tableau.sum(axis=1),
        squares=jnp.sum(tableau**2, axis=1),
        costs=jnp.ones(n, rows.dtype),
        basis=indices[:n],
        others=indices[n:],
        size=jnp.int32(min(2 * n, p)),
        cancelling=0 * indices[: n + 1],
        is_running=jnp.array(True),
    )
    end, _ = iterate(_step, start, lambda state: ~state.is_running, 20 * p)
    weights = linalg.solve(rows[end.basis], jnp.ones((n, 1), rows.dtype))
    shares = linalg.solve(rows[end.cancelling[1:]].T, -rows[end.cancelling[:1]].T)
    strengths = jnp.zeros(p, rows.dtype).at[end.cancelling].set(jnp.append(1, shares))
    return Proposal(end.size, weights[:, 0], strengths)


def _step(state: _State) -> _State:
    tableau, fields, squares, costs, basis, others, size, cancelling, _ = state
    # The steepest edge: the row that lacks most for its length.
    lacks = jnp.where((others < size) & (fields < 1 - _SMALL), (1 - fields) ** 2 / (1 + squares), 0)
    enters = lacks.argmax()
    row, is_short, is_dropped = tableau[enters], lacks[enters] > 0, basis >= size
    # A dropped row's field may move either way, so it is the first to leave.
    ratios = jnp.where(is_dropped, -jnp.abs(row), jnp.where(row > _SMALL, costs / row, jnp.inf))
    leaves = ratios.argmin()
    is_blocked = is_short & (ratios[leaves] == jnp.inf)
    is_pivot = is_short & ~is_blocked

    is_entering = is_pivot & (jnp.arange(len(others)) == enters)
    is_leaving = is_pivot & (jnp.arange(len(basis)) == leaves)
    column = tableau[:, leaves] + is_entering
    change = jnp.where(is_pivot, (row - is_leaving) / row[leaves], 0)
    involved = jnp.append(others[enters], basis)
    # Until some rows cancel, more are taken in, by about half the width of Cover's step.
    more = jnp.minimum(size + math.isqrt(len(basis)), len(basis) + len(others))
    following = jnp.where(is_short | cancelling.any(), size, more)
    return _State(
        tableau=tableau - jnp.outer(column, change),
        fields=fields - column * change.sum(),
        squares=squares + column * (column * (change @ change) - 2 * (tableau @ change)),
        costs=jnp.where(is_dropped[leaves], costs, costs - costs[leaves] * change),
        basis=jnp.where(is_leaving, others[enters], basis),
        others=jnp.where(is_entering, basis[leaves], others),
        size=jnp.where(is_blocked, involved.max(), following),
        cancelling=jnp.where(is_blocked, involved, cancelling),
        is_running=is_short | (following > size),
    )

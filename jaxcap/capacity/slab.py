"""Can a hyper-ridge realise one labelling? Branch and bound on the side of each outside point.

With the slab's half-width t as one more unknown, a point lies above the slab if h − t > 0 and below
it if −h − t > 0, where h = w·x + b. Once sides are chosen, that is plain separability in d + 2
dimensions. A node solves it for the sides chosen so far, and branches on the outside point that
lies deepest inside its slab. Each infeasible leaf has a certificate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.capacity.proofs import verdict
from jaxcap.core.norms import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Count
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers import margin

MAX_NODES = 100_000
_MAX_DEPTH = 256


class Outcome(NamedTuple):
    verdict: Array
    weights: Array
    bias: Array


class _Node(NamedTuple):
    sides: Array  # +1 above the slab, −1 below it, and 0 while not chosen
    start: margin.Start  # from its parent's solution


class _Search(NamedTuple):
    waiting: _Node  # a stack of them
    size: Array
    unit: Array
    is_found: Array
    has_doubt: Array  # some branch was left without a proof


def search(x: Array, y: Array, max_nodes: Count) -> Outcome:
    """`y` is +1 inside the slab, −1 outside, and 0 for rows that do not count."""
    p, one = len(x), jnp.ones_like(x[:, :1])
    width = jnp.zeros((1, x.shape[1] + 2), x.dtype).at[0, -1].set(1)
    rows = jnp.vstack([jnp.hstack([x, one, -one]), jnp.hstack([-x, -one, -one]), width])
    is_inside, depth = y > 0, min(p + 2, _MAX_DEPTH)

    def constraints(sides: Array) -> Patterns:
        faces = [jnp.where(is_inside, -1, sides == side) for side in (1, -1)]
        labels = jnp.concatenate([*faces, jnp.ones(1, int)]).astype(x.dtype)
        return Patterns(rows, labels, labels != 0)

    def visit(search: _Search) -> _Search:
        top = search.size - 1
        sides, start = jax.tree.map(lambda stack: stack[top], search.waiting)
        solution = margin.solve(constraints(sides), start=start)
        assert solution.start is not None
        gap, is_feasible = solution.gap, solution.gap.is_stored

        fields = x @ gap.weights[:-2] + gap.weights[-2]
        clearance = jnp.where((y < 0) & (sides == 0), jnp.abs(fields) - gap.weights[-1], jnp.inf)
        point = clearance.argmin()
        is_found = is_feasible & (clearance[point] > gap.lower / 1000)
        nearer = jnp.where(fields[point] < 0, -1, 1).astype(sides.dtype)
        # Above and below are mirror images, so the first point needs only one side.
        children = jnp.where(is_feasible, jnp.where(sides.any(), 2, 1), 0)
        is_full = top + children > depth
        waiting = search.waiting
        for place, side in enumerate((-nearer, nearer)):
            child = _Node(sides.at[point].set(side), solution.start)
            waiting = jax.tree.map(lambda s, c, at=top + place: s.at[at].set(c), waiting, child)
        has_doubt = search.has_doubt | is_full | ~(is_feasible | gap.is_impossible)
        return _Search(waiting, top + children * ~is_full, gap.weights, is_found, has_doubt)

    no_sides = jnp.zeros(p, jnp.int8)
    root = _Node(no_sides, margin.cold_start(constraints(no_sides)))
    stack = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (depth, *leaf.shape)), root)
    start = _Search(stack, jnp.ones((), int), width[0], jnp.array(False), jnp.array(False))
    end, _ = iterate(visit, start, lambda search: search.is_found | (search.size == 0), max_nodes)
    unit = end.unit / or_one(end.unit[-1])
    return Outcome(verdict(end.is_found, (end.size == 0) & ~end.has_doubt), unit[:-2], unit[-2])

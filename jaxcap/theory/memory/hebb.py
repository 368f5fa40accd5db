"""The replica-symmetric theory of Hebb's couplings, and of the dreaming kernel.

A node's field is m + σz, for the overlap m and a standard normal z. Given the ratio y = m/σ, the
load is explicit. So the retrieval branch is followed in y, and no equation is iterated.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax

from jaxcap.core.precision import epsilon, standard_arithmetic
from jaxcap.core.types import ArrayLike
from jaxcap.numerics.iterate import at_root, differentiated_as
from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    NODES,
    WEIGHTS,
    Values,
    density,
    elementwise,
    gaussian_nodes,
    peak,
    result,
    root,
    zero_or_above,
)
from jaxcap.theory._tracing import frozen, is_jax, never_traced, special, xp

T = TypeVar("T")

_TINY = 1e-7  # an overlap, or a temperature, that stands for zero
_LEAST_LOAD = 1e-20
ENDLESS_SLEEP = 1e4  # the kernel is then the projector, to 2e-4 in the capacity


class Retrieval(NamedTuple):
    """The state that a memory reaches from one of its patterns.

    Attributes:
        overlap: m, with that pattern. It is 0 where there is no retrieval state.
        q: the Edwards-Anderson order parameter. Without retrieval it is that of the spin glass or
            the paramagnet, and is NaN for the dreaming kernel.
        free_energy: per node, of the same state; NaN for the dreaming kernel.
        exists: whether there is a retrieval state.

    >>> jaxcap.theory.memory.retrieval([0.1, 0.2]).exists
    array([ True, False])
    """

    overlap: Values
    q: Values
    free_energy: Values
    exists: Values


class PhaseLines(NamedTuple):
    """Temperatures in the phase diagram of Hebb's couplings; NaN at a load that a line misses.

    Attributes:
        spinodal: below it, retrieval states exist.
        first_order: below it, they have a lower free energy than the spin glass.
        spin_glass: 1 + √α, above which there is only the paramagnet.

    >>> np.round(jaxcap.theory.memory.phase_lines(0.1), 3)
    array([0.315,   nan, 1.316])
    """

    spinodal: Values
    first_order: Values
    spin_glass: Values


@standard_arithmetic
def retrieval(alpha: ArrayLike, temperature: ArrayLike = 0.0, sleep: ArrayLike = 0.0) -> Retrieval:
    """The retrieval state of Hebb's couplings, or of the dreaming kernel. Replica-symmetric.

    Args:
        alpha: the loads.
        temperature: for the couplings XᵀX/N.
        sleep: as in `networks.store(patterns, "dreaming")`; 0 is Hebb's rule.

    Returns:
        A `Retrieval`, whose fields have the common shape of the arguments.

    >>> round(jaxcap.theory.memory.retrieval(0.05, temperature=0.4).overlap, 4)
    0.9662

    References:
        Amit, Gutfreund and Sompolinsky, Ann. Phys. 173, 30 (1987). Fachechi, Agliari and Barra,
        Neural Netw. 112, 24 (2019).
    """
    arguments = [
        *map(zero_or_above, ("alpha", "temperature", "sleep"), (alpha, temperature, sleep))
    ]
    if is_jax(arguments):
        overlap, q, free_energy = jnp.vectorize(_traced, signature="(),(),()->(),(),()")(*arguments)
    else:
        overlap, q, free_energy, *_ = elementwise(_retrieval, *arguments, outputs=5)
    return Retrieval(overlap, q, free_energy, overlap > 0)


@never_traced
def capacity(temperature: ArrayLike = 0.0, sleep: ArrayLike = 0.0) -> Values:
    """The largest load that has a retrieval state. Replica-symmetric.

    Args:
        temperature, sleep: as in `retrieval`.

    Returns:
        α_c, with the common shape of the arguments. It is 0 from a temperature of 1 on.

    >>> jaxcap.theory.memory.capacity(sleep=[0, 1, 1000]).round(4)
    array([0.1379, 0.3866, 1.0681])
    """
    return elementwise(
        _capacity, zero_or_above("temperature", temperature), zero_or_above("sleep", sleep)
    )


@never_traced
def phase_lines(alpha: ArrayLike) -> PhaseLines:
    """The three lines of Amit, Gutfreund and Sompolinsky's phase diagram. Replica-symmetric.

    Below a temperature of about 0.05 the first two bend back a little. There each gives the higher
    of its two temperatures.

    Args:
        alpha: the loads.

    Returns:
        `PhaseLines`, whose fields have the shape of `alpha`.

    >>> np.round(jaxcap.theory.memory.phase_lines(0.03), 3)
    array([0.65 , 0.479, 1.173])
    """
    loads = zero_or_above("alpha", alpha)
    lines = (
        elementwise(functools.partial(_temperature, line), loads)
        for line in (_capacity, first_order_load)
    )
    return PhaseLines(next(lines), next(lines), result(1 + np.sqrt(loads)))


class _State(NamedTuple):
    """Of numbers, which may be traced."""

    m: Any
    sigma: Any
    q: Any
    susceptibility: Any  # C = (1 − q)/T

    @classmethod
    def of(cls, m: Any, sigma: Any, temperature: Any) -> "_State":
        def cold() -> _State:
            c = 2 * density(m / sigma) / sigma
            return cls(m, sigma, 1 - temperature * c, c)

        def warm() -> _State:
            fields, weights = _fields(m, sigma, temperature)
            decay = xp.exp(-2 * abs(fields))
            rest = weights @ (4 * decay / (1 + decay) ** 2)
            return cls(m, sigma, weights @ xp.tanh(fields) ** 2, rest / temperature)

        return _either(temperature, cold, warm)

    def load(self, rest: Any) -> Any:
        """`rest` is 1/(1 + tw), the part of the crosstalk that dreaming leaves."""
        m, sigma, q, c = self
        crosstalk = q - m**2 + (rest * m) ** 2 + sigma**2 * (1 - rest) * (1 - rest - 2 * c)
        return (sigma * (1 - c)) ** 2 / crosstalk

    def free_energy(self, alpha: Any, temperature: Any) -> Any:
        m, sigma, q, c = self
        energy = alpha * (1 + temperature * xp.log1p(-c) - q / (1 - c)) + m**2 + sigma**2 * c
        size = m * special.erf(m / sigma / 2**0.5) + 2 * sigma * density(m / sigma)

        def softening() -> Any:  # T ln 2 cosh(h/T) is |h| plus this
            fields, weights = _fields(m, sigma, temperature)
            return temperature * weights @ xp.log1p(xp.exp(-2 * abs(fields)))

        return energy / 2 - size - _either(temperature, lambda: 0 * size, softening)

    def dream_mismatch(self, w: Any, sleep: Any) -> Any:
        """Dreaming acts through one more unknown, w, for which this is zero."""
        rest = 1 / (1 + sleep * w)
        return w - 1 + self.load(rest) * (1 - rest) / (1 - self.susceptibility)


def _either(temperature: Any, cold: Callable[[], T], warm: Callable[[], T]) -> T:
    """The limit T → 0 takes over where the quadrature would lose its digits."""
    if is_jax(temperature):
        return lax.cond(temperature < epsilon(temperature) ** 0.45, cold, warm)
    return cold() if temperature < _TINY else warm()


def _mean_state(m: Any, sigma: Any, temperature: Any) -> Any:
    def warm() -> Any:
        fields, weights = _fields(m, sigma, temperature)
        return weights @ xp.tanh(fields)

    return _either(temperature, lambda: special.erf(m / sigma / 2**0.5), warm)


def _effective(temperature: Any, sleep: Any, w: Any) -> Any:
    return temperature * (1 + sleep * w) / ((1 + sleep) * w**2)


def _fields(m: Any, sigma: Any, temperature: Any) -> tuple[np.ndarray, np.ndarray]:
    """(m + σz)/T and its weights. For plain numbers, it is quicker to leave out empty pieces."""
    if is_jax(m, sigma, temperature):
        return gaussian_nodes(sigma / temperature, m / temperature)
    bends = ((bend * temperature - m) / sigma for bend in (-20, 0, 20))
    edges = [-GAUSSIAN_REACH, *(z for z in bends if abs(z) < GAUSSIAN_REACH), GAUSSIAN_REACH]
    pieces = np.array([(low, high - low) for low, high in itertools.pairwise(edges)])
    z = pieces[:, :1] + pieces[:, 1:] * NODES
    return ((m + sigma * z) / temperature).ravel(), (pieces[:, 1:] * WEIGHTS * density(z)).ravel()


def _at_ratio(y: float, temperature: float) -> _State:
    def excess(m: float) -> float:
        return _mean_state(m, m / y, temperature) / m - 1

    m = scipy.special.erf(y / 2**0.5)
    if temperature >= _TINY:
        m = root(excess, _TINY, 1.1) if excess(_TINY) > 0 else _TINY
    return _State.of(m, m / y, temperature)


class _Place(NamedTuple):
    load: float
    state: _State
    w: float


def _on_branch(log_ratio: float, temperature: float, sleep: float) -> _Place:
    sleep = min(sleep, ENDLESS_SLEEP)

    def given(w: float) -> _Place:
        state = _at_ratio(np.exp(log_ratio), _effective(temperature, sleep, w))
        is_lost = state.m <= _TINY or state.susceptibility >= 1
        return _Place(0.0 if is_lost else state.load(1 / (1 + sleep * w)), state, w)

    def mismatch(w: float) -> float:
        load, state, _ = given(w)
        return state.dream_mismatch(w, sleep) if load else w - 1

    return given(root(mismatch, 1e-12, 1) if sleep else 1)


@functools.lru_cache(1024)
def _summits(temperature: float, sleep: float) -> list[tuple[float, float]]:
    """ln y and the load at each maximum of the load. Much dreaming can give two."""

    def load(log_ratio: float) -> float:
        return _on_branch(log_ratio, temperature, sleep)[0]

    if temperature >= 1:
        return []
    brackets = [(0.0, 1.5)]
    if sleep:
        grid = np.arange(0, np.log(20 * (1 + min(sleep, ENDLESS_SLEEP))), 0.25)
        loads = np.array([load(each) for each in grid])
        is_summit = (loads[1:-1] > loads[:-2]) & (loads[1:-1] >= loads[2:])
        brackets = list(zip(grid[:-2][is_summit], grid[2:][is_summit], strict=True))
    return [(place, load(place)) for place in (peak(load, *each) for each in brackets)]


def _capacity(temperature: float, sleep: float = 0.0) -> float:
    return max((load for _, load in _summits(temperature, sleep)), default=0.0)


def _retrieval(alpha: float, temperature: float, sleep: float) -> tuple[float, ...]:
    """m, q and the free energy, and then σ and w."""
    if np.isnan(alpha + temperature + sleep):
        return (np.nan,) * 5
    alpha = max(alpha, _LEAST_LOAD)
    if places := [place for place, load in _summits(temperature, sleep) if load >= alpha]:
        top = np.log(100 * (1 + min(sleep, ENDLESS_SLEEP)) / alpha**0.5)
        place = root(
            lambda each: _on_branch(each, temperature, sleep).load - alpha, places[-1], top
        )
        _, state, w = _on_branch(place, temperature, sleep)
    elif sleep:
        return 0.0, np.nan, np.nan, 1.0, 1.0
    else:
        state, w = _without_retrieval(alpha, temperature), 1.0
    free_energy = np.nan if sleep else state.free_energy(alpha, temperature)
    return state.m, state.q, free_energy, state.sigma, w


def _traced(alpha: Array, temperature: Array, sleep: Array) -> tuple[Array, ...]:
    """The host finds the state, and the equations that it solves give the derivatives."""

    def from_host(point: Array) -> Array:
        def solved(words: Array) -> np.ndarray:
            numbers = np.asarray(words).view(point.dtype).tolist()
            return np.array(_retrieval(*numbers), point.dtype).view(np.uint32)

        # As words of 32 bits, since a callback runs outside any scope of float64.
        shape, words = jnp.zeros(5, point.dtype).view(np.uint32), frozen(point).view(np.uint32)
        return jax.pure_callback(solved, shape, words, vmap_method="sequential").view(point.dtype)

    @standard_arithmetic
    def moving(point: Array) -> Array:
        # At a load of zero, the slope is taken just above it.
        point = point.at[0].add(frozen(jnp.maximum(epsilon(point) - point[0], 0)))
        m, q, _, sigma, w = from_host(point)
        is_ordered = q > 0  # or else the unknowns stay as they are
        found = jnp.stack([m, jnp.where(is_ordered, sigma, 0.5), w])
        m, sigma, w = jnp.where(
            is_ordered, at_root(_mismatch, found, point), jnp.stack([m, sigma, w])
        )
        alpha, temperature, sleep = point
        state = _State.of(m, sigma, _effective(temperature, jnp.minimum(sleep, ENDLESS_SLEEP), w))
        return jnp.stack([m, state.q, state.free_energy(alpha, temperature)])

    point = jnp.stack([alpha, temperature, sleep])
    return tuple(differentiated_as(moving, from_host(point)[:3], point))


def _mismatch(unknowns: Array, point: Array) -> Array:
    (m, sigma, w), (alpha, temperature, sleep) = unknowns, point
    sleep = jnp.minimum(sleep, ENDLESS_SLEEP)
    state = _State.of(m, sigma, effective := _effective(temperature, sleep, w))
    excess = sigma * (state.load(1 / (1 + sleep * w)) / alpha - 1)
    return jnp.stack([_mean_state(m, sigma, effective) - m, excess, state.dream_mismatch(w, sleep)])


def _without_retrieval(alpha: float, temperature: float) -> _State:
    """The spin glass, or above its line the paramagnet."""

    def excess(sigma: float) -> float:
        state = _State.of(0.0, sigma, temperature)
        return sigma * (1 - state.susceptibility) / state.q**0.5 - alpha**0.5

    if temperature > 1 + alpha**0.5 or excess(_TINY) >= 0:
        return _State.of(0.0, _TINY, temperature)._replace(q=0.0)
    return _State.of(0.0, root(excess, _TINY, 2 + alpha**0.5), temperature)


@functools.lru_cache(1024)
def first_order_load(temperature: float) -> float:
    """Where the retrieval state of Hebb's couplings has the spin glass's free energy."""

    def advantage(log_ratio: float) -> float:
        alpha, state, _ = _on_branch(log_ratio, temperature, 0.0)
        glass = _without_retrieval(alpha, temperature)
        return glass.free_energy(alpha, temperature) - state.free_energy(alpha, temperature)

    if temperature >= 1:
        return 0.0
    return _on_branch(root(advantage, _summits(temperature, 0.0)[0][0], 3), temperature, 0.0)[0]


@functools.cache
def _turning_point(line: Callable[[float], float]) -> float:
    return peak(line, 0, 0.15)


def _temperature(line: Callable[[float], float], alpha: float) -> float:
    """The higher temperature at which a line has this load."""
    turn, near_one = _turning_point(line), 0.999
    if alpha > line(turn):
        return np.nan
    if alpha <= line(near_one):  # there the load is quadratic in 1 − T
        return 1 - (1 - near_one) * (alpha / line(near_one)) ** 0.5
    return root(lambda temperature: line(temperature) - alpha, turn, near_one)

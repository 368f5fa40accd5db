"""What the equations and the simulations share: the overlaps, a model, and the rates."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import Snapshot, check_elementwise, snapshot
from jaxcap.core.checks import nan_unless, non_negative
from jaxcap.core.data import as_numbers, check_finite
from jaxcap.core.precision import epsilon
from jaxcap.core.types import PyTree, Scalar, is_traced, is_transformed
from jaxcap.numerics import linalg
from jaxcap.numerics.linalg import symmetric_root


class Overlaps(NamedTuple):
    """The state of K students and M teachers. With one of each, Q and R may be plain numbers.

    A start without Q and R has the usual random students, as in `Overlaps(T=np.diag([1, 2, 3]))`.

    Attributes:
        Q: between the students, with shape (K, K).
        R: between students and teachers, with shape (K, M).
        T: between the teachers; by default the identity.
        v: the students' second layer; by default ones.
        a: the teachers' second layer; by default ones.

    >>> start = jaxcap.online.Overlaps(Q=1.0, R=0.0)
    >>> curve = jaxcap.online.predict(jaxcap.online.perceptron(), [0], start=start)
    >>> round(float(curve.error[0]), 6)
    0.5
    """

    Q: Any = None
    R: Any = None
    T: Any = None
    v: Any = None
    a: Any = None


def checked_overlaps(start: Overlaps, students: int, teachers: int) -> Overlaps:
    """With every field as an array of its full shape."""
    if not isinstance(start, Overlaps):
        raise ValueError("start must be made as in online.Overlaps(Q, R)")
    overlaps = np.eye(students), np.zeros((students, teachers)), np.eye(teachers)
    usual = Overlaps(*overlaps, np.ones(students), np.ones(teachers))
    parts = []
    for name, given, default in zip(Overlaps._fields, start, usual, strict=True):
        part = default if given is None else as_numbers(name, given)
        part = part.reshape(default.shape) if part.size == default.size == 1 else part
        if part.shape != default.shape:
            raise ValueError(
                f"for {students} students and {teachers} teachers, {name} must have shape "
                f"{default.shape}, not {part.shape}"
            )
        check_finite(name, part)
        parts.append(part.astype(float) if is_traced(part) else np.array(part, float))
    start = Overlaps(*parts)
    whole = covariance(start)
    if is_traced(whole):  # what a plain call refuses becomes NaN
        whole = jax.lax.stop_gradient(whole)
        return start._replace(Q=nan_unless(_is_covariance(whole, linalg.eigh), start.Q))
    if not _is_covariance(whole, np.linalg.eigh):
        raise ValueError(
            "no vectors have these overlaps: [[Q, R], [Rᵀ, T]] must be symmetric and positive "
            "semi-definite"
        )
    return start


def has_students(start: Overlaps | None) -> bool:
    return start is not None and not (start.Q is None and start.R is None)


def _is_covariance(matrix: Any, eigh: Callable[[Any], Any]) -> Any:
    rounding = max(1e-6, 8 * epsilon(matrix) * len(matrix)) * abs(matrix).max()
    return (abs(matrix - matrix.T).max() <= rounding) & (eigh(matrix)[0][0] >= -rounding)


def covariance(state: Overlaps) -> Any:
    """That of the students' fields, and then the teachers'."""
    xp = jnp if is_traced(*state[:3]) else np
    return xp.block([[state.Q, state.R], [state.R.T, state.T]])


def coordinates(start: Overlaps) -> tuple[np.ndarray, np.ndarray]:
    """The students and the teachers over √N, in a basis whose first M vectors span the teachers."""
    teachers = symmetric_root(start.T)
    along = start.R @ np.linalg.pinv(teachers, rcond=1e-7)
    return np.hstack([along, symmetric_root(start.Q - along @ along.T)]), teachers


def random_coordinates(
    rng: np.random.Generator, n: int, students: int, teachers: int
) -> np.ndarray:
    """Those of students with standard normal weights, by Bartlett's decomposition."""
    rows = np.tril(rng.standard_normal((students, teachers + students)), teachers - 1)
    units = np.arange(students)
    rows[units, teachers + units] = np.sqrt(rng.chisquare(n - teachers - units))
    return rows / n**0.5


# A number, or a JAX function of α.
Schedule: TypeAlias = Scalar | Callable[[Array], Scalar]
_UNROLLED = 12


def of_one_number(name: str, function: Callable[..., Any], dtype: Any, *keywords: str) -> Snapshot:
    """A user's function of one number, as it is now."""
    number = jax.ShapeDtypeStruct((), dtype)
    numbers = dict.fromkeys(keywords, number)
    return snapshot(check_elementwise(name, function, (), **numbers), number, **numbers)


class Rates(NamedTuple):
    rate: Any
    output_rate: Any
    weight_decay: Any

    def traced(self, dtype: Any) -> "Rates":
        """Checked, with a snapshot in place of each schedule."""
        named = self._asdict().items()
        rates = Rates(
            *(of_one_number(k, v, dtype) if callable(v) else non_negative(k, v) for k, v in named)
        )
        if any(map(callable, rates)) and not is_transformed(rates):
            first = call(Rates.at, rates, np.zeros((), dtype), optimise=False)
            if bad := [
                name for name, value in first._asdict().items() if not np.isfinite(value.item())
            ]:
                raise ValueError(f"{bad[0]} is not finite at α = 0; shift it, as in 1/(1 + α)")
        return rates

    def at(self, alpha: Array) -> "Rates":
        return Rates(
            *(jnp.asarray(each(alpha) if callable(each) else each, alpha.dtype) for each in self)
        )


class Example(NamedTuple):
    """One example as the network meets it. The last axis of each array is the trial."""

    students: Array  # their fields
    teachers: Array
    squares: Array  # the diagonal of Q
    v: Array
    a: Array
    noise: Array  # a standard normal
    rapidity: Any  # artanh ρ by the equations, for a rule that needs it


class Model(abc.ABC):
    """A student, its teacher and its rule, as `perceptron`, `committee` and `oja` make them.

    It is a pytree, so its noise can be traced.

    >>> jaxcap.online.committee(students=3)
    committee(students=3, teachers=2, activation='erf', noise=0.0)
    """

    students: int = 1
    teachers: int = 1

    @abc.abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The "name" of the function that makes it, and that function's arguments."""

    def _traced(self, dtype: Any) -> "Model":
        """With a snapshot in place of any function of the user's."""
        return self

    def _check(self, start: Overlaps) -> None:  # noqa: B027
        """Refuse a start that this model cannot have."""

    # The equations, in whichever variables suit them.

    def _usual_start(self) -> Overlaps:
        return Overlaps(1.0, 0.0)

    def _trap(self, start: Overlaps) -> str | None:
        """Why the equations can never leave their plateau from this start, if so."""
        return None

    def _can_amplify_rounding(self) -> bool:
        """Whether it has a plateau, which it leaves as a tiny difference between units grows."""
        return False

    def _has_equations(self) -> bool:
        return True

    def _tolerance(self, dtype: Any) -> float:
        return 1e-10 if dtype == np.float64 else 2e-6

    @abc.abstractmethod
    def _variables(self, start: Overlaps) -> PyTree: ...

    @abc.abstractmethod
    def _drift(self, variables: PyTree, start: Overlaps, rates: Rates) -> PyTree:
        """The variables' derivatives in α."""

    @abc.abstractmethod
    def _observed(self, variables: PyTree, start: Overlaps) -> tuple[Array, Overlaps]:
        """The error and the overlaps."""

    # The simulations.

    @abc.abstractmethod
    def _learn(self, example: Example) -> tuple[Array, Array]:
        """F over the rate, and N times the change of v over its rate."""

    def _sampled_error(self, students: Array, teachers: Array, state: Overlaps) -> Array:
        """From the fields of fresh inputs, which are along the last axis."""
        return self._observed(self._variables(state), state)[0]

    def _has_diverged(self, error: Array, state: Overlaps) -> Array:
        return ~jnp.isfinite(error + state.Q.sum())

    def _is_scale_free(self) -> bool:
        """Whether a longer student takes steps that are longer in proportion."""
        return False

    def _needs_overlap(self) -> bool:
        return False

    def _spike(self) -> Scalar | None:
        """The inputs' extra variance along the teacher. A student then keeps Q = 1."""
        return None

    def __repr__(self) -> str:
        options = self._settings()
        name = options.pop("name")
        return f"{name}({', '.join(f'{k}={v!r}' for k, v in options.items())})"


def total(terms: Array) -> Array:
    """The sum over the first axis. Written out, a short one fuses with its neighbours."""
    return sum(terms[1:], terms[0]) if len(terms) <= _UNROLLED else terms.sum(axis=0)

"""What the equations and the simulations need from a model, and the rates of learning."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import Snapshot, check_elementwise, snapshot
from jaxcap.core.checks import non_negative
from jaxcap.core.types import PyTree, Scalar, is_transformed
from jaxcap.online.overlaps import Overlaps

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

"""Tasks whose inputs have structure: mixtures of clouds, and random features."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxcap.compiling.snapshots import Snapshot, check_elementwise, snapshot
from jaxcap.core.checks import non_negative, positive
from jaxcap.core.fit import ON_INTERVALS, Fit
from jaxcap.core.norms import norm, unit_length
from jaxcap.core.random import normal, signs
from jaxcap.core.steps import decisive
from jaxcap.core.task import TEST_ROWS, DataModel, Draw, Sample, Task, held_out
from jaxcap.core.types import Scalar, is_traced, pytree, static
from jaxcap.tasks.inputs import LabelNoise, chance_above


def mixture(separation: Scalar = 1.0) -> Task:
    """A mixture of two Gaussians: x = y μ + z, with random ±1 labels y and standard normal z.

    Both labels are equally likely. The centre μ points in a new random direction in each trial, and
    is the sample's `teacher`. A sweep's `generalization_error` is the exact probability of
    mislabelling a fresh point. No unit does better than w = μ, whose error is Φ(−|μ|), where Φ is
    the standard normal distribution function.

    Args:
        separation: |μ|, the distance from the origin to each cloud's centre.

    Returns:
        A task for `sweep`, `capacity_curve` and `theory.predict`.

    >>> x, y, centre = jaxcap.tasks.mixture(separation=2.0).sample(jax.random.key(0), n=5, p=4000)
    >>> print(f"{jnp.linalg.norm(centre):.1f} {jnp.linalg.norm(y @ x) / 4000:.1f}")
    2.0 2.0

    References:
        Mignacco, Krzakala, Lu, Urbani and Zdeborová, ICML (2020).
    """
    return Mixture(non_negative("separation", separation))


@pytree
class Mixture(Task):
    separation: Scalar

    def _draw(self, key: Array, n: int, p: int, dtype: DTypeLike) -> Draw:
        input_key, label_key, centre_key = jax.random.split(key, 3)
        direction = unit_length(normal(centre_key, (n,), jnp.float32))
        y = signs(label_key, (p,), jnp.float32)
        # The random numbers are the same in both precisions, and the separation is not rounded.
        centre = jnp.asarray(self.separation, dtype) * direction.astype(dtype)
        x = y.astype(dtype)[:, None] * centre + normal(input_key, (p, n), dtype)
        return Draw(Sample(x, y.astype(dtype), centre), lambda fit, _: _error(fit, centre))

    def _counts_errors(self, n: int) -> bool:
        return False

    def _options(self) -> dict[str, Any]:
        return {"separation": self.separation}

    def _maker(self) -> Callable[..., Task]:
        return mixture

    def _model(self) -> DataModel:
        return DataModel("mixture", **self._options())


def _error(fit: Fit, centre: Array) -> Array:
    """In either cloud, the unit's field is Gaussian with the standard deviation |w|."""
    means = jnp.array([1, -1]) * (fit.weights @ centre) + fit.bias
    low, high = ON_INTERVALS[fit.unit]
    is_on = chance_above(low - means, norm(fit.weights))
    if high < math.inf:
        is_on -= chance_above(high - means, norm(fit.weights))
    return (1 - is_on[0] + is_on[1]) / 2


_BLOCK = 32  # latent inputs are drawn this many at a time
_MOST_LATENT = 10**6


def random_features(
    ratio: Scalar = 0.4,
    activation: Callable[[Array], Array] = jnp.sign,
    *,
    noise: Scalar = 0.0,
    sharpness: Scalar | None = None,
) -> Task:
    """The random features model, in which the student sees the inputs through a random layer.

    A teacher labels d latent inputs z. The student gets the N features x = σ(F z/√d), where F is a
    matrix and σ is the activation function.

    F, z and the teacher's weights are standard normal, and new in each trial. A sweep's
    `generalization_error` is the disagreement with the noiseless teacher on 2000 held-out
    patterns. A sample has no `teacher`, because the teacher's weights act on z and not on x.

    Args:
        ratio: d/N, the latent inputs per feature. d is rounded, and is at least 1.
        activation: σ, an elementwise JAX function. The theory needs an odd function.
        noise: as in `teacher`.
        sharpness: as in `teacher`.

    Returns:
        A task for `sweep`, `capacity_curve` and `theory.predict`.

    >>> task = jaxcap.tasks.random_features(ratio=0.1, activation=lambda u: u)
    >>> int(np.linalg.matrix_rank(task.sample(jax.random.key(0), n=30, p=50).x, tol=1e-3))
    3

    References:
        Gerace, Loureiro, Krzakala, Mézard and Zdeborová, ICML (2020).
    """
    check_elementwise("activation", activation, (2, 3))
    return RandomFeatures(
        positive("ratio", ratio), LabelNoise.checked(noise, sharpness), activation
    )


@pytree
class RandomFeatures(Task):
    ratio: Scalar
    labels: LabelNoise
    activation: Callable[[Array], Array] = static()
    traced: Snapshot | None = None  # takes the activation's place inside `jit`

    def _traced(self, n: int, p: int, dtype: DTypeLike) -> Task:
        if self.traced is not None:
            return self
        traced = snapshot(self.activation, jax.ShapeDtypeStruct((), dtype))
        return dataclasses.replace(self, activation=jnp.sign, traced=traced)

    def _draw(self, key: Array, n: int, p: int, dtype: DTypeLike) -> Draw:
        layer_key, train_key, test_key, noise_key = jax.random.split(key, 4)
        ratio = decisive("ratio", jnp.float32(self.ratio))
        latent = jnp.maximum(jnp.round(ratio * n), 1).astype(jnp.int32)
        train = _fields(layer_key, train_key, p, n + 1, latent)
        test = _fields(layer_key, test_key, TEST_ROWS, n + 1, latent)
        activation = self.activation if self.traced is None else jnp.vectorize(self.traced)
        features = activation(jnp.vstack([train, test])[:, 1:].astype(dtype))
        x, test_x = jnp.split(jnp.asarray(features, dtype), [p])
        y = self.labels.draw(noise_key, train[:, 0], 1.0)
        return Draw(
            Sample(x, y.astype(dtype)), held_out(test_x, test[:, 0]), jnp.isfinite(features).all()
        )

    def _check_size(self, n: int, p: int) -> None:
        if not is_traced(self.ratio) and self.ratio * n > _MOST_LATENT:
            raise ValueError(
                f"ratio × n gives {self.ratio * n:,.0f} latent inputs; the most is {_MOST_LATENT:,}"
            )

    def _options(self) -> dict[str, Any]:
        activation = {} if self.activation is jnp.sign else {"activation": self.activation}
        return {"ratio": self.ratio, **activation, **self.labels.options()}

    def _maker(self) -> Callable[..., Task]:
        return random_features

    def _model(self) -> DataModel:
        return DataModel("random_features", **self._options())


def _fields(layer_key: Array, input_key: Array, rows: int, units: int, latent: Array) -> Array:
    """The fields of `units` random units on `rows` latent inputs. Unit 0 is the teacher.

    The teacher's field has variance 1, and the others have it on average. The sum over the latent
    inputs runs in blocks, so that their number is no array's shape and a grid can vary it.
    """

    def add_block(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        fields, teacher_square = sums
        weights = normal(jax.random.fold_in(layer_key, block), (units, _BLOCK), jnp.float32)
        weights *= block * _BLOCK + jnp.arange(_BLOCK) < latent
        z = normal(jax.random.fold_in(input_key, block), (rows, _BLOCK), jnp.float32)
        return fields + z @ weights.T, teacher_square + weights[0] @ weights[0]

    zeros = jnp.zeros((rows, units), jnp.float32), jnp.float32(0)
    fields, teacher_square = lax.fori_loop(0, -(-latent // _BLOCK), add_block, zeros)
    variances = jnp.full(units, latent, jnp.float32).at[0].set(teacher_square)
    return fields / jnp.sqrt(variances)

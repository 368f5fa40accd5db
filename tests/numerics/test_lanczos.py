import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap.numerics import spectrum

pytestmark = pytest.mark.usefixtures("x64")


def test_a_well_separated_eigenvalue_needs_no_restart(monkeypatch):
    """These are the ones that Lanczos, in floating point, finds several times over."""
    monkeypatch.setattr(spectrum, "_RESTARTS", 1)
    rng = np.random.default_rng(0)
    values, start = rng.uniform(0, 1, (200, 50)), rng.uniform(0.5, 1, (200, 50))
    values[:, 0] = np.geomspace(10, 1e6, 200)
    vectors, converged = spectrum.dominant_eigenvectors(
        lambda v: v * values, start / np.linalg.norm(start, axis=1)[:, None], jnp.ones(200, bool)
    )
    assert converged.all()
    assert_allclose(np.abs(vectors), np.eye(50)[[0] * 200], atol=1e-10)

import jax.numpy as jnp
import numpy as np
import pytest

import jaxcap


@pytest.mark.parametrize("codes", [jaxcap.Status, jaxcap.networks.RecallStatus])
@pytest.mark.parametrize("as_array", [jnp.asarray, np.asarray])
def test_an_array_looks_up_its_status(codes, as_array):
    assert [codes(as_array(member.value)) for member in codes] == list(codes)
    with pytest.raises(ValueError, match="not a valid"):
        codes(as_array(99))

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxcap.numerics.iterate import iterate, iterate_recording


def doubled(value):
    return 2 * value


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(("cap", "expected"), [(0, (1, 0)), (3, (8, 3)), (50, (128, 7))])
def test_it_stops_when_done_or_at_the_cap(cap, expected, on_host):
    assert iterate(doubled, np.int32(1), lambda value: value > 100, cap, on_host) == expected


@pytest.mark.parametrize(("cap", "last"), [(50, 128), (6, 64)])
def test_it_records_at_the_given_times_and_repeats_the_last_state(cap, last):
    times = jnp.array([0, 2, 2, 5, 30])
    end, steps, records = iterate_recording(
        doubled, jnp.int32(1), lambda value: value > 100, cap, times, jnp.negative
    )
    assert (end, 2**steps) == (last, last)
    assert_array_equal(records, [-1, -4, -4, -32, -last])

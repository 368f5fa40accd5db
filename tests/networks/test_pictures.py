import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxcap.networks import recall, sanger, stabilities, store

ON = np.random.default_rng(0).random((4, 6, 6)) < 0.5


@pytest.mark.parametrize("values", [(0, 255), (100, 200), (-0.5, 0.25)])
def test_pictures_are_stored_and_recalled_in_their_shape(values):
    pictures = np.where(ON, values[1], values[0])
    couplings = store(pictures)
    assert_allclose(couplings, store(ON.reshape(4, 36)))
    assert stabilities(couplings, pictures).min() > 0
    cue = pictures[1].copy()
    cue[0, 0] = sum(values) - cue[0, 0]
    assert_array_equal(recall(couplings, cue).states, 2 * ON[1] - 1)
    assert_array_equal(recall(couplings, pictures).states, 2 * ON - 1)
    assert recall(couplings, pictures).status.shape == (4,)
    assert sanger(pictures, 1, max_steps=1).features.shape == (1, 36)


@pytest.mark.parametrize("dynamics", ["synchronous", "asynchronous"])
def test_masked_nodes_are_unknown(dynamics):
    pattern = [1, 1, 1, -1, -1, 1, 1, 1, 1, 1]
    cue = np.ma.array([1, 1, 1] + [0] * 7, mask=np.arange(10) >= 3)
    blank = np.ma.array(cue, mask=True)
    states = recall(store([pattern], "hebb"), [cue, blank], dynamics=dynamics).states
    assert_array_equal(states, [pattern, np.zeros(10)])


@pytest.mark.parametrize(
    ("cue", "message"),
    [([1, 0, -1], "with np.ma"), ([-1, 0, 0], "with np.ma"), ([7] * 3, "off or on")],
)
def test_an_encoding_is_never_guessed(cue, message):
    with pytest.raises(ValueError, match=message):
        recall(np.ones((3, 3)), cue)

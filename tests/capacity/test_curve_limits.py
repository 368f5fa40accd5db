"""What a capacity curve says when it cannot answer as asked."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcap
from jaxcap.engine import runner
from jaxcap.tasks import from_data

X = np.random.default_rng(0).normal(size=(24, 60))


def test_too_few_trials_give_no_interval():
    curve = jaxcap.capacity_curve(n=20, alphas=[1, 2, 4], trials=1)
    assert np.isfinite(curve.alpha_c)
    assert np.isnan(curve.alpha_c_interval).all()
    assert "no interval" in repr(curve)


def test_few_groups_with_a_threshold_point_to_balanced_labels():
    with pytest.warns(RuntimeWarning, match='50% of the random .* labels="balanced"') as caught:
        jaxcap.capacity_curve(task=from_data(X, groups=np.arange(24) % 2), fit_bias=True, trials=20)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_kappa_that_the_rule_cannot_aim_at_is_announced():
    with pytest.warns(RuntimeWarning, match="cannot aim at kappa = -0.5"):
        jaxcap.capacity_curve(n=5, alphas=[1], trials=2, kappa=-0.5, rule="perceptron")


@pytest.mark.slow
def test_work_follows_the_features_kept_and_the_answers_do_not(monkeypatch):
    task, widths, start = from_data(X, groups=np.arange(24) // 2), set(), runner.Runner.__init__
    whole = jaxcap.capacity_curve(task=task, features=[60, 8, 4], trials=40)

    def spy(self, program, *rest):
        widths.add(program.parameters[0].n)
        start(self, program, *rest)

    monkeypatch.setattr(runner.Runner, "__init__", spy)
    narrow = jaxcap.capacity_curve(task=task, features=[8, 4], trials=40)
    assert widths == {8, 24}
    assert_array_equal(narrow.verdicts, whole.verdicts[1:])
    assert narrow.alpha_c == whole.alpha_c < 12 / 8

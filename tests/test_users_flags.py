"""XLA rounds and fuses differently at the optimisation level that users have."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# jaxcap's own calls choose their flags. These tests go through a user's `jit`, `grad` or `vmap`.
THROUGH_TRANSFORMS = [
    "tests/rules/test_gradients.py",
    "tests/rules/test_closed_forms.py",
    "tests/rules/test_contract.py::test_jit_of_vmap_equals_a_loop",
    "tests/core",
]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("tests", THROUGH_TRANSFORMS)
def test_numerical_tests_pass_with_the_users_flags(tests):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-n0", "-m", "", "-p", "no:cacheprovider", tests],
        env=environment | {"JAXCAP_TEST_AS_USERS": "1"},
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-4000:]

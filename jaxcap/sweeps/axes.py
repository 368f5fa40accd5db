"""The named axes of a sweep's arrays, and places along them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcap.core.checks import choice, real


def places(axes: Mapping[str, np.ndarray], values: Mapping[str, Any]) -> dict[str, int]:
    """The index of each value along the axis of its name."""
    return {name: _place(name, choice("axis", name, axes), value) for name, value in values.items()}


def _place(name: str, axis: np.ndarray, value: Any) -> int:
    if name == "rule":
        return choice("rule", value, {label: k for k, label in enumerate(axis.tolist())})
    distances = np.abs(axis - real(name, value))
    if distances.min() > 1e-6 * abs(real(name, value)):
        raise ValueError(
            f"this sweep has no {name} = {value}; the nearest is {axis[distances.argmin()]:.8g}"
        )
    return int(distances.argmin())

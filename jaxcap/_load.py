"""Open any file that jaxcap has saved."""

from typing import Any

from jaxcap.capacity.result import CapacityCurve
from jaxcap.capacity.scaling import CapacityScaling
from jaxcap.core.checks import choice
from jaxcap.engine import files
from jaxcap.engine.result import Sweep
from jaxcap.figures.reproduction import Reproduction
from jaxcap.networks import Basins, Network

_KINDS: dict[str, Any] = {
    "sweep": Sweep,
    "reproduction": Reproduction,
    "capacity_curve": CapacityCurve,
    "capacity_scaling": CapacityScaling,
    "basins": Basins,
    "network": Network,
}


def load(path: files.PathLike) -> Any:
    """The result that was saved to `path`. Loading runs no code from the file.

    >>> jaxcap.sweep("pseudo_inverse", n=40, alphas=[0.5, 3], trials=20).save("run.npz")
    >>> jaxcap.load("run.npz").alphas
    array([0.5, 3. ])
    """
    with files.reading(path) as (kind, content):
        return choice("kind of result", kind, _KINDS)._from_saved(content)

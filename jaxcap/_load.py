"""Open any file that jaxcap has saved."""

from typing import Any

from jaxcap import decoding, manifolds, networks, online
from jaxcap.capacity.result import CapacityCurve
from jaxcap.capacity.scaling import CapacityScaling
from jaxcap.compiling import memory
from jaxcap.core.checks import choice
from jaxcap.figures.reproduction import Reproduction
from jaxcap.regression.curve import LearningCurve
from jaxcap.results import files
from jaxcap.sweeps.result import Sweep

_KINDS: dict[str, Any] = {
    each._KIND: each
    for each in (
        *(Sweep, Reproduction, CapacityCurve, CapacityScaling, LearningCurve),
        *(decoding.Decoding, decoding.Classification, decoding.Abstraction),
        *(online.Simulation, online.Trajectory),
        *(manifolds.ManifoldCapacity, manifolds.ManifoldGeometry, manifolds.FewShot),
        *(manifolds.Comparison, networks.Basins, networks.PhaseDiagram, networks.Network),
    )
}


def load(path: files.PathLike) -> Any:
    """Open a saved result or a checkpoint. Loading runs no code from the file.

    Args:
        path: an `.npz` file from this release or an earlier one.

    Returns:
        The result, of the class that saved it.

    >>> jaxcap.sweep("pseudo_inverse", n=40, alphas=[0.5, 3], trials=20).save("run.npz")
    >>> jaxcap.load("run.npz").alphas
    array([0.5, 3. ])
    """
    with files.reading(path, memory.check_file) as (kind, content):
        result = choice("kind of result", kind, _KINDS)._from_saved(content)
        repr(result)  # fails now, and not in the user's hands, if a part is missing
        return result

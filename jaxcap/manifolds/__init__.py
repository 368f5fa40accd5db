"""Capacity and geometry of groups of points, such as a layer's responses to each class."""

from jaxcap.manifolds.capacity_result import ManifoldCapacity
from jaxcap.manifolds.comparison import Comparison, compare, plot_layers
from jaxcap.manifolds.correlated import capacity
from jaxcap.manifolds.mean_field import ManifoldGeometry, geometry
from jaxcap.manifolds.objective import critical_dimension
from jaxcap.manifolds.prototypes import FewShot, few_shot

__all__ = [
    "Comparison",
    "FewShot",
    "ManifoldCapacity",
    "ManifoldGeometry",
    "capacity",
    "compare",
    "critical_dimension",
    "few_shot",
    "geometry",
    "plot_layers",
]

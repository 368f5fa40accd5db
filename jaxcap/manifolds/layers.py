"""One plot that compares the layers of a network, or any other representations."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from jaxcap.manifolds.capacity_result import ManifoldCapacity
from jaxcap.manifolds.geometry_result import ManifoldGeometry
from jaxcap.manifolds.jackknife import COVERS
from jaxcap.results import plotting
from jaxcap.results.plotting import Axes

# A panel's title, and the attributes that hold its value and its error.
_PANELS = (
    (r"capacity $\alpha_c$", "alpha_c", "error"),
    ("radius", "mean_radius", "mean_radius_error"),
    ("dimension", "mean_dimension", "mean_dimension_error"),
)
_UPPER_BOUND = "upper bound"


def plot_layers(
    results: Mapping[Hashable, ManifoldCapacity] | Mapping[Hashable, ManifoldGeometry],
    *,
    axes: Sequence[Axes] | None = None,
    label: str | None = None,
) -> list[Axes]:
    """Draw one result for each layer, in the order given, with standard errors.

    The legend says what the bars cover. For those of the jackknife, pass results of
    `capacity(…, over="groups")`.

    Args:
        results: from each layer's name to its result. Those of `capacity` fill one panel, in which
            a triangle without a bar marks an upper bound. Those of `geometry` also fill radius and
            dimension.
        axes: the panels of an earlier call, to add to. Layers of the same name share a place.
        label: for the legend; by default the method's name.

    Returns:
        The panels.

    >>> rng = np.random.default_rng(0)
    >>> centres, noise = rng.normal(size=(6, 1, 30)), rng.normal(size=(6, 8, 30))
    >>> layers = {"early": centres + 0.5 * noise, "late": centres + 0.2 * noise}
    >>> results = {name: jaxcap.manifolds.geometry(x) for name, x in layers.items()}
    >>> [ax.get_ylabel() for ax in jaxcap.manifolds.plot_layers(results)][1:]
    ['radius', 'dimension']
    """
    kinds = set(map(type, results.values())) if isinstance(results, Mapping) else set()
    if kinds not in ({ManifoldCapacity}, {ManifoldGeometry}):
        raise ValueError(
            "results must be a dictionary from each layer's name to its result, all from "
            "manifolds.capacity or all from manifolds.geometry"
        )
    is_geometry = kinds == {ManifoldGeometry}
    panels = _PANELS if is_geometry else _PANELS[:1]
    axes = plotting.panels(axes, len(panels), (3.6, 3.6))
    if label is None:
        label = "mean field" if is_geometry else "with all correlations"
    overs = {getattr(result, "over", "draws") for result in results.values()}
    if len(overs) > 1:
        raise ValueError(
            f"these errors are over {' and '.join(sorted(overs))}; plot each kind apart"
        )
    label += f" (± s.e. {COVERS[overs.pop()]})"

    names = np.array([plotting.plain(str(name)) for name in results])
    look = plotting.next_look(axes[0])
    for ax, (title, value, error) in zip(axes, panels, strict=False):
        values, errors = np.array(
            [(getattr(r, value), getattr(r, error)) for r in results.values()]
        ).T
        plotting.markers(ax, names, values, errors, label, look)
        ax.plot(names, values, color=look.color, lw=1)
        if any(is_bound := [getattr(result, "is_bound", False) for result in results.values()]):
            bounds = names[is_bound], values[is_bound]
            legend = _UPPER_BOUND * plotting.is_new(ax, _UPPER_BOUND)
            ax.plot(*bounds, "v", markersize=9, color=look.color, zorder=4, label=legend)
        ax.tick_params("x", labelrotation=90 if sum(map(len, names)) > 40 else 0)
        ax.margins(y=0.2)  # the legend does not steer clear of error bars by itself
        plotting.finish(ax, "layer", title)
    return axes

"""Gauss and Legendre's rule for integrals."""

import functools

import numpy as np


@functools.cache
def gauss_legendre(order: int, panels: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights for the interval from 0 to 1, cut into equal panels."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    nodes = (nodes + 1) / 2 + np.arange(panels)[:, None]
    return nodes.ravel() / panels, np.tile(weights, panels) / (2 * panels)

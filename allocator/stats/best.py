"""The chance that each variant has the highest mean, by quadrature, so that it never varies."""

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats

# Nodes for each variant. COARSE is right to about 0.002, which is ample for a weight.
COARSE = 32
_FINE = 256
_NODES_IN_ALL = 3200


def best_of_betas(alpha: Floats, beta: Floats, nodes: int | None = None) -> Floats:
    """Arrays are [..., variant]. Log-odds have no poles, and are close to normal."""
    a, b = alpha[..., None], beta[..., None]
    steps = _steps(nodes or _nodes(alpha))
    mode = np.log(a / b)
    spread = np.sqrt(1 / a + 1 / b + np.where(steps < 0, 1 / a**2, 1 / b**2))
    edges = _merge(mode + spread * steps)
    middle = (edges[..., 1:] + edges[..., :-1]) / 2
    softplus = np.maximum(middle, 0) + np.log1p(np.exp(-np.abs(middle)))
    log_density = a * middle - (a + b) * softplus
    mass = np.exp(log_density - log_density.max(axis=-1, keepdims=True)) * np.diff(edges)
    return _shares(mass / mass.sum(axis=-1, keepdims=True))


def best_of_normals(mean: Floats, error: Floats) -> Floats:
    centre, spread = mean[..., None], error[..., None]
    edges = _merge(centre + spread * _steps(_nodes(mean)))
    return _shares(np.diff(special.ndtr((edges - centre) / spread)))


def _nodes(variants: Floats) -> int:
    return min(_FINE, max(_NODES_IN_ALL // int(variants.shape[-1]), COARSE))


def _steps(nodes: int) -> Floats:
    """Standard deviations from the centre: dense there, and out to 9."""
    return 2 * np.sinh(np.linspace(-2.2, 2.2, nodes))


def _merge(nodes: Floats) -> Floats:
    """One grid from every variant's nodes, since a narrow posterior may sit inside a wide one."""
    return np.sort(nodes.reshape(*nodes.shape[:-2], 1, -1))


def _shares(mass: Floats) -> Floats:
    below = np.maximum(np.cumsum(mass, axis=-1) - mass / 2, 1e-300)
    chance: Floats = np.vecdot(mass / below, below.prod(axis=-2, keepdims=True))
    shares: Floats = chance / chance.sum(axis=-1, keepdims=True)
    return shares

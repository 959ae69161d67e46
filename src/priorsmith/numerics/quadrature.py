"""The Gauss-Legendre rule on one panel, with series, derivatives and error estimates from its nodes."""

import numpy as np
from numpy.polynomial import chebyshev, legendre
from numpy.typing import ArrayLike

from .arrays import Array, Mask

#: Nodes in a panel. With 24, one panel resolves three standard deviations of a Normal to rounding.
GAUSS_ORDER = 24

_points, _weights = legendre.leggauss(GAUSS_ORDER)
#: The nodes and weights on [0, 1].
GAUSS_NODES: Array = (_points + 1) / 2
GAUSS_WEIGHTS: Array = _weights / 2

#: Masses at the nodes, times this, give the Chebyshev series of the mass per unit of [-1, 1].
MASSES_TO_SERIES: Array = np.linalg.inv(chebyshev.chebvander(_points, GAUSS_ORDER - 1)).T / _weights[:, None]
_COEFFICIENTS = (MASSES_TO_SERIES * _weights[:, None]).T
#: Values at the nodes, times this, give the derivative there with respect to the coordinate in [0, 1].
VALUES_TO_DERIVATIVE = np.asarray(chebyshev.chebval(_points, chebyshev.chebder(_COEFFICIENTS, scl=2)), float)
#: Values at the nodes, times this, give the values at the panel's two ends.
VALUES_TO_ENDPOINTS: Array = np.asarray(chebyshev.chebval([-1.0, 1.0], _COEFFICIENTS), float)
_LAST_TERMS = np.ascontiguousarray(MASSES_TO_SERIES[:, -2:])
_MIDDLE_TERMS = np.ascontiguousarray(MASSES_TO_SERIES[:, -8:-6])
_PAIR_SUM_WEIGHTS = np.ones(2)

#: A series whose terms plateau below this fraction of its panel's mass is limited by rounding error.
NOISE_PLATEAU_THRESHOLD = 1e-6

#: The midpoint Euler-Maclaurin formula: a sum over integers is the integral plus these multiples of the
#: change in the first, third and fifth derivative.
_EULER_MACLAURIN = {1: -1 / 24, 3: 7 / 5760, 5: -31 / 967680}


def _build_cumulative_matrix(derivative: int) -> Array:
    series = chebyshev.chebint(MASSES_TO_SERIES, axis=1)
    series = chebyshev.chebder(series, derivative + 1, axis=1)
    series[:, 0] -= chebyshev.chebval(-1.0, series.T)
    return np.pad(series, ((0, 0), (0, GAUSS_ORDER + 1 - series.shape[1])))


#: Masses at the nodes, times this, give the series of the integral from the panel's start.
MASSES_TO_INTEGRAL_SERIES = _build_cumulative_matrix(-1)
#: Adding each matrix times (2 / n)^power converts that integral to a sum over the panel's n integers.
EULER_MACLAURIN_CORRECTIONS = {
    order + 1: factor * _build_cumulative_matrix(order) for order, factor in _EULER_MACLAURIN.items()
}


def build_gauss_rule(edges: ArrayLike) -> tuple[Array, Array]:
    """Return nodes and weights for the panels between finite edges, with a row for each panel."""
    edges = np.asarray(edges, dtype=float)
    widths = np.diff(edges)[..., None]
    return edges[..., :-1, None] + widths * GAUSS_NODES, widths * GAUSS_WEIGHTS


def estimate_panel_error(masses: Array) -> Array:
    """Return the size of the last two terms of each panel's series. The last axis holds a panel's nodes.

    This bounds the error of any partial integral. The whole panel's integral is far more accurate.
    """
    return np.asarray(np.abs(masses.dot(_LAST_TERMS)).dot(_PAIR_SUM_WEIGHTS))


def is_rounding_noise(masses: Array, error: Array) -> Mask:
    """Return whether `error` is rounding error in the integrand, which refinement would not reduce."""
    is_plateau = np.abs(masses.dot(_MIDDLE_TERMS)).dot(_PAIR_SUM_WEIGHTS) < 10 * error
    return np.asarray(is_plateau & (error < NOISE_PLATEAU_THRESHOLD * np.abs(masses).sum(axis=-1)))

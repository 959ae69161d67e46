"""A test of a joint density far beyond the windows of its quadrature, which cannot detect a growing tail."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...beliefs.expressions import Expression, evaluate_slope
from ...numerics.arrays import Values
from .cubature import Columns
from .panels import RADII, IntegrationAxis

#: An integrand below this per unit of log distance is negligible.
NEGLIGIBLE_LOG_INFLUENCE = -21.0
#: A tail diverges if it is not negligible at this many scales, on the line and on the integers.
DIVERGENCE_RADIUS, INTEGER_DIVERGENCE_RADIUS = 1e90, 1e7
#: The oblique rays, which detect growth in a narrow cone, and the least probes beside an enumerated axis.
RAY_COUNT, MIN_MIXED_PROBE_COUNT = 150, 20_000
#: The probes at which the features' slopes are compared.
RAY_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class TailTest:
    """What the probes show.

    Attributes:
        axes: Axes whose windows hold every probe that is not negligible.
        diverges: Whether the farthest probes are not negligible.
        is_dominant: Whether a probe outside the old windows outweighs all the mass inside them.
    """

    axes: list[IntegrationAxis]
    diverges: bool = False
    is_dominant: bool = False


def build_probes(axes: Sequence[IntegrationAxis]) -> dict[str, Values]:
    """Return a grid of points at all distances from the center, and points on rays."""
    rng, free = np.random.default_rng(0), [axis for axis in axes if not axis.is_enumerated]
    steps = np.concatenate([[0.03, 0.3, 1.0, 1.9], RADII])
    directions = rng.standard_normal((len(free), RAY_COUNT, 1))
    rays = (directions / np.abs(directions).max(axis=0) * RADII).reshape(len(free), -1)
    # Each axis has its own factor, so that no probe lies exactly on a diagonal ridge and overstates its mass.
    grid = np.meshgrid(*(np.append(-steps, steps) * (1.01 + index / 97) for index in range(len(free))))
    scores = np.hstack([np.reshape(grid, (len(free), -1)), rays])
    points = np.array([axis.center + axis.scale * z for axis, z in zip(free, scores, strict=True)])
    is_inside = [
        (x >= a.support.lower - a.support.discrete) & (x <= a.support.upper + a.support.discrete)
        for a, x in zip(free, points, strict=True)
    ]
    points = points[:, np.all(is_inside, axis=0)]
    if len(free) < len(axes):
        points = np.tile(points, MIN_MIXED_PROBE_COUNT // points.shape[1] + 1)
    columns = {axis.name: axis.clip_values(x) for axis, x in zip(free, points, strict=True)}
    return columns | {
        axis.name: rng.choice(axis.values, points.shape[1]) for axis in axes if axis.is_enumerated
    }


@np.errstate(all="ignore")
def probe_tails(axes: Sequence[IntegrationAxis], log_integrand: Callable[[Columns], Values]) -> TailTest:
    """Test an integrand whose integral over the windows is near 1."""
    if not any(axis.open_sides for axis in axes):
        return TailTest(list(axes))
    columns, free = build_probes(axes), [axis for axis in axes if not axis.is_enumerated]
    scores = {axis.name: (columns[axis.name] - axis.center) / axis.scale for axis in free}
    volumes = sum(np.log(np.maximum(np.abs(scores[axis.name]), 1.0)) + math.log(axis.scale) for axis in free)
    influence, widened, diverges, is_dominant = log_integrand(columns) + volumes, [], False, False
    for axis in axes:
        for side in axis.open_sides:
            distances = scores[axis.name] * (2 * side - 1)
            is_outside = distances >= RADII[axis.reach[side]]
            if farthest := distances.max(
                where=is_outside & (influence > NEGLIGIBLE_LOG_INFLUENCE), initial=0.0
            ):
                diverges |= float(farthest) > (
                    INTEGER_DIVERGENCE_RADIUS if axis.support.discrete else DIVERGENCE_RADIUS
                )
                is_dominant |= bool((influence[is_outside] > 0).any())
                axis = axis.widen(side, int(RADII.searchsorted(1.1 * farthest)))
        widened.append(axis)
    return TailTest(widened, bool(diverges), is_dominant)


def compute_log_leverage(integrands: Sequence[Values]) -> Values:
    """Return the log of the factor by which a point matters more to the `integrands` than to the mass."""
    return np.log(np.fmin(1.0 + sum(map(np.abs, integrands)), 1e300))


@np.errstate(all="ignore")
def find_invariant_ray(
    axes: Sequence[IntegrationAxis], features: Sequence[Expression], names: Sequence[str]
) -> list[str]:
    """Return the variables among `names` that can move to infinity together with no change but in events."""
    moving, columns = [axis for axis in axes if axis.name in names], build_probes(axes)
    columns = {name: x[:: len(x) // RAY_SAMPLE_SIZE + 1] for name, x in columns.items()}
    rows = [np.zeros((len(moving), len(moving)))]
    for feature in features:
        slopes = [
            evaluate_slope(feature, columns, axis.name) * axis.scale + 0 * columns[axis.name]
            for axis in moving
        ]
        rows.append(np.nan_to_num(slopes / np.abs(slopes).max(axis=0)).T)
    matrix = np.vstack(rows)
    for direction in (*np.eye(len(moving)), *np.linalg.svd(matrix, full_matrices=False)[2][-1:]):
        used = [(axis, step) for axis, step in zip(moving, direction, strict=True) if abs(step) > 1e-9]
        is_open = (
            all(math.isinf(a.support.upper if s * step > 0 else a.support.lower) for a, step in used)
            for s in (1, -1)
        )
        if np.abs(matrix @ direction).max() < 1e-12 and any(is_open):
            return [axis.name for axis, _ in used]
    return []

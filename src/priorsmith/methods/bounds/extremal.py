"""The distribution at which a bound is reached, as a prior, and the final check of both."""

import contextlib
import math
from dataclasses import replace

import numpy as np

from ...beliefs.expressions import Expression, X, build_operation, evaluate_expression, is_event
from ...beliefs.printing import format_expression
from ...distributions.base import Distribution
from ...distributions.composite import Mixture
from ...distributions.families import DiscreteUniform, Uniform
from ...distributions.freeform import Freeform
from ...distributions.report import Report
from ...distributions.verification import TOLERANCE
from ...errors import ConvergenceError
from ...formatting import count_distinguishing_digits, format_number
from ...numerics.feasibility import find_shortest_decimal
from ...numerics.mesh import Mesh
from ...supports import FiniteSet
from .nodes import compute_span
from .program import Extremum

#: Nodes within one of these fractions of their distance from an anchor are merged, if the result verifies.
MERGE_RADII = (1e-2, 1e-4)


def round_bound(extremum: Extremum) -> float:
    """Return its value, as a short decimal if one lies within its error and no shorter one lies near."""
    value, error = extremum.value, extremum.error
    if not math.isfinite(value + error):
        return value
    close, rough = (find_shortest_decimal(value - radius, value + radius) for radius in (error, 100 * error))
    return close if close == rough else value


def build_extremal_prior(extremum: Extremum) -> Distribution:
    """Return the prior of `extremum`, verified by its own quadrature and not by the solver's nodes."""
    for radius in () if extremum.problem.support.discrete else MERGE_RADII:
        if len(masses := _merge_nodes(extremum, radius)) < len(extremum.masses):
            with contextlib.suppress(ConvergenceError):
                return _build_prior(replace(extremum, masses=masses))
    return _build_prior(extremum)


def _merge_nodes(extremum: Extremum, radius: float) -> dict[float, float]:
    """Replace adjacent nodes, between which the solver splits one atom, with their center of mass."""
    anchors = extremum.problem.anchors
    merged: list[tuple[float, float]] = []
    for point, mass in extremum.masses.items():
        if merged and point - merged[-1][0] < radius * np.abs(anchors - point).min():
            previous, previous_mass = merged.pop()
            point, mass = previous + (point - previous) * mass / (mass + previous_mass), mass + previous_mass
        merged.append((float(point), mass))
    return dict(merged)


def _build_prior(extremum: Extremum) -> Distribution:
    points, masses, mode = list(extremum.masses), list(extremum.masses.values()), extremum.problem.mode
    prior: Distribution
    if mode is None:
        terms = [(math.log(mass), build_operation("=", X, point)) for point, mass in extremum.masses.items()]
        prior = Freeform.from_mesh(terms, FiniteSet(np.array(points)), Mesh.from_points(np.array(points)))
    else:
        family, inset = (DiscreteUniform, 1) if extremum.problem.support.discrete else (Uniform, 0)
        prior = Mixture([family(*sorted((x, mode + inset * np.sign(x - mode)))) for x in points], masses)
    _verify_extremum(prior, extremum)
    anchors = extremum.problem.anchors
    labels = []
    for point in points:
        others = [x for x in (*anchors, *points) if x != point]
        text = format_number(point, digits=count_distinguishing_digits(point, *others))
        nearest = anchors[np.abs(anchors - point).argmin()]
        if 0 < abs(point - nearest) <= max(1e-7 * compute_span(anchors), 8 * math.ulp(nearest)):
            text = f"{format_number(nearest, compute_span(anchors))}{'+' if point > nearest else '-'}"
        start = "the mode" if mode is None or not prior.discrete else f"{mode + np.sign(point - mode):.0f}"
        labels.append(f"at {text}" if mode in (None, point) else f"uniform from {start} to {text}")
    title = ", ".join(f"{format_number(mass)} {label}" for mass, label in zip(masses, labels, strict=True))
    return prior.with_report(Report("bounds", f"Mass {title}"))


def _verify_extremum(prior: Distribution, extremum: Extremum) -> None:
    problem = extremum.problem
    anchors = problem.anchors
    tolerance = TOLERANCE + 16 * math.ulp(np.abs(anchors).max()) / compute_span(anchors)
    probes = np.append(anchors, min(anchors[-1] + compute_span(anchors), problem.support.upper))

    def verify_expectation(feature: Expression, lower: float, upper: float, slack: float = 0.0) -> None:
        achieved = prior.expect(feature)
        nearest = min(max(achieved, lower), upper)
        residual = abs(achieved - nearest) - slack - 16 * math.ulp(nearest)
        if lower <= achieved <= upper or residual <= 0:
            return
        deviation = build_operation("abs", build_operation("-", feature, nearest))
        typical = np.abs(evaluate_expression(deviation, {"x": probes}))
        floor = 1e-4 * max(abs(nearest), np.median(np.nan_to_num(typical, posinf=0.0)))
        scale = nearest if is_event(feature) else max(prior.expect(deviation), floor)
        if not residual <= tolerance * scale:
            raise ConvergenceError(
                f"the extremal distribution has E[{format_expression(feature)}] = {achieved:.10g} instead of "
                f"{nearest:.10g}, so the bound was not returned"
            )

    for constraint in problem.constraints:
        verify_expectation(constraint.feature, constraint.lower, constraint.upper)
    value = problem.sign * extremum.expectation
    if problem.given is not None:
        excess = build_operation("where", problem.given, build_operation("-", problem.objective, value))
        verify_expectation(excess, 0.0, 0.0, tolerance * abs(value) * prior.expect(problem.given))
    else:
        verify_expectation(problem.objective, value, value)

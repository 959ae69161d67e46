"""Least squares from many starts, and local maximization under constraints."""

import numpy as np
import pytest

from priorsmith.numerics.least_squares import FINAL_STEP_TOLERANCE, NonlinearConstraints, solve_least_squares
from priorsmith.numerics.sqp import maximize_locally


@pytest.fixture(autouse=True)
def ignore_numpy_errors():
    with np.errstate(all="ignore"):
        yield


def build_annulus(lower, upper):
    return NonlinearConstraints(
        lambda v: (v * v).sum(axis=1, keepdims=True), np.array([lower]), np.array([upper]), 1e-14
    )


def test_least_squares_finds_nearest_solution():
    starts = np.random.default_rng(0).normal(size=(20, 2))
    points, costs = solve_least_squares(build_annulus(1.0, 1.0), starts)
    np.testing.assert_allclose(points, starts / np.hypot(*starts.T)[:, None], atol=1e-5)
    np.testing.assert_allclose(np.hypot(*points.T), 1, rtol=FINAL_STEP_TOLERANCE**2)
    assert costs.max() < FINAL_STEP_TOLERANCE**4


def test_least_squares_with_nonzero_residual():
    def evaluate_terms(v):
        return np.column_stack([10 * (v[:, 1] - v[:, 0] ** 2), v[:, 0], v[:, 0]])

    targets = np.array([0.0, 0.9, 1.1])
    (point,), (cost,) = solve_least_squares(
        NonlinearConstraints(evaluate_terms, targets, targets, 1e-14), np.array([[-1.2, 1.0]])
    )
    assert (*point, cost) == pytest.approx((1, 1, 0.02), abs=1e-5)


def test_undefined_start_has_infinite_cost():
    constraints = NonlinearConstraints(np.log, np.zeros(1), np.zeros(1), 1e-14)
    points, costs = solve_least_squares(constraints, np.array([[-1.0], [3.0]]))
    assert (costs[0], points[1, 0]) == (np.inf, pytest.approx(1))


@pytest.mark.parametrize(
    ("lower", "target", "expected"),
    [
        (1.0, (3, 4), (0.6, 0.8)),
        (0.0, (3, 4), (0.6, 0.8)),
        (0.0, (0.3, 0.4), (0.3, 0.4)),
        (1.0, (0.3, 0.4), (0.6, 0.8)),
    ],
)
def test_projection_onto_circle_or_disk(lower, target, expected):
    constraints = build_annulus(lower, 1.0)

    def evaluate_points(points):
        return np.column_stack([-((points - target) ** 2).sum(axis=1), constraints.function(points)])

    maximum = maximize_locally(evaluate_points, constraints, np.array([0.0, -1.0]), 1e-9)
    assert maximum.point == pytest.approx(expected, abs=1e-6)

"""Feasibility certificates, minimal conflicts and suprema, against SciPy's `linprog` and closed forms."""

import math

import numpy as np
import pytest
from scipy import optimize, sparse

from priorsmith.beliefs.forms import parse_support
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.methods.maxent.feasibility import DistributionFeasibility
from priorsmith.numerics.feasibility import (
    WORKING_SET_SIZE,
    FeasibilitySystem,
    find_minimal_conflict,
    find_shortest_decimal,
    find_supremum,
)


def build_system(matrix, lower, upper, scale=1.0, allowed_mask=None):
    lower, upper = np.array([lower, upper], dtype=float)
    return FeasibilitySystem(matrix, lower, upper, np.full(len(lower), scale), allowed_mask)


def run_linprog(matrix, lower, upper, objective=None):
    """Minimize `objective` over the weights that meet the bounds."""
    rows, bounds = np.vstack((matrix, -matrix)), np.concatenate((upper, -lower))
    objective = np.zeros(matrix.shape[1]) if objective is None else objective
    finite = np.isfinite(bounds)
    return optimize.linprog(objective, rows[finite], bounds[finite], np.ones((1, matrix.shape[1])), [1])


def generate_bounds(rng, means):
    widths = np.array([[0, 0], [0, np.inf], [np.inf, 0], [0.1, 0.1]])[rng.integers(4, size=len(means))]
    return means - widths[:, 0], means + widths[:, 1]


def assert_valid_certificate(certificate, matrix, lower, upper):
    """Check that the combination is at least the margin everywhere, while its mean must not be positive."""
    multipliers = certificate.multipliers
    active = np.where(multipliers > 1e-12, upper, np.where(multipliers < -1e-12, lower, 0.0))
    assert (multipliers @ matrix - certificate.offset).min() >= certificate.margin - 1e-9
    assert multipliers @ active <= certificate.offset + 1e-9


@pytest.mark.parametrize("seed", range(40))
def test_verdict_matches_linprog(seed):
    rng = np.random.default_rng(seed)
    matrix, (lower, upper) = rng.normal(size=(5, 12)), generate_bounds(rng, rng.normal(0, 0.6, 5))
    certificate = build_system(matrix, lower, upper).find_infeasibility_certificate()
    assert (certificate is None) == run_linprog(matrix, lower, upper).success
    if certificate:
        assert certificate.margin > 0
        assert_valid_certificate(certificate, matrix, lower, upper)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(("square", "is_feasible"), [(1 - 1e-7, True), (1 + 1e-7, False)])
def test_column_generation_finds_extreme_outcomes(convert, square, is_feasible):
    x = np.random.default_rng(0).permutation(np.linspace(-1, 1, 5 * WORKING_SET_SIZE))
    matrix, bounds = np.array([x, x**2]), np.array([0.3, square])
    certificate = build_system(convert(matrix), bounds, bounds).find_infeasibility_certificate()
    assert (certificate is None) == is_feasible
    if certificate:
        assert_valid_certificate(certificate, matrix, bounds, bounds)


def test_tiny_probabilities_are_distinguished():
    nested_events = np.array([[0.0, 1, 1], [0, 0, 1]])
    feasible, infeasible = (
        build_system(nested_events, p, p, 1e-10) for p in ([2e-10, 1e-10], [1e-10, 2e-10])
    )
    assert feasible.find_infeasibility_certificate() is None
    assert infeasible.find_infeasibility_certificate().margin > 0


@pytest.mark.parametrize("allowed", [[True, True, False], [False, False, False]])
def test_disallowed_outcomes_have_no_weight(allowed):
    system = build_system(np.array([[0.0, 1, 2]]), [1.5], [1.5], allowed_mask=np.array(allowed))
    assert system.find_infeasibility_certificate().margin > 0


@pytest.mark.parametrize("seed", range(20))
def test_excluded_outcomes_match_linprog(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(0, 3, size=(4, 10)).astype(float)
    lower, upper = generate_bounds(rng, matrix[:, :2].mean(axis=1))
    expected = [-run_linprog(matrix, lower, upper, -unit).fun > 1e-9 for unit in np.eye(10)]
    system = build_system(matrix, lower, upper)
    while certificate := system.find_face_certificate():
        assert_valid_certificate(certificate, matrix[:, system.allowed_mask], lower, upper)
        remaining = system.allowed_mask & ~system.find_excluded_outcomes(certificate)
        system = build_system(matrix, lower, upper, allowed_mask=remaining)
    assert system.allowed_mask.tolist() == expected


@pytest.mark.parametrize("seed", range(10))
def test_minimal_conflict_is_irreducible(seed):
    rng = np.random.default_rng(seed)
    matrix, (lower, upper) = rng.normal(size=(12, 8)), generate_bounds(rng, rng.normal(0, 0.5, 12))

    def is_infeasible(rows):
        return not run_linprog(matrix[rows], lower[rows], upper[rows]).success

    conflict = find_minimal_conflict(range(12), is_infeasible)
    assert is_infeasible(conflict)
    assert not any(is_infeasible([row for row in conflict if row != omitted]) for omitted in conflict)


def test_minimal_conflict_prefers_early_indices_and_needs_few_tests():
    calls = []

    def is_infeasible(indices):
        calls.append(indices)
        return {3, 400, 700} <= set(indices) or {900, 901} <= set(indices)

    assert sorted(find_minimal_conflict(range(1024), is_infeasible)) == [3, 400, 700]
    assert len(calls) <= 2 * 3 * (math.log2(1024 / 3) + 1)


@pytest.mark.parametrize("supremum", [-1e6, -math.pi, 0.0, 0.1, 12345.678])
def test_supremum_by_bisection(supremum):
    found = find_supremum(lambda value: None if value <= supremum else value, 1.0, 1.0)
    assert found <= supremum
    assert found == pytest.approx(supremum, rel=2e-9, abs=4e-9)


def test_supremum_of_unbounded_and_empty_sets():
    assert find_supremum(lambda value: None, 0.0, 1.0) == math.inf
    assert find_supremum(lambda value: value, 0.0, 1.0) == -math.inf


@pytest.mark.parametrize("seed", range(8))
def test_supremum_from_certificates_matches_linprog(seed):
    rng, trial_values = np.random.default_rng(seed), []
    matrix = rng.normal(size=(4, 30))
    means = matrix[:3].mean(axis=1)

    def find_bound(value):
        trial_values.append(value)
        certificate = build_system(matrix, [*means, value], [*means, np.inf]).find_infeasibility_certificate()
        return certificate and value - certificate.margin / abs(certificate.multipliers[3])

    expected = -run_linprog(matrix[:3], means, means, -matrix[3]).fun
    assert find_supremum(find_bound, 5.0, 1.0) == pytest.approx(expected, abs=1e-8)
    assert len(trial_values) < 15  # Bisection would take more than 30.


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (-1, 3, 0),
        (0.0999, 0.1002, 0.1),
        (-128, -112, -120),
        (math.pi, math.pi, math.pi),
        (9e307, 1.1e308, 1e308),
    ],
)
def test_shortest_decimal(lower, upper, expected):
    assert find_shortest_decimal(lower, upper) == expected


@pytest.mark.parametrize(
    ("beliefs", "support", "expected"),
    [
        pytest.param(["mean = 2", "P(x > 10) = 0.5"], "positive", (0, 0.2), id="Markov"),
        pytest.param(["mean = 0", "sd = 1", "P(abs(x) > 4) = 0.5"], "real", (0, 1 / 16), id="Chebyshev"),
        pytest.param(["mean = 0", "sd = 1", "P(x > 3) = 0.5"], "real", (0, 0.1), id="Cantelli"),
        pytest.param(["mean = 3", "sd = 9"], "[1, 11]", (0, 4), id="Bhatia-Davis"),
        pytest.param(["var = 90"], "[1, 11]", (0, 25), id="Popoviciu"),
        pytest.param(["mean = 5", "sd = 2", "median = 9"], "real", (3, 7), id="Hotelling-Solomons"),
        pytest.param(["mean = 2", "E[log(x)] = 1"], "positive", (-math.inf, math.log(2)), id="Jensen"),
    ],
)
def test_range_matches_classical_inequality(beliefs, support, expected):
    test, last = DistributionFeasibility(parse_beliefs(beliefs), parse_support(support)), len(beliefs) - 1
    assert test.is_infeasible(range(last + 1))
    assert not test.is_infeasible(range(last))
    assert test.compute_range(last, range(last)) == pytest.approx(expected, rel=1e-6)

"""`minimize_dual`, against closed forms, SciPy and the KKT conditions."""

from functools import partial

import numpy as np
import pytest
from scipy import optimize, special, stats

from priorsmith.numerics.entropy_dual import DenseTilt, minimize_dual


def solve_dual(features, lower, upper, log_weights=None, tilt_type=DenseTilt, **options):
    features = np.array(features, dtype=float)
    log_weights = np.zeros(features.shape[1]) if log_weights is None else log_weights
    bounds = np.array([lower, upper], dtype=float)
    build_tilt = partial(tilt_type, features, log_weights)
    return minimize_dual(build_tilt, *bounds, objective_lower_bound=log_weights.min(), **options)


def generate_problem(seed):
    """Return features, log weights and feasible bounds: equalities, one-sided bounds and ranges."""
    rng = np.random.default_rng(seed)
    features, log_weights = rng.normal(size=(6, 40)), rng.normal(size=40)
    means = features @ rng.dirichlet(np.full(40, 0.3))
    widths = np.array([[0, 0], [0, np.inf], [np.inf, 0], [0.02, 0.02]])[rng.integers(4, size=6)]
    return features, log_weights, means - widths[:, 0], means + widths[:, 1]


def test_tilt_matches_numpy_without_overflow():
    features, log_weights, _, _ = generate_problem(0)
    multipliers = np.linspace(-1, 1, 6)
    tilt, logits = DenseTilt(features, log_weights + 5000, multipliers), log_weights - multipliers @ features
    p = special.softmax(logits)
    assert tilt.log_z == pytest.approx(special.logsumexp(logits) + 5000, rel=1e-15)
    assert tilt.mean == pytest.approx(features @ p, abs=1e-11)
    assert tilt.compute_covariance() == pytest.approx(np.cov(features, aweights=p, ddof=0), abs=1e-11)


@pytest.mark.parametrize("probability", [0.5, 0.3, 1e-8, 1e-50, 1e-100])
def test_bernoulli_multiplier_is_minus_logit(probability):
    iterate = solve_dual([[-probability, 1 - probability]], [0], [0])
    assert iterate.converged
    assert iterate.refined_multipliers == pytest.approx([-special.logit(probability)], abs=1e-9)


def test_mean_tilts_binomial_weights():
    k = np.arange(21)
    iterate = solve_dual([k - 15], [0], [0], stats.binom.logpmf(k, 20, 0.2))
    assert iterate.tilt.p == pytest.approx(stats.binom.pmf(k, 20, 0.75), rel=1e-9)
    assert iterate.objective == pytest.approx(-20 * stats.entropy([0.75, 0.25], [0.2, 0.8]))


@pytest.mark.parametrize("seed", range(25))
def test_solution_satisfies_kkt_conditions(seed):
    features, log_weights, lower, upper = generate_problem(seed)
    iterate = solve_dual(features, lower, upper, log_weights)
    multipliers = iterate.multipliers
    p = special.softmax(log_weights - multipliers @ features)
    means = features @ p
    assert iterate.converged
    assert ((lower - 1e-10 <= means) & (means <= upper + 1e-10)).all()
    assert means[multipliers > 0] == pytest.approx(upper[multipliers > 0], abs=1e-10)
    assert means[multipliers < 0] == pytest.approx(lower[multipliers < 0], abs=1e-10)
    assert iterate.objective == pytest.approx(p @ (log_weights - np.log(p)), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_objective_matches_primal_solver(seed):
    features, log_weights, lower, upper = generate_problem(seed)
    constraints = [optimize.LinearConstraint(*row) for row in zip(features, lower, upper, strict=True)]
    primal = optimize.minimize(
        lambda p: (p @ (np.log(p) - log_weights), np.log(p) + 1 - log_weights),
        np.full(40, 1 / 40),
        jac=True,
        method="SLSQP",
        bounds=[(1e-12, 1)] * 40,
        constraints=[optimize.LinearConstraint(np.ones(40), 1, 1), *constraints],
        options={"ftol": 1e-12, "maxiter": 500},
    )
    assert solve_dual(features, lower, upper, log_weights).objective == pytest.approx(-primal.fun, abs=1e-6)


def test_result_is_invariant_to_feature_scales_and_start():
    features, log_weights, lower, upper = generate_problem(1)
    expected, scales = solve_dual(features, lower, upper, log_weights), 10.0 ** np.arange(-30, 30, 10)
    start = 3 * expected.multipliers / scales
    iterate = solve_dual(features * scales[:, None], lower * scales, upper * scales, log_weights, start=start)
    assert iterate.tilt.p == pytest.approx(expected.tilt.p, rel=1e-8)


def test_collinear_powers_recover_the_density():
    x, weights = np.polynomial.legendre.leggauss(80)
    p = special.softmax(np.log(weights) + np.polynomial.chebyshev.chebval(x, np.full(13, 0.3)))
    powers = x ** np.arange(1, 13)[:, None]
    iterate = solve_dual(powers - (powers @ p)[:, None], np.zeros(12), np.zeros(12), np.log(weights))
    assert iterate.tilt.p == pytest.approx(p, rel=1e-7)


class TiltWithoutFactor(DenseTilt):
    def compute_covariance(self):
        return np.cov(self.features, aweights=self.p, ddof=0)

    def compute_covariance_factor(self):
        return None


@pytest.mark.parametrize("tilt_type", [DenseTilt, TiltWithoutFactor])
def test_redundant_constraints_are_degenerate(tilt_type):
    deviations = np.arange(1, 7) - 4.5
    iterate = solve_dual([deviations, 2 * deviations], [0, 0], [0, 0], tilt_type=tilt_type)
    ratio = optimize.brentq(lambda r: r**deviations @ deviations, 1, 2, xtol=1e-15)
    assert (iterate.converged, iterate.degenerate) == (True, True)
    assert iterate.tilt.p[1:] / iterate.tilt.p[:-1] == pytest.approx(ratio, rel=1e-9)


def test_slack_and_absent_constraints_leave_the_weights():
    assert solve_dual([[0, 1, 2]], [0.5], [1.5]).multipliers.tolist() == [0]
    assert solve_dual(np.empty((0, 3)), [], []).objective == pytest.approx(np.log(3))


def test_infeasible_bounds_are_detected():
    x = np.arange(5.0)
    iterate = solve_dual([x, x**2], [2, -np.inf], [2, 3.9])  # Jensen's inequality requires E[x^2] >= 4.
    assert (iterate.converged, iterate.infeasible) == (False, True)


def test_unconverged_objective_bounds_the_entropy():
    features, log_weights, lower, upper = generate_problem(2)
    iterate = solve_dual(features, lower, upper, log_weights, max_steps=1)
    assert (iterate.converged, iterate.infeasible) == (False, False)
    assert iterate.objective > solve_dual(features, lower, upper, log_weights).objective

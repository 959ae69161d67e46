"""`fit` on very skewed members, on hard integrals, and at the edge of its range."""

import math

import numpy as np
import pytest
from scipy import special, stats

import priorsmith as ps
from priorsmith.numerics.least_squares import NonlinearConstraints
from priorsmith.numerics.sqp import find_nearby_root


def test_slack_tiny_interval_gives_uniform_beta():
    assert ps.fit(ps.Beta, "P(4e-10 < x <= 0.0016) <= 0.5").values[:2] == (1, 1)


def test_selects_better_skewed_branch():
    prior = ps.fit(ps.Beta, "P(8.6e-22 < x <= 8.3e-6) = 0.5", "mean <= 0.0196")
    assert prior.entropy() >= stats.beta(0.394, 17000).entropy() - 0.01


def test_narrow_ranges_over_forty_decades():
    beliefs = "0.00724 <= mean <= 0.00726", "P(6.6e-45 < x <= 7.5e-4) = 0.8"
    prior = ps.fit(ps.Beta, *beliefs, "0.497 <= P(6.8e-31 < x <= 7.3e-8) <= 0.506")
    assert prior.alpha == pytest.approx(0.039, rel=0.05)


@pytest.mark.parametrize("shape", [0.023, 0.04, 0.07])
def test_recovers_truncated_gamma_with_tiny_shape(shape):
    lower, first, second, upper = special.gammaincinv(shape, [0.2, 0.395, 0.785, 0.98]).tolist()
    mean = shape * np.diff(special.gammainc(shape + 1, [lower, upper])).item() / 0.78
    beliefs = f"mean = {mean}", f"quantile(0.25) = {first}", f"quantile(0.75) = {second}"
    prior = ps.fit(ps.Gamma, *beliefs, support=(lower, upper))
    assert prior.cdf(special.gammaincinv(shape, 0.59)) == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize("closest", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        ("Weibull", "median = 1", "quantile(0.5001) = 1e9"),
        ("Gamma", "P(x < 1) = 0.5", "P(x < 1e100) = 0.501"),
    ],
)
def test_search_boundary_raises_convergence_error(arguments, closest):
    with pytest.raises(ps.ConvergenceError, match="edge of its range"):
        ps.fit(*arguments, closest=closest)


def test_crossed_quantiles_are_infeasible_at_search_boundary():
    with pytest.raises(ps.InfeasibleError, match="No member is the nearest"):
        ps.fit(ps.Weibull, "quantile(0.1) = 5", "quantile(0.9) = 2")


def test_periodic_beliefs_select_principal_solution():
    prior = ps.fit(ps.VonMises, "E[cos(x)] = 0.6", "E[sin(x)] = 0.2")
    assert prior.mu == pytest.approx(math.atan2(0.2, 0.6))
    assert special.i1(prior.kappa) / special.i0(prior.kappa) == pytest.approx(math.hypot(0.6, 0.2))


def test_attained_limit_is_returned():
    assert ps.fit(ps.VonMises, "mean = 1", "sd >= 1").values == (1, 0)


def test_recovers_skew_normal_from_expectations():
    oracle = stats.skewnorm(3, 1, 2)
    above = oracle.expect(lambda x: x, lb=3, conditional=True)
    prior = ps.fit(
        ps.SkewNormal, f"mean = {oracle.mean()}", f"sd = {oracle.std()}", f"E[x | x > 3] = {above}"
    )
    assert prior.values == pytest.approx((1, 2, 3), rel=1e-5)


def test_expectation_divergent_for_some_members():
    prior = ps.fit(ps.InverseGaussian, "E[exp(x)] = 2")
    mean, shape = prior.values
    assert shape / mean * (1 - math.sqrt(1 - 2 * mean**2 / shape)) == pytest.approx(math.log(2))


def test_empty_tail_recommends_truncation():
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.fit(ps.Exponential, "P(x > 100) = 0", "median = 3")
    prior = eval(caught.value.calls[0].python(), {"ps": ps})
    assert (prior.sf(100), prior.median()) == (0, pytest.approx(3))


def test_find_nearby_root():
    def build_equalities(total):
        values = np.array([1.1, 0.2, total])
        return NonlinearConstraints(
            lambda at: np.c_[np.exp(at[:, 0]), np.sinh(at[:, 1]), at.sum(1)], values, values, 1e-14
        )

    root = np.array([math.log(1.1), math.asinh(0.2)])
    assert find_nearby_root(build_equalities(root.sum()), np.zeros(2)) == pytest.approx(root, abs=1e-10)
    assert find_nearby_root(build_equalities(root.sum() + 1e-6), np.zeros(2)) is None


def test_expectation_locates_narrow_member():
    # For Laplace(mu, b) and c = mu + b: E[min(x, c)] = mu - b / (2e) and P(x > c | x > mu - b) as below.
    probability = 1 / (2 * math.e - 1)
    beliefs = f"E[min(x, 30001)] = {30000 - 0.5 / math.e}", f"P(x > 30001 | x > 29999) = {probability}"
    assert ps.fit(ps.Laplace, *beliefs).values == pytest.approx((30000, 1))


@pytest.mark.parametrize("beta", [0.05, 0.78])
def test_truncated_beta_entropy_is_symmetric(beta):
    mirror = ps.Truncated(ps.Beta(beta, 2), upper=0.9)
    assert ps.Truncated(ps.Beta(2, beta), 0.1).entropy() == pytest.approx(mirror.entropy())


def test_truncated_generalized_normal_kink_and_mode():
    sd = math.sqrt(ps.Truncated(ps.GeneralizedNormal(9, 21, 1.1), 3).var())
    prior = ps.fit(ps.GeneralizedNormal, "mode = 9", f"sd = {sd}", power=1.1, support=(3, math.inf))
    assert prior.base.scale == pytest.approx(21)
    assert ps.Truncated(ps.GeneralizedNormal(5, 88, 8), -70, 70).mode() == 5


@pytest.mark.parametrize("family", ["PERT", "Triangular"])
def test_fit_excludes_members_that_straddle_a_pole(family):
    with pytest.raises(ps.NoOptimumError, match="none is best"):
        ps.fit(family, "E[1/x] = 2", closest=True)


def test_fit_mean_of_reciprocal_beside_its_pole():
    prior = ps.fit("Uniform(upper=1)", "E[1/x] = 2")
    assert np.log(1 / prior.lower) / (1 - prior.lower) == pytest.approx(2, rel=1e-8)

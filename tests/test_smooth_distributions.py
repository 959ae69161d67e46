"""The interface of the priors that `smooth` returns."""

import math
import pickle

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import priorsmith as ps
from priorsmith.distributions.smooth import Rounded, Smooth
from priorsmith.supports import POSITIVE, UNIT_INTERVAL

PROBLEMS = {
    "line": (["quantile(0.1) = 50", "median = 70", "quantile(0.6) = 75", "quantile(0.7) = 120"], None),
    "lower bound": (["quantile(0.25) = 30", "median = 35", "quantile(0.75) = 50"], "(18, inf)"),
    "upper bound": (["quantile(0.25) = -9", "median = -4", "quantile(0.75) = -3"], "(-inf, 0)"),
    "interval": (["mean = 30", "median = 25", "P(10 < x < 60) = 0.8"], "[0, 100]"),
    "counts": (["P(x = 0) = 0.3", "median = 2", "quantile(0.9) = 10"], "counts"),
    "dice": (["mean = 4.5"], "1..6"),
}


def solve_problem(name):
    beliefs, support = PROBLEMS[name]
    return ps.smooth(*beliefs, support=support)


@pytest.fixture(scope="module", params=PROBLEMS)
def prior(request):
    return solve_problem(request.param)


@pytest.fixture(scope="module", params=["line", "lower bound", "upper bound", "interval"])
def continuous(request):
    return solve_problem(request.param)


def test_pdf_matches_cdf_derivative(continuous):
    x = continuous.ppf(np.linspace(0.002, 0.998, 41))
    slope = (continuous.cdf(x + 1e-6) - continuous.cdf(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(continuous.pdf(x), slope, rtol=1e-5)


def test_quantiles_invert_cdf(continuous):
    p = np.geomspace(1e-9, 0.5, 60)
    np.testing.assert_allclose(continuous.cdf(continuous.ppf(p)), p, rtol=1e-9)
    np.testing.assert_allclose(continuous.sf(continuous.isf(p)), p, rtol=1e-9)


def test_moments_match_quadrature(continuous):
    def integrate_expectation(function):
        scores = stats.norm.ppf(continuous.cdf(continuous.breaks()))
        edges = np.union1d(np.arange(-12.0, 16), scores)
        z = np.linspace(edges[:-1], edges[1:], 201)
        x = np.where(z < 0, continuous.ppf(stats.norm.cdf(z)), continuous.isf(stats.norm.sf(z)))
        return integrate.simpson(np.nan_to_num(function(x), neginf=0) * stats.norm.pdf(z), x=z, axis=0).sum()

    mean = integrate_expectation(lambda x: x)
    var = integrate_expectation(lambda x: (x - mean) ** 2)
    expected = [
        mean,
        var,
        integrate_expectation(lambda x: (x - mean) ** 3) / var**1.5,
        -integrate_expectation(continuous.logpdf),
    ]
    actual = [continuous.mean(), continuous.var(), continuous.skewness(), continuous.entropy()]
    np.testing.assert_allclose(actual, expected, rtol=1e-7)
    assert continuous.expect("x^2") == pytest.approx(var + mean**2, rel=1e-7)


def test_linear_curve_matches_lognormal_tails():
    prior, oracle = (
        Smooth(POSITIVE, [-1, 2], [-1.5, 4.5], [math.log(2)] * 2, [0]),
        stats.lognorm(2, scale=math.e**0.5),
    )
    x = np.geomspace(1e-200, 1e200, 41)
    for method in ("logpdf", "logcdf", "logsf"):
        np.testing.assert_allclose(
            getattr(prior, method)(x), getattr(oracle, method)(x), rtol=1e-11, atol=1e-300
        )
    np.testing.assert_allclose(prior.isf([1e-300, 1e-20]), oracle.isf([1e-300, 1e-20]), rtol=1e-11)
    assert prior.kurtosis() == pytest.approx(oracle.stats("k") + 3, rel=1e-9)
    assert prior.expect("exp(x)") == math.inf


def test_moments_include_unrepresentable_boundary_mass():
    prior = Smooth(UNIT_INTERVAL, [0], [0], [math.log(6)], [])
    assert prior.var() == pytest.approx(math.asin(36 / 37) / (2 * math.pi), rel=1e-10)
    assert prior.expect("x^2") == pytest.approx(0.25 + prior.var(), rel=1e-6)
    assert list(prior.pdf([0, 1])) == [math.inf, math.inf]


def test_rounded_logpmf_matches_mpmath():
    for mu, sigma, k in [(0, 2, 0), (0, 2, 300), (0, 2, -300), (0, 1e9, 12345), (0, 3e3, 5)]:
        with mpmath.workdps(50):
            a, b = (-(abs(k) + mpmath.mpf(side) / 2) / sigma for side in (-1, 1))
            expected = float(mpmath.log(mpmath.ncdf(a) - mpmath.ncdf(b)))
        assert Rounded(ps.Normal(mu, sigma)).logpmf(k) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("name", ["counts", "dice"])
def test_rounded_pmf_cdf_and_quantiles_agree(name):
    prior, k = solve_problem(name), np.arange(1.0, 6)
    np.testing.assert_allclose(prior.cdf(k) - prior.cdf(k - 1), prior.pmf(k), rtol=1e-12)
    np.testing.assert_array_equal(prior.ppf(prior.cdf(k)), k)
    np.testing.assert_array_equal(prior.isf(prior.sf(k)), k)
    assert prior.pmf(2.5) == 0
    assert prior.cdf(2.5) == prior.cdf(2)


def test_rounded_variance_has_sheppard_correction():
    assert Rounded(ps.Normal(0.3, 700)).var() == pytest.approx(700**2 + 1 / 12, rel=1e-12)


def test_methods_handle_shapes_bounds_and_nan(prior):
    lower, upper = prior.support()
    assert prior.logpdf(np.ones((2, 3))).shape == (2, 3)
    assert list(prior.cdf([-math.inf, math.inf])) == [0, 1]
    assert list(prior.pdf([lower - 1, upper + 1])) == [0, 0]
    assert list(prior.ppf([0, 1])) == [lower, upper]
    assert np.isnan([prior.cdf(math.nan), prior.logpdf(math.nan), prior.ppf(2)]).all()


@pytest.mark.parametrize("size", [2000, 200_000])
def test_draws_follow_cdf(prior, size):
    draws, x = prior.rvs(size, rng=1), prior.ppf([0.02, 0.3, 0.6, 0.97])
    np.testing.assert_allclose((draws[:, None] <= x).mean(axis=0), prior.cdf(x), atol=2 / math.sqrt(size))
    np.testing.assert_array_equal(draws, prior.rvs(size, rng=1))


def test_mode_maximizes_density(prior):
    assert prior.pdf(prior.mode()) >= prior.pdf(prior.ppf(np.linspace(0.001, 0.999, 999))).max() * (1 - 1e-9)


def test_save_and_pickle_round_trip(prior, tmp_path):
    prior.save(tmp_path / "prior.json")
    x = prior.ppf([1e-6, 0.4, 0.99])
    for copy in (ps.load(tmp_path / "prior.json"), pickle.loads(pickle.dumps(prior))):
        np.testing.assert_array_equal(copy.logpdf(x), prior.logpdf(x))
        assert str(copy.report) == str(prior.report)


@pytest.mark.parametrize(
    "knots", [([0, 1], [2, 1], [0, 0], [0]), ([0, 1], [0, 1], [0], [0]), ([0, 1], [0, 1], [0, 0], [-10])]
)
def test_smooth_rejects_invalid_knots(knots):
    with pytest.raises(ps.InputError, match="increasing knots"):
        Smooth(POSITIVE, *knots)

"""Quantile tables and the draws made through them, against each prior's own cdf."""

import numpy as np
import pytest
from scipy import special

import priorsmith as ps
from priorsmith.distributions.quantile_table import (
    MAX_NORMAL_SCORE,
    build_quantile_table,
    sample_by_inversion,
)
from priorsmith.distributions.registry import as_prior
from priorsmith.numerics.bijectors import MonotoneSpline, subdivide_intervals

PRIORS = [
    "Normal(3, 1e-7)",
    "Gamma(0.05, rate=1)",
    "Cauchy(0, 1)",
    "Pareto(0.125, 1e-9)",
    "Beta(0.5, 3, lower=0, upper=1e6)",
    "Triangular(0, 0.3, 1)",
    "Truncated(Normal(0, 1), upper=-12)",
    "Truncated(Normal(0, 1), -1e12, 1e12)",
    "Mixture([Normal(-20, 1), Normal(20, 0.01)])",
    "Mixture([Uniform(0, 1), Uniform(2, 5), Uniform(4, 4.5)], weights=[0.5, 1e-3, 0.499])",
]


def compute_rounding_bound(prior, x):
    """The probability between neighbouring doubles, which no table can split."""
    return 4 * prior.pdf(x) * np.spacing(np.abs(x))


@pytest.mark.parametrize("tolerance", [1e-5, 1e-10])
@pytest.mark.parametrize("text", PRIORS)
def test_table_and_inverse_meet_tolerance(text, tolerance):
    prior, z = as_prior(text), np.linspace(-6, 6, 4000)
    table = build_quantile_table(prior, tolerance)
    x, p = table.from_score(z), special.ndtr(z)
    assert table.error <= tolerance
    assert (np.diff(x) >= 0).all()
    assert (np.abs(prior.cdf(x) - p) <= tolerance + compute_rounding_bound(prior, x)).all()
    assert (np.abs(special.ndtr(table.to_score(x)) - p) <= 1e-12 + compute_rounding_bound(prior, x)).all()


@pytest.mark.parametrize("text", PRIORS)
def test_tails_stay_inside_support(text):
    prior = as_prior(text)
    with np.errstate(over="ignore"):
        x = build_quantile_table(prior, 1e-5, max_score=4).from_score(np.linspace(-90, 90, 1000))
    assert prior.domain.contains(x).all()


def test_far_tail_relative_accuracy():
    prior, z = ps.Gamma(3, rate=2), np.linspace(0, 36, 500)
    table = build_quantile_table(prior, max_score=MAX_NORMAL_SCORE)
    np.testing.assert_allclose(prior.logsf(table.from_score(z)), special.log_ndtr(-z), atol=1e-5)


def test_far_tail_jump_is_knot():
    prior = ps.Mixture([ps.Uniform(0, 1), ps.Uniform(1, 2)], [1 - 1e-12, 1e-12])
    x = build_quantile_table(prior, 1e-5, max_score=4).from_score(-special.ndtri(0.5e-12))
    assert x == pytest.approx(1.5, abs=0.02)


@pytest.mark.parametrize("size", [10, 5000, (300, 400)])
@pytest.mark.parametrize("text", PRIORS)
def test_draws_equal_quantiles_of_uniforms(text, size):
    prior = as_prior(text)
    x, u = sample_by_inversion(prior, size, np.random.default_rng(1)), np.random.default_rng(1).random(size)
    assert np.isfinite(prior.logpdf(x)).all()
    assert (np.abs(prior.cdf(x) - u) <= 1e-10 + compute_rounding_bound(prior, x)).all()


def test_spline_is_monotone_and_invertible():
    rng = np.random.default_rng(0)
    z, y = np.cumsum(rng.exponential(size=(2, 30)), axis=1)
    spline, at = MonotoneSpline(z, y, rng.lognormal(sigma=3, size=30)), np.linspace(z[0], z[-1], 2000)[1:-1]
    assert (np.diff(spline(at)) > 0).all()
    np.testing.assert_allclose(spline.inverse(spline(at)), at, rtol=1e-9)
    np.testing.assert_allclose(
        spline.derivative(at), (spline(at + 1e-7) - spline(at - 1e-7)) / 2e-7, rtol=1e-3
    )


def test_subdivide_intervals():
    edges = subdivide_intervals(np.array([0.0, 5, 10]), np.array([1.0, 6, 13]), np.array([2.0, 1, 3]))
    np.testing.assert_allclose(edges, [0.5, 11, 12])

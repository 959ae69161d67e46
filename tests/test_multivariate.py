"""The priors on vectors and matrices, against SciPy, mpmath and their own draws."""

import math
import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import priorsmith as ps
from priorsmith.distributions.multivariate import MULTIVARIATE_FAMILIES
from priorsmith.distributions.registry import as_prior

COV = np.array([[2.0, 0.9, -0.3], [0.9, 1.0, 0.2], [-0.3, 0.2, 0.5]])
EXAMPLES = [family.build_example() for family in MULTIVARIATE_FAMILIES.values()]
everyone = pytest.mark.parametrize("prior", EXAMPLES, ids=MULTIVARIATE_FAMILIES)


@everyone
def test_draws_match_moments_and_entropy(prior):
    size = 40_000
    draws = prior.rvs(size, rng=1)
    assert (np.abs(draws.mean(axis=0) - prior.mean()) <= 4.5 * prior.std() / math.sqrt(size) + 1e-12).all()
    assert_allclose(draws.var(axis=0), prior.var(), rtol=0.1, atol=1e-12)
    surprise = -prior.logpdf(draws)
    assert surprise.mean() == pytest.approx(prior.entropy(), abs=4.5 * surprise.std() / math.sqrt(size))
    if draws.ndim == 2:
        assert_allclose(np.cov(draws.T), prior.cov(), rtol=0.1)


@everyone
def test_marginals_match_draws(prior):
    draws = prior.rvs(5000, rng=2)
    places = {"LKJ": [(0, 1), (3, 2)], "LKJCovariance": [(1, 1)]}.get(type(prior).__name__, [(1, 1), (2, 1)])
    for place in [(0,), (-1,)] if draws.ndim == 2 else places:
        marginal = prior.marginal(*place)
        x = marginal.ppf([0.05, 0.3, 0.6, 0.95])
        assert_allclose((draws[:, *place, None] <= x).mean(axis=0), marginal.cdf(x), atol=0.03)
        assert marginal.mean() == pytest.approx(prior.mean()[place], rel=1e-8, abs=1e-12)
        assert marginal.var() == pytest.approx(prior.var()[place], rel=1e-8)
    joint = prior.marginal([0, 1])
    assert_allclose(joint.var()[(slice(2),) * len(prior.shape)], prior.var()[(slice(2),) * len(prior.shape)])


@everyone
def test_shapes_and_round_trips(prior):
    assert prior.rvs(rng=0).shape == prior.shape and np.ndim(prior.logpdf(prior.rvs(rng=0))) == 0
    assert prior.logpdf(prior.rvs((2, 5), rng=0)).shape == (2, 5)
    assert prior.logpdf(prior.rvs(0)).shape == (0,)
    assert_array_equal(prior.rvs(3, rng=7), prior.rvs(3, rng=np.random.default_rng(7)))
    assert np.isnan(prior.logpdf(np.full(prior.shape, np.nan)))
    assert prior.logpdf(np.full(prior.shape, np.inf)) == -np.inf
    assert as_prior(repr(prior)) == type(prior).from_state(prior.state()) == prior
    assert pickle.loads(pickle.dumps(prior)) == prior


@pytest.mark.parametrize(
    ("actual", "reference"),
    [
        (ps.Dirichlet([0.3, 2, 40]), stats.dirichlet([0.3, 2, 40])),
        (ps.Dirichlet([900, 0.5, 400]), stats.dirichlet([900, 0.5, 400])),
        (ps.Multinomial(12, [0.25, 0.25, 0.5]), stats.multinomial(12, [0.25, 0.25, 0.5])),
        (ps.Multinomial(12, [0.25, 0, 0.75]), stats.multinomial(12, [0.25, 0, 0.75])),
        (ps.Multinomial(1500, [0.25, 0.75]), stats.multinomial(1500, [0.25, 0.75])),
        (ps.MultivariateNormal([1, -2, 3], COV), stats.multivariate_normal([1, -2, 3], COV)),
        (ps.Wishart(3.5, COV), stats.wishart(3.5, COV)),
        (ps.Wishart(300, COV), stats.wishart(300, COV)),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_matches_scipy(actual, reference):
    draws = actual.rvs(20, rng=3)
    density = reference.logpmf if actual.discrete else reference.logpdf
    assert_allclose(actual.logpdf(draws), [density(x) for x in draws], rtol=1e-10)
    assert actual.entropy() == pytest.approx(reference.entropy(), rel=1e-9)


def test_large_parameters_match_mpmath():
    x = np.array([0.25 + 2.0**-21, 0.25, 0.5 - 2.0**-21])
    alpha = np.array([1e12, 1e12, 2e12])
    counts = np.array([10**12 + 10**6, 10**12, 2 * 10**12 - 10**6])
    with mpmath.workdps(50):
        log_gamma = mpmath.loggamma
        dirichlet = log_gamma(4e12) + sum(
            (a - 1) * mpmath.log(v) - log_gamma(a) for a, v in zip(alpha, x, strict=True)
        )
        terms = (
            k * mpmath.log(p) - log_gamma(k + 1) for k, p in zip(counts.tolist(), alpha / 4e12, strict=True)
        )
        multinomial = log_gamma(4e12 + 1) + sum(terms)
        lkj = -mpmath.log(mpmath.beta(0.5, 1e12))
    assert ps.Dirichlet(alpha).logpdf(x) == pytest.approx(float(dirichlet), rel=1e-10)
    assert ps.Multinomial(4e12, alpha / 4e12).logpmf(counts) == pytest.approx(float(multinomial), rel=1e-10)
    assert ps.LKJ(2, 1e12).logpdf(np.eye(2)) == pytest.approx(float(lkj), rel=1e-10)
    assert ps.Dirichlet([1e20, 1]).var()[0] == pytest.approx(1e-40, rel=1e-10, abs=0)


def test_large_wishart_and_lkj_match_mpmath():
    nu, x = 1e12, np.array([[1e12 + 1e6, 5e5], [5e5, 1e12]])
    with mpmath.workdps(50):
        half = mpmath.mpf(nu) / 2
        constant = (
            nu * mpmath.log(2)
            + mpmath.log(mpmath.pi) / 2
            + mpmath.loggamma(half)
            + mpmath.loggamma(half - 0.5)
        )
        log_density = (half - 1.5) * mpmath.log(mpmath.det(mpmath.matrix(x))) - x.trace() / 2 - constant
        mean_log_det = mpmath.digamma(half) + mpmath.digamma(half - 0.5) + 2 * mpmath.log(2)
        entropy = constant - (half - 1.5) * mean_log_det + nu
        lkj = mpmath.log(mpmath.beta(0.5, nu)) - (nu - 1) * (mpmath.digamma(nu) - mpmath.digamma(nu + 0.5))
    assert ps.Wishart(nu, np.eye(2)).logpdf(x) == pytest.approx(float(log_density), rel=1e-10)
    assert ps.Wishart(nu, np.eye(2)).entropy() == pytest.approx(float(entropy), rel=1e-10)
    assert ps.LKJ(2, nu).entropy() == pytest.approx(float(lkj), rel=1e-10)


def test_multinomial_zero_trials():
    prior = ps.Multinomial(0, [0.5, 0.5])
    assert (prior.pmf([0, 0]), prior.entropy()) == (1, 0)


def test_dirichlet_small_alpha_draws():
    assert_allclose(ps.Dirichlet([1e-5, 1e-5, 1e-5]).rvs(1000, rng=0).sum(axis=1), 1)


def test_badly_scaled_components():
    units = np.array([1e-9, 1.0, 1e12])
    plain, scaled = (
        ps.MultivariateNormal([0] * 3, COV),
        ps.MultivariateNormal([0] * 3, COV * np.outer(units, units)),
    )
    x = plain.rvs(5, rng=0)
    assert_allclose(scaled.logpdf(x * units), plain.logpdf(x) - np.log(units).sum(), rtol=1e-12)


@pytest.mark.parametrize("eta", [0.7, 1, 4])
def test_lkj_high_dimension_draws(eta):
    draws = ps.LKJ(30, eta).rvs(1000, rng=4)
    assert_array_equal(draws, draws.mT)
    assert (np.diagonal(draws, axis1=1, axis2=2) == 1).all()
    assert np.linalg.eigvalsh(draws).min() > 0
    variances = draws.var(axis=0)[np.tril_indices(30, -1)] * (2 * eta + 30 - 1)
    assert variances.mean() == pytest.approx(1, abs=0.01)
    assert_allclose(variances, 1, atol=0.2)


def test_lkj_normalizer():
    # The correlation matrices of sizes 3 and 4 fill volumes of π² / 2 and 32 π² / 27.
    assert ps.LKJ(3, 1).pdf(np.eye(3)) == pytest.approx(2 / math.pi**2)
    assert ps.LKJ(4, 1).pdf(np.eye(4)) == pytest.approx(27 / 32 / math.pi**2)
    assert ps.LKJ(2, 2.5).pdf([[1, 0.4], [0.4, 1]]) == pytest.approx(stats.beta.pdf(0.4, 2.5, 2.5, -1, 2))


def test_cholesky_density_includes_jacobian():
    factor = ps.LKJCholesky(4, 1.5).rvs(rng=5)
    below = np.tril_indices(4, -1)

    def compute_correlations(entries):
        rows = np.zeros((4, 4), dtype=complex)
        rows[below] = entries
        rows += np.diag(np.sqrt(1 - (rows**2).sum(axis=1)))
        return (rows @ rows.T)[below]

    jacobian = [compute_correlations(factor[below] + 1e-20j * step).imag / 1e-20 for step in np.eye(6)]
    expected = ps.LKJ(4, 1.5).logpdf(factor @ factor.T) + np.linalg.slogdet(jacobian)[1]
    assert ps.LKJCholesky(4, 1.5).logpdf(factor) == pytest.approx(expected, rel=1e-10)


def test_lkj_covariance_matches_wishart():
    # Weibull(2, √2) is the square root of ChiSquared(2), and nu = 2 eta + dim - 1 = 2.
    prior = ps.LKJCovariance(2, 0.5, ps.Weibull(2, math.sqrt(2)))
    wishart = stats.wishart(2, np.eye(2))
    assert prior.logpdf(COV[:2, :2]) == pytest.approx(wishart.logpdf(COV[:2, :2]), rel=1e-10)
    assert prior.entropy() == pytest.approx(wishart.entropy(), rel=1e-9)
    assert_allclose([prior.mean(), prior.var()], [wishart.mean(), wishart.var()], rtol=1e-9)


def test_heavy_tailed_scale_moments():
    prior = ps.LKJCovariance(2, 1, [ps.HalfCauchy(1), ps.HalfNormal(2)])
    assert_allclose(prior.mean(), [[np.inf, np.nan], [np.nan, 4]])
    assert as_prior(repr(prior)) == prior


@pytest.mark.parametrize("nu", [1, 2, 7.5, 400, 1e5])
def test_wishart_off_diagonal_marginal(nu):
    entry = ps.Wishart(nu, COV[:2, :2]).marginal(0, 1)
    x = 0.9 * nu + math.sqrt(nu)
    # Given the first diagonal entry g, it is Normal(0.45 g, √(0.595 g)).
    first = stats.chi2(nu, scale=2)

    def evaluate_conditional(g):
        return first.pdf(g) * stats.norm.sf(x, 0.45 * g, math.sqrt(0.595 * g))

    assert entry.sf(x) == pytest.approx(
        integrate.quad(evaluate_conditional, *first.interval(1 - 1e-13))[0], rel=1e-7
    )


def test_singular_wishart():
    prior = ps.Wishart(2, np.eye(4))
    draws = prior.rvs(4000, rng=6)
    assert (np.linalg.matrix_rank(draws) == 2).all()
    assert_allclose(draws.mean(axis=0), prior.mean(), atol=0.15)
    with pytest.raises(ps.InputError, match="only for nu > dim - 1 = 3"):
        prior.logpdf(np.eye(4))


def test_logpdf_outside_support():
    impossible = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])
    lopsided = np.array([[1, 0.5, 0], [0.1, 1, 0], [0, 0, 1]])
    for prior in (
        ps.LKJ(3, 1),
        ps.Wishart(4, COV),
        ps.LKJCovariance(3, 1, "HalfNormal(1)"),
        ps.LKJCholesky(3, 1),
    ):
        log_density = prior.logpdf([impossible, lopsided, -np.eye(3), np.eye(3)])
        assert_allclose(log_density, [-np.inf, -np.inf, -np.inf, prior.logpdf(np.eye(3))])
    assert ps.LKJ(3, 2).pdf(COV) == 0
    assert_array_equal(ps.Dirichlet([1, 1]).pdf([[0.5, 0.6], [1.5, -0.5], [0, 1]]), [0, 0, 1])
    assert_array_equal(ps.Multinomial(2, [0.5, 0.5]).pmf([[1, 2], [3, -1], [0.5, 1.5]]), 0)


def test_names():
    prior = ps.Dirichlet([1, 2, 3, 4], names=["rent", "food", 'the "car"', "rest"])
    assert prior.marginal("food") == ps.Beta(2, 8)
    assert prior.marginal(["rest", 0]) == ps.Dirichlet([4, 1, 5], names=["rest", "rent", "rest_"])
    assert as_prior(repr(prior)) == prior != ps.Dirichlet([1, 2, 3, 4])


def test_maxent_beliefs_match_draws():
    for prior in (ps.Dirichlet([2, 3], names=["a", "b c"]), ps.MultivariateNormal([1, 2, 3], COV)):
        table = dict(zip(prior.labels, prior.rvs(20_000, rng=0).T, strict=True))
        assert ps.reweight(table, *prior.maxent_beliefs()).kl < 1e-3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ps.Dirichlet([1, -2]), r"above 0, but it is \[1, -2\]"),
        (lambda: ps.Dirichlet([1, 2], names=["a", "a"]), "2 different texts"),
        (lambda: ps.Dirichlet([1, 2]).marginal(2), "positions 0 to 1"),
        (lambda: ps.Dirichlet([1, 2]).marginal("a"), "no part 'a'"),
        (lambda: ps.Dirichlet([1, 2]).logpdf([0.2, 0.3, 0.5]), r"shape \(2,\)"),
        (lambda: ps.Dirichlet([1, 2]).rvs(-1), "size must be"),
        (lambda: ps.Dirichlet([0.5, 2]).mode(), "no single mode"),
        (lambda: ps.Multinomial(3, [0.5, 0.6]), "add up to 1"),
        (lambda: ps.MultivariateNormal([0, 0], COV), "2 by 2"),
        (lambda: ps.MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "smallest eigenvalue is -1"),
        (lambda: ps.MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: ps.Wishart(1.5, COV), "above dim - 1 = 2 or a whole number, but it is 1.5"),
        (lambda: ps.LKJ(2.5, 1), "whole number"),
        (lambda: ps.LKJ(3, 0), "above 0"),
        (lambda: ps.LKJ(1000, 1).rvs(10**6), "over the limit"),
        (lambda: ps.LKJCovariance(2, 1, ps.Normal(0, 1)), "positive"),
        (lambda: ps.LKJCovariance(3, 1, [ps.HalfNormal(1)] * 2), "list of 3"),
    ],
)
def test_invalid_input(build, message):
    with pytest.raises(ps.InputError, match=message):
        build()


def test_dirichlet_draws_preserve_small_shares():
    draws = ps.Dirichlet([0.05, 0.05, 0.05]).rvs(4000, rng=1)
    assert (draws > 0).all()
    assert (draws < 1e-20).mean(axis=0) == pytest.approx(stats.beta(0.05, 0.1).cdf(1e-20), abs=0.015)

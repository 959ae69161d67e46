"""`predict`, the tail probability in a posterior's report, and `update(power=)`."""

import pickle

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.distributions.registry import as_prior

LEVELS = np.array([1e-9, 0.1, 0.5, 0.9, 1 - 1e-6])


@pytest.mark.parametrize(
    ("prior", "likelihood", "expected"),
    [
        ("Beta(2, 5)", "Binomial(24, 1 - x)", ps.BetaBinomial(24, 5, 2)),
        ("Uniform(0, 1)", "Bernoulli(x)", ps.BetaBinomial(1, 1, 1)),
        ("Exponential(rate=2)", "Poisson(3 * x)", ps.NegativeBinomial(mean=1.5, dispersion=1)),
        ("Normal(1, 2)", "Normal(1 - 2 * x, 3)", ps.Normal(-1, 5)),
    ],
)
def test_conjugate_pair_gives_named_family(prior, likelihood, expected):
    assert as_prior(prior).predict(likelihood) == expected
    assert ps.Mixture([prior, prior], [0.3, 0.7]).predict(likelihood) == ps.Mixture(
        [expected] * 2, [0.3, 0.7]
    )


@pytest.mark.parametrize(
    ("prior", "likelihood", "expected"),
    [
        ("InverseGamma(3, 2)", "Normal(0, sqrt(x))", stats.t(6, scale=(2 / 3) ** 0.5)),
        ("Gamma(4, rate=2)", "Exponential(rate=x)", stats.lomax(4, scale=2)),
        ("LogNormal(1, 2)", "Normal(log(x), 1e-5)", stats.norm(1, np.hypot(2, 1e-5))),
        ("Gamma(2, rate=1)", "Uniform(0, x)", stats.expon()),
        ("Poisson(5)", "Binomial(x, 0.3)", stats.poisson(1.5)),
        ("Kumaraswamy(0.5, 1)", "Binomial(30, x)", stats.betabinom(30, 0.5, 1)),
        ("InverseGamma(0.5, 2)", "Poisson(1 / x)", stats.nbinom(0.5, 2 / 3)),
    ],
)
def test_quadrature_matches_closed_form(prior, likelihood, expected):
    predictive, y = as_prior(prior).predict(likelihood), expected.ppf(LEVELS)
    density = expected.pmf(y) if predictive.discrete else expected.pdf(y)
    assert predictive.pdf(y) == pytest.approx(density, rel=1e-8)
    assert predictive.cdf(y) == pytest.approx(expected.cdf(y), rel=1e-8)
    assert predictive.sf(y) == pytest.approx(expected.sf(y), rel=1e-7, abs=0)
    assert predictive.ppf(LEVELS) == pytest.approx(y, rel=1e-7, abs=1e-12)
    assert (predictive.mean(), predictive.var()) == pytest.approx(expected.stats(), rel=1e-7, abs=1e-12)
    assert predictive.support() == expected.support()
    assert predictive.rvs(4000, rng=1).mean() == pytest.approx(expected.mean(), abs=expected.std() / 16)


def test_many_points_are_interpolated_accurately():
    predictive, expected = (
        ps.InverseGamma(3, 2).predict("Normal(0, sqrt(x))"),
        stats.t(6, scale=(2 / 3) ** 0.5),
    )
    levels = np.random.default_rng(0).random(15_000)
    np.testing.assert_allclose(predictive.ppf(levels), y := expected.ppf(levels), atol=1e-7)
    np.testing.assert_allclose(predictive.logpdf(y), expected.logpdf(y), atol=1e-8)


def test_narrow_support_and_far_tail():
    assert ps.Normal(0, 100).predict("Uniform(x - 0.001, x + 0.001)").pdf(37) == pytest.approx(
        stats.norm.pdf(37, 0, 100)
    )
    assert ps.Cauchy(0, 1).predict("Normal(x, 1)").logpdf(1e15) == pytest.approx(stats.cauchy.logpdf(1e15))


@pytest.mark.parametrize(
    ("prior", "likelihood", "message"),
    [
        (ps.Normal(1, 1), "Poisson(x)", r"Truncated\(Normal\(mu=1, sigma=1\), lower=0\)"),
        (ps.Normal(1, 1), "Normal(x, [1, 2])", "one observation"),
        (ps.Normal(1, 1), len, "must be a text"),
        (ps.Dirichlet([1, 2]), "Categorical(x)", "marginals"),
    ],
)
def test_predict_errors(prior, likelihood, message):
    with pytest.raises(ps.InputError, match=message):
        prior.predict(likelihood)


@pytest.mark.parametrize(
    ("prior", "likelihood", "data", "expected"),
    [
        ("Beta(2, 8)", "Binomial(20, x)", 9, stats.betabinom.sf(8, 20, 2, 8)),
        ("Beta(8, 2)", "Bernoulli(x)", [1, 0, 0] * 10, stats.betabinom.cdf(10, 30, 8, 2)),
        ("Beta(2, 8)", "Binomial(n, x)", {"y": [3, 6], "n": [5, 15]}, stats.betabinom.sf(8, 20, 2, 8)),
        ("Gamma(2, rate=1)", "Poisson(x * d)", {"y": [9, 13], "d": [1, 4]}, stats.nbinom.sf(21, 2, 1 / 6)),
        ("Gamma(2, rate=1)", "Poisson(x)", [3, 4] * 20, stats.nbinom.sf(139, 2, 1 / 41)),
        ("Normal(0, 1)", "Normal(x, [1, 2])", [2, 3], stats.norm.sf(2.2, 0, 1.8**0.5)),
        ("LogNormal(0, 1)", "Normal(log(x), 2)", np.linspace(-4, 2, 100), stats.norm.cdf(-1, 0, 1.04**0.5)),
        ("Gamma(2, rate=1)", "Exponential(rate=x)", [1, 2, 3], stats.betaprime.sf(6, 3, 2)),
        ("Normal(0, 1)", "StudentT(3, x, 1)", [1, 2], None),
        ("Normal(0, 1)", "Poisson(exp(x * d))", {"y": [9, 13], "d": [1, 4]}, None),
    ],
)
def test_tail_probability(prior, likelihood, data, expected):
    figures = pickle.loads(pickle.dumps(as_prior(prior).update(likelihood, data))).report.figures
    assert figures.get("tail probability") == (expected and pytest.approx(expected, rel=1e-8))


def test_tail_probability_ignores_later_change_of_data():
    data = np.array([9.0])
    posterior, data[0] = ps.Beta(2, 8).update("Binomial(20, x)", data), 0
    assert posterior.report.figures["tail probability"] == pytest.approx(stats.betabinom.sf(8, 20, 2, 8))


@pytest.mark.parametrize(
    ("prior", "likelihood", "data"),
    [
        (ps.Gamma(2, rate=1), "Poisson(x)", [3, 0, 5]),
        (ps.LogNormal(0, 1), "Gamma(3, rate=x)", np.linspace(1, 3, 30)),
        (ps.Normal(0, 1), "Laplace(x, 1)", np.linspace(1, 3, 30)),
        (ps.Normal(0, 1), lambda x, y: stats.logistic.logpdf(y, x), [1.0, 2.5]),
        (ps.Dirichlet([1, 2, 3]), "Categorical(x)", [0, 2, 2]),
        (ps.MultivariateNormal([0, 0], np.eye(2)), "MultivariateNormal(x, [[1, 0], [0, 2]])", [[1, 2]]),
    ],
)
def test_half_power_of_doubled_data_is_plain_update(prior, likelihood, data):
    expected, actual = (
        prior.update(likelihood, data),
        prior.update(likelihood, np.concatenate([data, data]), power=0.5),
    )
    assert actual.mean() == pytest.approx(expected.mean(), rel=1e-9)
    assert actual.log_evidence == pytest.approx(expected.log_evidence, rel=1e-9)
    ignored = prior.update(likelihood, data, power=0)
    assert ignored == prior and ignored.log_evidence == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("power", [-0.1, 50, float("nan"), "half"])
def test_invalid_power(power):
    with pytest.raises(ps.InputError, match="power must be"):
        ps.Beta(1, 1).update("Bernoulli(x)", 1, power=power)

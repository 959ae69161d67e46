"""Effective sample sizes against closed forms, RBesT's figure, and their defining property."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, special, stats

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from tests.family_oracles import ORACLES, mp
from tests.test_families import build_member

RBEST = ps.Mixture([ps.Beta(19.1916387, 57.7779318), ps.Beta(3.5278745, 9.373598)], [0.6167463, 0.3832537])


def test_matches_rbest():
    assert RBEST.effective_sample_size("Bernoulli(x)") == pytest.approx(36.817, abs=1e-3)


@pytest.mark.parametrize(
    ("prior", "likelihood", "expected"),
    [
        (ps.Beta(4, 16), "Bernoulli(x)", 20),
        (ps.Beta(4, 16), "Binomial(n=5, p=1 - x)", 4),
        (ps.Beta(1.05, 1.05), "Bernoulli(x)", 2.1),
        (ps.Beta(3e5, 20), "Bernoulli(x)", 300_020),
        (ps.Beta(20, 1.5), "Bernoulli(x)", 21.5),
        (ps.Exponential(rate=1), "Normal(x, 1)", 0),
        (ps.Gamma(2.5, rate=1), "Normal(x, 1)", 2),
        (ps.GeneralizedNormal(3, 1, 0.8), "Normal(x, 1)", 0.64 * special.gamma(0.75) / special.gamma(1.25)),
        (ps.LogNormal(0, 3), "Normal(x, 1)", np.exp(18) * 10 / 9),
        (ps.Normal(0, 4), "Bernoulli(1 / (1 + exp(-x)))", (1 + np.exp(8)) / 8),
        (ps.Normal(1, 1), "Normal(x + max(x, 0), 1)", 1 - 0.75 * stats.norm.cdf(1)),
        (ps.Beta(1, 9), "Bernoulli(x)", 1),
        (ps.Beta(1, 1), "Bernoulli(x)", 0),
        (ps.Gamma(1.2, rate=7), "Poisson(x)", 7),
        (ps.Gamma(6, rate=7e6), "Poisson(2 * x)", 3.5e6),
        (ps.Gamma(6, rate=7), "Exponential(rate=x)", 5),
        (ps.Gamma(6, rate=7), "Normal(0, 1 / sqrt(x))", 10),
        (ps.InverseGamma(6, 2), "Exponential(scale=x)", 5),
        (ps.Normal(1e6, 0.01), "Normal(x, 2)", 4e4),
        (ps.HalfNormal(0.5), "Normal(x, 2)", 16),
        (ps.StudentT(3, 0, 1), "Normal(x, 10)", 100 * 4 / 6),
        (ps.Cauchy(5, 2), "Normal(x, 4)", 2),
        (ps.Laplace(1, 0.5), "Normal(x, 2)", 16),
        (ps.Normal(0, 0.5), "Poisson(exp(x))", 4 * np.exp(0.125)),
        (ps.Normal(0, 0.5), "Bernoulli(1 / (1 + exp(-x)))", 8 * (1 + np.exp(0.125))),
        (ps.Normal(0, 2.5), "Bernoulli(1 / (1 + exp(-x)))", 2 * (1 + np.exp(2.5**2 / 2)) / 2.5**2),
        (ps.Normal(0, 1), "StudentT(4, x, 3)", 9 * 7 / 5),
        (ps.Gamma(6, rate=7), "Weibull(2, x)", 5 / 4),
        (ps.Beta(4, 16), "NegativeBinomial(n=2, p=x)", (3 * 16 / 20 + 15 * 20 / (19 * 20) * 19 / 15) / 2),
        (ps.Dirichlet([2, 3, 5]), "Categorical(x)", 10),
    ],
    ids=str,
)
def test_closed_forms(prior, likelihood, expected):
    assert prior.effective_sample_size(likelihood) == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    "prior",
    [
        ps.Mixture([ps.Beta(30, 70), ps.Beta(2, 2)], [0.8, 0.2]),
        ps.LogitNormal(-1, 0.5),
        ps.Mixture([ps.Beta(40, 1.4), ps.Beta(1.2, 3)], [0.8, 0.2]),
        ps.Truncated(ps.Normal(0.3, 0.2), lower=0.1, upper=0.5),
        ps.Triangular(0, 0.3, 1),
        "smooth",
        "maxent",
    ],
)
def test_predictive_consistency(prior):
    if prior == "smooth":
        prior = ps.smooth("quantile(5%) = 0.2", "median = 0.3", "quantile(95%) = 0.5", support="unit")
    if prior == "maxent":
        prior = ps.maxent("E[abs(x - 0.4)] = 0.1", "mean = 0.45", support="[0.1, 0.9]")
    posteriors = [prior.update("Binomial(3, x)", data=k) for k in range(4)]
    after = sum(p.evidence * p.effective_sample_size("Bernoulli(x)") for p in posteriors)
    assert after == pytest.approx(prior.effective_sample_size("Bernoulli(x)") + 3, rel=1e-5)


@pytest.mark.parametrize(
    ("prior", "likelihood", "message"),
    [
        (ps.Beta(0.5, 3), "Bernoulli(x)", "diverges towards x = 0"),
        (ps.Beta(3, 0.9), "Bernoulli(x)", "diverges towards x = 1"),
        (ps.Normal(0, 1), "Bernoulli(x)", "undefined at x"),
        (ps.Normal(0, 10), "Bernoulli(1 / (1 + exp(-x)))", "too large to compute"),
        (ps.Gamma(2, rate=1), "Normal(x, 1)", "diverges towards x = 0"),
        (ps.Beta(5, 2), "Normal(x, 1)", "diverges towards x = 1"),
        (ps.Mixture([ps.Beta(3, 1.5), ps.Beta(1, 1)], [0.5, 0.5]), "Normal(x, 1)", "diverges towards x = 1"),
        (ps.Normal(0, 1), "Normal(x^2, 1)", "diverges"),
        (ps.Normal(0.3, 1), "Normal(x^2, 1)", "diverges"),
        (ps.Cauchy(0, 1), "Poisson(exp(x))", "diverges"),
        (ps.Mixture([ps.Uniform(0.4, 0.6), ps.Beta(2, 2)], [0.5, 0.5]), "Bernoulli(x)", 'method="moment"'),
        (ps.GeneralizedNormal(0, 1, 0.4), "Normal(x, 1)", "diverges"),
        (ps.GeneralizedNormal(3, 1, 0.4), "Normal(x, 1)", "diverges"),
        (ps.Poisson(3), "Normal(x, 1)", "must be continuous"),
        (ps.Gamma(3, rate=1), "Uniform(0, x)", "no Fisher information"),
        (ps.Normal(0, 1), lambda x: x, "as a text"),
    ],
)
def test_invalid_input(prior, likelihood, message):
    with pytest.raises(ps.InputError, match=message):
        prior.effective_sample_size(likelihood)


MEMBERS = [build_member(family, family.typical) for family in FAMILIES.values()]


@pytest.mark.parametrize("member", [member for member in MEMBERS if not member.discrete], ids=repr)
def test_every_family_matches_mpmath(member, monkeypatch):
    """On the central 98%, where every family's integral converges: ∫ p (log p)'² - [p'], from the oracle."""
    monkeypatch.setattr("tests.family_oracles.skew_tails", lambda z, alpha: None)  # Slow, and not needed.
    ends = member.interval(0.98)

    def evaluate_log_density(x):
        return ORACLES[type(member).__name__](x, *map(mp.mpf, member.values))[0]

    def evaluate_moment(x, power):
        below, above = (evaluate_log_density(mp.mpf(x) + step) for step in (-1e-15, 1e-15))
        return float(mp.exp(above) * ((above - below) / 2e-15) ** power) / 0.98

    edges = np.union1d(member.ppf([0.01, 0.1, 0.5, 0.9, 0.99]), member.breaks())
    integrand = np.vectorize(lambda x: evaluate_moment(x, 2))
    expected = sum(integrate.fixed_quad(integrand, *pair, n=14)[0] for pair in itertools.pairwise(edges))
    expected -= evaluate_moment(ends[1], 1) - evaluate_moment(ends[0], 1)
    size = ps.Truncated(member, *ends).effective_sample_size("Normal(x, 1)")
    assert size == pytest.approx(expected, rel=1e-5, abs=1e-7)


def test_truncated_normals():
    bounds = [(-1, 1), (2, None), (None, -3), (0, None), (0.5, 0.6), (-6, 0.1), (8, None), (-40, 40), (3, 5)]
    for (mu, sigma), (lower, upper) in itertools.product([(0, 1), (5, 0.1), (-1000, 30), (1, 1e-3)], bounds):
        ends = [None if z is None else mu + sigma * z for z in (lower, upper)]
        prior = ps.Truncated(ps.Normal(mu, sigma), *ends)
        assert prior.effective_sample_size("Normal(x, 2)") == pytest.approx(4 / sigma**2, rel=1e-6), prior


@pytest.mark.parametrize(("a", "b"), [(20, 1.5), (1.1, 300), (1.01, 2), (2, 2), (5000, 1.2)])
@pytest.mark.parametrize("likelihood", ["Bernoulli(x)", "Bernoulli(1 - x)"])
def test_mirrored_priors(a, b, likelihood):
    mixtures = []
    for beta in (ps.Beta(a, b), ps.Beta(b, a)):
        assert beta.effective_sample_size(likelihood) == pytest.approx(a + b, rel=1e-5)
        mixtures.append(ps.Mixture([beta, ps.Beta(1, 1)], [0.8, 0.2]).effective_sample_size(likelihood))
    assert mixtures[0] == pytest.approx(mixtures[1], rel=1e-6)


def test_mirrored_truncated_mixtures():
    left = ps.Truncated(ps.Mixture([ps.Beta(1.4, 40), ps.Beta(1, 1)], [0.8, 0.2]), upper=0.8)
    right = ps.Truncated(ps.Mixture([ps.Beta(40, 1.4), ps.Beta(1, 1)], [0.8, 0.2]), lower=0.2)
    expected = left.effective_sample_size("Bernoulli(x)")
    assert right.effective_sample_size("Bernoulli(x)") == pytest.approx(expected, rel=1e-6)


def test_discontinuous_density_requires_moment_method():
    prior = ps.maxent("P(0.4 < x < 0.6) = 99%", support="unit")
    with pytest.raises(ps.InputError, match=r'jumps at x = 0.4.*method="moment"'):
        prior.effective_sample_size("Bernoulli(x)")
    variance = 0.99 * 0.1**2 / 3 + 0.01 * (0.5**3 - 0.1**3) / 1.2
    assert prior.effective_sample_size("Bernoulli(x)", method="moment") == pytest.approx(0.25 / variance - 1)


def test_callable_likelihood_posterior():
    posterior = ps.Normal(0, 1).update(lambda x: np.where(x > 0.3, stats.norm.logpdf(1, x, 0.5), -np.inf))
    assert posterior.effective_sample_size("Normal(x, 1)") == pytest.approx(5, rel=1e-5)


@pytest.mark.parametrize(
    ("prior", "likelihood", "expected"),
    [
        (ps.Beta(1, 10), "Bernoulli(x)", 11),
        (ps.Beta(0.5, 0.5), "Binomial(5, 1 - x)", 0.2),
        (ps.Gamma(0.5, rate=7), "Poisson(2 * x)", 3.5),
        (ps.Gamma(6, rate=7), "Exponential(rate=x)", 6),
        (ps.Gamma(6, rate=7), "Normal(0, 1 / sqrt(x))", 12),
        (ps.Uniform(-1, 1), "Normal(x, 2)", 12),
        (ps.Poisson(4), "Normal(x, 2)", 1),
    ],
    ids=str,
)
def test_moment_method(prior, likelihood, expected):
    assert prior.effective_sample_size(likelihood, method="moment") == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(("method", "message"), [("moment", "finite variance"), ("morita", "method must be")])
def test_invalid_method(method, message):
    with pytest.raises(ps.InputError, match=message):
        ps.Cauchy(0, 1).effective_sample_size("Normal(x, 1)", method=method)


def test_cli_method_option():
    arguments = ["show", "Beta(1, 10)", "--worth", "Bernoulli(x)", "--method", "moment", "--json"]
    result = subprocess.run([sys.executable, "-m", "priorsmith", *arguments], capture_output=True, check=True)
    assert json.loads(result.stdout)["effective_sample_size"] == pytest.approx(11)

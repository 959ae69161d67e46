"""Building priors from names, text forms and other parameterisations, and refusing bad arguments."""

import inspect
import re

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from priorsmith.distributions.registry import as_prior, find_family, parse_partial_family


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_name_lookup_ignores_case_and_spacing(family):
    words = re.findall("[A-Z][a-z]*", family.__name__)
    for name in " ".join(words).lower(), "_".join(words).upper(), "-".join(words), *family.aliases:
        assert find_family(name) is find_family(f"{name} distribution") is family


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gamma(2, scale=4)", ps.Gamma(shape=2, rate=0.25)),
        ("Gamma(mean=6, sd=3)", ps.Gamma(4, rate=2 / 3)),
        ("ps.Normal(mean=1, sd=2)", ps.Normal(1, 2)),
        ("Student's t(4, 0, 1/2)", ps.StudentT(4, 0, 0.5)),
        ("Exponential(mean=4)", ps.Exponential(scale=4)),
        ("NegativeBinomial(n=3, p=0.25)", ps.NegativeBinomial(mean=9, dispersion=3)),
        ("NegativeBinomial(shape=3, scale=3)", ps.NegativeBinomial(mean=9, sd=6)),
        ("Beta(mean=50, sd=25, upper=100)", ps.Beta(1.5, 1.5, 0, 100)),
        ("lnorm(meanlog=1, sdlog=2)", ps.LogNormal(1, 2)),
        ("beta(shape1=2, shape2=3)", ps.Beta(2, 3)),
        ("BetaBinomial(size=9, shape1=2, shape2=3)", ps.BetaBinomial(9, 2, 3)),
        ("binom(size=9, prob=0.2)", ps.Binomial(9, 0.2)),
        ("nbinom(size=3, prob=0.25)", ps.NegativeBinomial(mean=9, dispersion=3)),
        ("nbinom(size=3, mu=9)", ps.NegativeBinomial(mean=9, dispersion=3)),
        ("pois(lambda=3)", ps.Poisson(3)),
        ("unif(min=1, max=2)", ps.Uniform(1, 2)),
        ("pert(min=1, mode=2, max=5)", ps.PERT(1, 2, 5)),
        ("cauchy(location=1, scale=2)", ps.Cauchy(1, 2)),
        ("gev(loc=1, sigma=2, xi=0.3)", ps.GeneralizedExtremeValue(1, 2, 0.3)),
        ("Binomial(10.0, 30%)", ps.Binomial(np.int64(10), np.array(0.3))),
    ],
)
def test_alternative_text_forms(text, expected):
    assert as_prior(text) == expected


@pytest.mark.parametrize(
    "prior",
    [
        ps.Truncated(ps.Normal(0, 1), lower=0),
        ps.Mixture([ps.Beta(1, 2), ps.Truncated(ps.Cauchy(0, 1), 0, 1)], [0.25, 0.75]),
        ps.ZeroInflated(ps.Poisson(3), 0.1),
        ps.Dirichlet([1, 2.5], names=["a", "b c"]),
        ps.MultivariateNormal([0, 1], [[2, 0.5], [0.5, 1]]),
        ps.LKJ(3, 2),
    ],
    ids=repr,
)
def test_composite_and_multivariate_round_trip(prior):
    reference, x = as_prior(repr(prior)), prior.rvs(3, rng=0)
    np.testing.assert_equal(reference.logpdf(x), prior.logpdf(x))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama(2, rate=1)", "Did you mean Gamma?"),
        ("Wiebull(2, 1)", "Did you mean Weibull?"),
        ("Rice(2, 1)", "ps.families()"),
        ("zzz(1)", "ps.families()"),
        ("truncated normal(0, 1)", "Write Truncated(Normal(...)"),
        ("Gamma(2, 3)", "Gamma(shape, rate= | scale=)"),
        ("Exponential(2)", "conventions differ"),
        ("NegativeBinomial(2, 0.5)", "NegativeBinomial(n=, p=)"),
        ("Gamma(2, rate=1, scale=1)", "rate or scale, not both"),
        ("Gamma(2, scale=-1)", "scale must be a finite number above 0, but it is -1"),
        ("Geometric(prob=0.5)", "no parameter 'prob'"),
        ("Normal(meanlog=0, sdlog=1)", "no parameter 'meanlog'"),
        ("Hypergeometric(10, 11, 2)", "must not be above population"),
        ("LogUniform(3, 2)", "lower must be below upper"),
        ("Gamma(2, beta=1)", "no parameter 'beta'"),
        ("Normal(self=1)", "no parameter 'self'"),
        ("Gamma(2, mean=1)", "cannot be built from shape, mean"),
        ("Normal", "needs its parameters; write Normal(mu, sigma) or Normal(mean=, sd=)"),
        ("Normal(0, 1, 2)", "too many"),
        ("Normal(0, mu=1)", "mu is given twice"),
        ("Uniform(2, 2)", "lower must be below upper"),
        ("Triangular(0, 3, 2)", "mode must lie from lower to upper"),
        ("Geometric(0)", "p must be above 0"),
        ("Categorical([0.5, 0.6])", "add up to 1"),
        ("Cauchy(mean=0, sd=1)", "write Cauchy(mu, scale)"),
        ("Beta(mean=0.5, sd=0.6)", "no Beta has mean=0.5, sd=0.6: the mean must lie"),
        ("LogitNormal(mean=0.5, sd=0.6)", "sd² must be below"),
        ("NegativeBinomial(mean=9, sd=3)", "sd² must be above the mean"),
        ("Binomial(mean=5, sd=1)", "whole number"),
        ("HalfStudentT(mean=1, sd=0.5)", "sd must be above"),
        ("Gompertz(mean=1, sd=2)", "sd must be from"),
        ("VonMises(mean=0, sd=2)", "sd must be below"),
        ("StudentT(nu=2, mean=0, sd=1)", "nu is above 2"),
        ("Truncated(Normal(0, 1), low=0)", "write Truncated(base, lower, upper)"),
    ],
)
def test_invalid_text_messages(text, message):
    with pytest.raises(ps.InputError, match=re.escape(message)):
        as_prior(text)


def test_partial_form_fixes_stated_parameters():
    assert parse_partial_family("student t(nu=4)") == (ps.StudentT, {"nu": 4})
    assert parse_partial_family("Gamma(scale=4)") == (ps.Gamma, {"rate": 0.25})
    assert parse_partial_family(ps.Beta) == parse_partial_family("beta") == (ps.Beta, {})
    with pytest.raises(ps.InputError, match="nu must be"):
        parse_partial_family("StudentT(-1)")


def test_parameters_are_attributes():
    gamma, poisson = ps.Gamma(2, scale=4), ps.Poisson(3)
    assert (gamma.shape, gamma.rate, gamma.scale) == (2, 0.25, 4)
    assert (poisson.mean(), poisson.parameters) == (3, {"mean": 3})
    assert list(inspect.signature(ps.Gamma).parameters) == ["shape", "rate", "scale", "mean", "sd"]


def test_one_hot_draws():
    member = ps.Categorical([0.2, 0.5, 0.3])
    np.testing.assert_equal(member.rvs((4, 2), 0, one_hot=True), np.eye(3)[member.rvs((4, 2), 0)])


def test_family_log_likelihood():
    scale = np.array([[-1], [0.5], [2]])
    actual = ps.Gamma.log_likelihood([-1, 3], {"shape": 2, "scale": scale})
    np.testing.assert_allclose(actual, np.fmax(stats.gamma.logpdf([-1, 3], 2, scale=scale), -np.inf))
    actual = ps.Uniform.log_likelihood(3, {"lower": 0, "upper": np.array([2, 4])})
    np.testing.assert_allclose(actual, [-np.inf, -np.log(4)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda prior: prior.cdf("3"), "x must be a real number"),
        (lambda prior: prior.pdf(None), "x must be a real number"),
        (lambda prior: prior.ppf([[0.1], [0.2, 0.3]]), "p must be a real number"),
        (lambda prior: prior.sf(1j), "x must be a real number"),
        (lambda prior: prior.pmf(1), "use pdf"),
        (lambda prior: prior.rvs(-1), "size must be a whole number"),
        (lambda prior: prior.rvs(2.5), "size must be a whole number"),
        (lambda prior: prior.rvs((10**6, 10**6)), "over the limit"),
        (lambda prior: prior.rvs(2, rng="seed"), "rng must be"),
        (lambda prior: prior.interval(90), "0.9 for 90%"),
        (lambda prior: prior.hdi(0), "confidence must be above 0"),
        (lambda _: ps.BetaBinomial(10**9, 1, 1).cdf(5), "for n up to 10,000,000"),
    ],
)
def test_invalid_argument_messages(call, message):
    with pytest.raises(ps.InputError, match=message):
        call(ps.Normal(0, 1))

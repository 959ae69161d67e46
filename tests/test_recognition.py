"""Families are recognised in a log density however it is written, and only when they are there."""

import math

import pytest

import priorsmith as ps
from priorsmith.beliefs.forms import parse_support
from priorsmith.beliefs.parser import parse_expression
from priorsmith.distributions.families import FAMILIES
from priorsmith.distributions.recognition import recognize_family
from priorsmith.distributions.registry import as_prior

TURN = f"[{-math.pi}, {math.pi}]"


def recognize_text(terms, support):
    return recognize_family(
        [(w, parse_expression(text)) for text, w in terms.items()], parse_support(support)
    )


@pytest.mark.parametrize(
    ("terms", "support", "expected"),
    [
        ({}, "[2, 5]", "Uniform(2, 5)"),
        ({}, "1..6", "DiscreteUniform(1, 6)"),
        ({}, "{1, 2, 3}", "DiscreteUniform(1, 3)"),
        ({"x": 0.75, "x^2": -0.125, "x^3": 0, "x > 1": 0}, "real", "Normal(3, 2)"),
        ({"(x - 1e6)^2": -5e5, "x": 1.0}, "real", "Normal(1000000.000001, 0.001)"),
        ({"(x - 1)^2": -0.25, "((3 - x) / 2)^2": -1}, "real", "Normal(2, 1)"),
        ({"x * (x - 4)": -0.5}, "real", "Normal(2, 1)"),
        ({"x * x": -0.125}, "positive", "HalfNormal(2)"),
        ({"x": -2e-9}, "positive", "Exponential(rate=2e-9)"),
        ({"abs(x)": -2}, "positive", "Exponential(rate=2)"),
        ({"x": -2, "log(x)": -0.95}, "positive", "Gamma(0.05, rate=2)"),
        ({"x": -2, "log(x)": -0.999}, "positive", "Gamma(0.001, rate=2)"),
        ({"x / 3": -3, "log(2 * x^2)": 5e8}, "positive", "Gamma(1000000001, rate=1)"),
        ({"1 / x": -3, "log(x)": -5}, "positive", "InverseGamma(4, 3)"),
        ({"x^-1": -1.5, "x": -0.375, "log(x)": -1.5}, "positive", "InverseGaussian(2, 3)"),
        ({"log(x)^2": -2, "log(x)": 3}, "positive", "LogNormal(1, 0.5)"),
        ({"(log(x / 10))^2": -2, "log(x)": -1}, "positive", "LogNormal(log(10), 0.5)"),
        ({"x^3": -0.125, "log(x)": 2}, "positive", "Weibull(3, 2)"),
        ({"x^2": -0.25, "log(x)": 1}, "positive", "Weibull(2, 2)"),
        ({"sqrt(x)": -0.5, "log(x)": -0.5}, "positive", "Weibull(0.5, 4)"),
        ({"exp(2 * x)": -0.3, "x": 2}, "positive", "Gompertz(0.3, rate=2)"),
        ({"log(x)": -1.125}, "(2, inf)", "Pareto(0.125, 2)"),
        ({"log(x)": 1, "log(1 - x)": -0.9}, "unit", "Beta(2, 0.1)"),
        ({"log(1 - x)": 2}, "unit", "Beta(1, 3)"),
        ({"log(x * (1 - x))": 2}, "unit", "Beta(3, 3)"),
        ({"log(x + 1)": 1, "log(1 - x / 4)": 2}, "[-1, 4]", "Beta(2, 3, -1, 4)"),
        ({"log(x / (1 - x))^2": -0.5, "log(x)": 0, "log(1 - x)": -2}, "unit", "LogitNormal(1, 1)"),
        ({"abs(1 - x)": -0.5}, "real", "Laplace(1, 2)"),
        ({"x^4": -16}, "real", "GeneralizedNormal(0, 0.5, 4)"),
        ({"abs(x - 1)^1.5": -1}, "real", "GeneralizedNormal(1, 1, 1.5)"),
        ({"log(1 + x^2)": -1}, "real", "Cauchy(0, 1)"),
        ({"log(16 + (x - 1e6)^2)": -2.5}, "real", "StudentT(4, 1e6, 2)"),
        ({"log(1 + (x / 2)^2)": -1}, "positive", "HalfCauchy(2)"),
        ({"log(3 + x^2)": -2}, "positive", "HalfStudentT(3, 1)"),
        ({"exp(-x / 2)": -math.e, "x": -0.5}, "real", "Gumbel(2, 2)"),
        ({"log(1 + exp(x - 3))": -2, "x": 1}, "real", "Logistic(3, 1)"),
        ({"cos(x)": 2}, TURN, "VonMises(0, 2)"),
        ({"cos(x)": -2}, f"[0, {2 * math.pi}]", "VonMises(pi, 2)"),
        ({"x": math.log(0.75)}, "counts", "Geometric(0.25, start=0)"),
        ({"x": math.log(0.75)}, "1..inf", "Geometric(0.25)"),
        ({"x": math.log(3)}, "0..1", "Bernoulli(0.75)"),
    ],
)
def test_recognizes_family(terms, support, expected):
    found, expected = recognize_text(terms, support), as_prior(expected)
    assert type(found) is type(expected)
    assert found.values == pytest.approx(expected.values, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("terms", "support"),
    [
        ({}, "real"),
        ({}, "{1, 2, 4}"),
        ({"x^2": 1}, "real"),
        ({"x^2": -1}, "[-50, 50]"),
        ({"x^2": -1}, "-inf..inf"),
        ({"x^2": -1, "x": 1e-5}, "positive"),
        ({"(x - 1)^2": -1}, "positive"),
        ({"x^2": -1, "x^4": -1e-20}, "real"),
        ({"x^2": -1, "x > 40": 1}, "real"),
        ({"x^2": -1, "min(x, 40)": 1}, "real"),
        ({"x^3": -1}, "real"),
        ({"x": -1}, "(1, inf)"),
        ({"x": -1}, "1..6"),
        ({"x": -1, "log(x)": -1.5}, "positive"),
        ({"x": -1, "log(x + 1)": 1}, "positive"),
        ({"x": -1, "log(x + 1e-12)": 30}, "positive"),
        ({"x": -1, "abs(x - 100)": 0.5}, "positive"),
        ({"x^3": -1, "log(x)": 2.0001}, "positive"),
        ({"x^-2": -1, "log(x)": -3}, "positive"),
        ({"x": -1, "1 / x": -1}, "positive"),
        ({"log(x)": 1, "log(2 - x)": 1}, "unit"),
        ({"abs(x - 1)": -1, "abs(x)": -1}, "real"),
        ({"abs(x)": -1, "x": 0.001}, "real"),
        ({"log(1 + x^2)": -0.4}, "real"),
        ({"cos(x)": 1, "sin(x)": 1}, TURN),
        ({"cos(2 * x)": 1}, TURN),
        ({"cos(x)": 1}, "[-3, 3]"),
        ({"exp(x)": -1, "x": 1}, "real"),
        ({"log(0 * x)": 1, "1 / (x - x)": 1}, "positive"),
    ],
)
def test_rejects_similar_density(terms, support):
    assert recognize_text(terms, support) is None


WITHOUT_BELIEFS = {"SkewNormal", "Triangular", "Binomial", "BetaBinomial", "NegativeBinomial", "Poisson"}
WITHOUT_BELIEFS |= {"ExGaussian", "GeneralizedExtremeValue", "GeneralizedPareto", "Hypergeometric"}
UNRECOGNIZED = ps.Categorical | ps.AsymmetricLaplace | ps.Frechet | ps.Kumaraswamy | ps.LogLogistic
OTHERS = [
    "\n    Normal(-1e6, 0.5)",
    " Gamma(0.05, rate=1e-6)",
    " Gamma(400, rate=3)",
    " Beta(0.4, 3, -2, 10)",
    " LogNormal(-3, 2)",
    "\n    InverseGamma(0.7, 1e4)",
    " Laplace(-3, 0.01)",
    " StudentT(2.5, -1, 30)",
    " Cauchy(5, 0.1)",
    " Pareto(0.125, 3)",
    "\n    Weibull(0.6, 100)",
    " Gumbel(100, 3)",
    " Logistic(-4, 2)",
    " VonMises(1, 30)",
    " Geometric(0.001, start=0)\n",
]


@pytest.mark.parametrize(
    "member",
    [f.build_example() for name, f in FAMILIES.items() if name not in WITHOUT_BELIEFS]
    + list(map(as_prior, OTHERS)),
    ids=repr,
)
def test_maxent_beliefs_round_trip(member):
    answer = ps.maxent(*member.maxent_beliefs(), support=member.domain)
    assert answer.report.met
    assert answer.ppf([0.01, 0.4, 0.99]) == pytest.approx(member.ppf([0.01, 0.4, 0.99]), rel=1e-6)
    if not isinstance(member, UNRECOGNIZED):
        assert type(answer) is {ps.ChiSquared: ps.Gamma, ps.PERT: ps.Beta}.get(type(member), type(member))


@pytest.mark.parametrize("offset", [-1e-7, 0.0, 1e-7, 1e-3])
def test_power_law_above_zero_is_not_a_beta(offset):
    prior = ps.maxent(f"E[log(x)] = {math.log(10) + offset!r}", support="[1, 100]")
    assert prior.median() == pytest.approx(10, rel=0.01)
    assert isinstance(prior, ps.LogUniform) == (offset == 0)


def test_gamma_maxent_beliefs():
    mean, mean_log = ps.Gamma(1, scale=2).maxent_beliefs()
    assert mean == "mean = 2"
    assert float(mean_log.removeprefix("E[log(x)] = ")) == pytest.approx(math.log(2) - 0.5772156649015329)


@pytest.mark.parametrize("name", sorted(WITHOUT_BELIEFS))
def test_missing_maxent_beliefs(name):
    with pytest.raises(ps.InputError, match=f"{name} is not the maximum-entropy answer"):
        FAMILIES[name].build_example().maxent_beliefs()

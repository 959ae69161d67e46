"""Pools against their definitions."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import priorsmith as ps
from priorsmith.plots import new_figure


def test_linear_pool_matches_weighted_average():
    pooled = ps.pool({"A": "Normal(0, 1)", "B": ps.Gamma(3, rate=1)}, weights={"B": 1, "A": 3})
    x = np.linspace(-4, 12, 9)
    assert pooled.cdf(x) == pytest.approx(0.75 * stats.norm.cdf(x) + 0.25 * stats.gamma.cdf(x, 3), rel=1e-13)
    assert "A: 0.75, B: 0.25" in str(pooled.report)
    assert [line.get_label() for line in pooled.plot(figure=new_figure()).lines] == ["linear pool", "A", "B"]


def test_linear_pool_simplifies():
    assert ps.pool(["Beta(2, 3)", "Beta(2, 3)"]) == ps.Beta(2, 3)
    assert ps.pool(["Beta(2, 3)", "Normal(0, 1)"], weights=[1, 0]) == ps.Beta(2, 3)
    assert ps.pool(["Bernoulli(0.25)", "Bernoulli(0.75)"]) == ps.Bernoulli(0.5)
    assert ps.pool(["Categorical([0.5, 0.5])", "Categorical([0, 0.5, 0.5])"]).p == pytest.approx(
        [0.25, 0.5, 0.25]
    )
    assert len(ps.pool([ps.pool(["Beta(2, 3)", "Beta(5, 1)"]), "Beta(1, 1)"]).components) == 3


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("Normal(0, 1)", "Normal(3, 2)", "Normal"),
        ("LogNormal(0, 1)", "LogNormal(1, 0.5)", "LogNormal"),
        ("LogitNormal(0, 1)", "LogitNormal(1, 0.5)", "LogitNormal"),
        ("HalfNormal(1)", "HalfNormal(3)", "HalfNormal"),
        ("Gamma(2, rate=1)", "Gamma(9, rate=2)", "Gamma"),
        ("Exponential(rate=1)", "ChiSquared(5)", "Gamma"),
        ("InverseGamma(2, 1)", "InverseGamma(5, 9)", "InverseGamma"),
        ("Beta(2, 3, lower=1, upper=9)", "Beta(7, 1, lower=1, upper=9)", "Beta"),
        ("Pareto(2, 1)", "Pareto(5, 1)", "Pareto"),
        ("Laplace(2, 1)", "Laplace(2, 5)", "Laplace"),
        ("Uniform(0, 2)", "Uniform(1, 5)", "Uniform"),
        ("Pareto(2, 1)", "Pareto(5, 3)", "Pareto"),
        ("Uniform(0, 1)", "Beta(2, 5)", "Beta"),
        ("PERT(0, 1, 4)", "PERT(0, 3, 4)", "Beta"),
        ("Normal(0, 1e-200)", "Normal(1e-200, 3e-200)", "Normal"),
        ("Exponential(rate=1)", "Exponential(rate=3)", "Exponential"),
        ("ChiSquared(2)", "ChiSquared(5)", "ChiSquared"),
        ("Bernoulli(0.2)", "Bernoulli(0.7)", "Bernoulli"),
        ("Multinomial(5, [0.2, 0.8])", "Multinomial(5, [0.6, 0.4])", "Multinomial"),
        ("LKJCholesky(3, 1)", "LKJCholesky(3, 4)", "LKJCholesky"),
        ("Poisson(2)", "Poisson(9)", "Poisson"),
        ("Binomial(9, 0.2)", "Binomial(9, 0.7)", "Binomial"),
        ("Geometric(0.2)", "Geometric(0.7)", "Geometric"),
        ("Categorical([0.2, 0.8, 0])", "Categorical([0.5, 0.1, 0.4])", "Categorical"),
        ("Truncated(Normal(0, 1), lower=0)", "Normal(1, 2)", "Truncated"),
        ("Dirichlet([1, 2, 3])", "Dirichlet([5, 1, 1])", "Dirichlet"),
        ("LKJ(3, 1)", "LKJ(3, 4)", "LKJ"),
        ("Wishart(3, [[1, 0], [0, 2]])", "Wishart(7, [[2, 1], [1, 1]])", "Wishart"),
        ("MVN([0, 1], [[1, 0], [0, 2]])", "MVN([3, 0], [[2, 1], [1, 1]])", "MultivariateNormal"),
        ("Beta(2, 3)", "Beta(2, 3, lower=0, upper=2)", "Freeform"),
        ("Laplace(0, 1)", "Laplace(2, 1)", "Freeform"),
        ("Normal(1, 1)", "Gamma(0.5, rate=1)", "Freeform"),
        ("Binomial(9, 0.2)", "Poisson(5)", "Freeform"),
    ],
)
def test_log_pool_matches_geometric_mean(first, second, kind):
    pooled = ps.pool([first, second], weights=[0.3, 0.7], method="log")
    assert type(pooled).__name__ == kind
    a, b = pooled.report.sources.values()
    x = pooled.rvs(30, rng=0)
    assert np.ptp(pooled.logpdf(x) - 0.3 * a.logpdf(x) - 0.7 * b.logpdf(x)) < 1e-9
    if kind == "Freeform" and not pooled.discrete:
        edges = pooled.ppf([0, 0.01, 0.2, 0.5, 0.8, 0.99, 1])
        assert sum(
            map(lambda lo, hi: integrate.quad(pooled.pdf, lo, hi)[0], edges, edges[1:], strict=False)
        ) == pytest.approx(1)


def test_log_pool_of_distant_priors():
    wide = ps.GeneralizedNormal(1000, math.sqrt(2), 2)  # a Normal(1000, 1) under another name
    pooled = ps.pool([ps.Normal(0, 1), wide], method="log")
    assert (pooled.mean(), pooled.std()) == pytest.approx((500, 1), rel=1e-8)


@pytest.mark.parametrize(
    "priors",
    [
        ["Uniform(0, 1)", "Uniform(2, 3)"],
        ["Beta(2, 2)", "Pareto(2, 5)"],
        ["Bernoulli(0)", "Bernoulli(1)"],
        ["Mixture([Uniform(0, 1), Uniform(4, 5)])", "Uniform(2, 3)"],
    ],
)
def test_log_pool_rejects_disjoint_supports(priors):
    with pytest.raises(ps.InfeasibleError, match="no value is possible"):
        ps.pool(priors, method="log")


@pytest.mark.parametrize(
    ("priors", "options", "message"),
    [
        ([], {}, "at least one"),
        ("Normal(0, 1)", {}, "a list of priors"),
        (["Normal(0, 1)", "Poisson(2)"], {}, "all continuous or all discrete"),
        (["Normal(0, 1)"] * 2, {"weights": [1]}, "give 2 weights"),
        (["Normal(0, 1)"] * 2, {"weights": [2, -1]}, "0 or more"),
        (["Normal(0, 1)"] * 2, {"weights": [0, 0]}, "not all 0"),
        (["Normal(0, 1)"] * 2, {"weights": [1, math.nan]}, "finite"),
        ({"A": "Normal(0, 1)"}, {"weights": {"B": 1}}, "are named"),
        (["Normal(0, 1)"] * 2, {"method": "mean"}, '"linear" or "log"'),
        (["Dirichlet([1, 2])", "Dirichlet([2, 2])"], {}, "several variables"),
        (["Dirichlet([1, 2])", "Dirichlet([2, 2, 2])"], {"method": "log"}, "one family and size"),
    ],
)
def test_invalid_input(priors, options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.pool(priors, **options)

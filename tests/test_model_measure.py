"""A model's statistics and marginals, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from priorsmith.numerics.sobol import generate_sobol_points

PAIR = "a ~ Normal(0, 1)\nb ~ Normal(0, 1)\n"
GAMMAS = "a ~ Gamma(2, scale=2)\nb ~ Gamma(3, scale=2)\n"
COUNTS = "rate ~ Gamma(2, scale=2)\nk ~ Poisson(rate)\n"
NEGATIVE_BINOMIAL = stats.nbinom(2, 1 / 3)


@pytest.mark.parametrize(
    ("text", "statistic", "expected"),
    [
        (GAMMAS, "P(a + b > 20)", stats.gamma(5, scale=2).sf(20)),
        (GAMMAS, "quantile(a / (a + b), 90%)", stats.beta(2, 3).ppf(0.9)),
        (GAMMAS, "mean(b) - mean(a)", 2),
        (PAIR, "corr(a, a + b)", 0.5**0.5),
        (PAIR, "rank_corr(a, a + b)", 6 / np.pi * np.arcsin(0.5**1.5)),
        (PAIR, "cvar(a + b, 95%)", 2**0.5 * stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05),
        (PAIR, "E[a | a > b]", np.pi**-0.5),
        (PAIR, "E[log(a * b) | a * b > 0]", -np.euler_gamma - np.log(2)),
        (COUNTS, "P(k = 0)", 1 / 9),
        ("b[10] ~ Normal(0, 2)", "median(sum(b^2))", 4 * stats.chi2(10).median()),
        ("w ~ Dirichlet([1, 2, 3])", "E[w[0] * w[1]]", 2 / 42),
    ],
)
def test_statistic_is_within_its_stated_error(text, statistic, expected):
    value, error = ps.Model(text).estimate(statistic)
    assert 0 < error < 1e-3 * max(1, abs(expected))
    assert value == pytest.approx(expected, abs=5 * error)


def test_family_without_a_transform_is_simulated():
    table = ps.Model("s ~ Wishart(5, [[2, 0], [0, 1]])").build_measure(["s_0_0"], 2**12).sample.table
    assert stats.kstest(table.get_cells("s_0_0"), stats.chi2(5, scale=2).cdf).pvalue > 0.001


def test_one_declared_prior_is_exact():
    model = ps.Model("a ~ Normal(1, 2)\nc ~ Cauchy(0, 1)\nf(t) = exp(a + c * t)")
    assert model.marginal("f(0)") == ps.LogNormal(1, 2)
    assert model.estimate("E[a^2]") == (pytest.approx(5, rel=1e-9), 0)
    assert np.isnan(model.measure("mean(c)"))


def test_divergent_moment_raises():
    with pytest.raises(ps.ConvergenceError, match="tails may be too heavy"):
        ps.Model(PAIR).measure("sd(a / b)")


def test_undefined_formula_raises():
    with pytest.raises(ps.InputError, match=r"log\(a \+ b\) < 0 is undefined in"):
        ps.Model(PAIR).measure("P(log(a + b) < 0)")


def compute_product_cdf(x):
    return np.array([0.5 + np.sign(each) * integrate.quad(special.k0, 0, abs(each))[0] / np.pi for each in x])


@pytest.mark.parametrize(
    ("text", "formula", "cdf", "points"),
    [
        (GAMMAS, "a + b", stats.gamma(5, scale=2).cdf, np.linspace(0, 40, 81)),
        (GAMMAS, "1e-6 * (a + b)", stats.gamma(5, scale=2e-6).cdf, np.linspace(0, 4e-5, 81)),
        (GAMMAS, "a / (a + b)", stats.beta(2, 3).cdf, np.linspace(0, 1, 81)),
        (PAIR, "a / b", stats.cauchy.cdf, np.sinh(np.linspace(-8, 8, 81))),
        (PAIR, "a * b", compute_product_cdf, np.linspace(-1.5, 1.5, 40) ** 5),
        (PAIR, "Phi((a + b) / sqrt(2))", stats.uniform.cdf, np.linspace(-0.1, 1.1, 81)),
        (PAIR, "max(a + b, 0)", lambda x: (x >= 0) * stats.norm.cdf(x / 2**0.5), np.arange(-4, 40) / 8),
        (PAIR, "a > b", stats.bernoulli(0.5).cdf, np.arange(-1, 2)),
        (COUNTS, "k", NEGATIVE_BINOMIAL.cdf, np.arange(-1, 40)),
        (
            "p ~ Beta(0.5, 0.5)\nk ~ Binomial(200, p)",
            "k",
            stats.betabinom(200, 0.5, 0.5).cdf,
            np.arange(-1, 202),
        ),
        (COUNTS, "5 - k", lambda x: NEGATIVE_BINOMIAL.sf(4 - x), np.arange(-40, 8)),
        (COUNTS, "1000 * k", lambda x: NEGATIVE_BINOMIAL.cdf(x / 1000), 500 * np.arange(-1, 80)),
        (COUNTS, "k / 8", lambda x: NEGATIVE_BINOMIAL.cdf(8 * x), np.arange(-1, 80) / 16),
    ],
)
def test_marginal_cdf(text, formula, cdf, points):
    assert np.abs(ps.Model(text).marginal(formula).cdf(points) - cdf(points)).max() < 1e-3


def build_member_texts():
    for family in FAMILIES.values():
        if family is not ps.Categorical:
            member = family.build_example()
            arguments = ", ".join(f"{name}={value!r} * one" for name, value in member.parameters.items())
            yield f"{family.__name__}({arguments})", member
    yield "Truncated(Normal(one, 2), lower=4, upper=9)", ps.Truncated(ps.Normal(1, 2), 4, 9)
    yield "Truncated(Poisson(3 * one), lower=1)", ps.Truncated(ps.Poisson(3), 1)
    yield "ZeroInflated(Poisson(3 * one), zero=0.2)", ps.ZeroInflated(ps.Poisson(3), 0.2)


@pytest.mark.parametrize(("text", "member"), list(build_member_texts()), ids=lambda value: str(value)[:20])
def test_array_parameters_give_the_members_quantiles(text, member):
    model = ps.Model(f"u ~ Uniform(0, 1)\none = u > 0\ny[2] ~ {text}")
    uniforms = generate_sobol_points(16, model.dimension)
    np.testing.assert_allclose(
        model.transform_uniforms(uniforms)["y"], member.ppf(uniforms[:, 1:]), rtol=1e-7
    )
    assert model.draw(4, rng=0)["y"].shape == (4, 2)


def test_drivers_of_a_linear_outcome():
    drivers = ps.Model(PAIR + "c[2] ~ Normal(0, 1)\ny = a - 3 * b + 2 * c[1]").find_drivers("y")
    assert [driver.name for driver in drivers] == ["b", "c[1]", "a", "c[0]"]
    expected = 6 / np.pi * np.arcsin(np.array([-3, 2, 1, 0]) / 14**0.5 / 2)
    assert [driver.rank_correlation for driver in drivers] == pytest.approx(expected, abs=0.005)
    assert drivers[0].median_if_low == pytest.approx(-drivers[0].median_if_high, rel=0.02)
    assert drivers[0].median_if_low > 0

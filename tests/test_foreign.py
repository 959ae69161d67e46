"""SciPy distributions as priors. PreliZ is covered by a stand-in with its documented attributes."""

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES, Family
from priorsmith.distributions.foreign import ForeignDistribution
from priorsmith.distributions.registry import as_prior
from priorsmith.export import model_code

LEVELS = np.array([0.003, 0.2, 0.55, 0.98])


@pytest.mark.parametrize("family", FAMILIES.values())
def test_native_round_trip(family):
    member = family.build_example()
    native = member.natives().get("scipy")
    frozen = getattr(stats, native.name)(**native.arguments) if native else member.to_scipy()
    if native and native.needs_truncation:
        frozen = member.to_scipy()
    prior, x = as_prior(frozen), member.ppf(LEVELS)
    assert isinstance(prior, Family) == bool(native and not native.needs_truncation)
    np.testing.assert_allclose(prior.logpdf(x), member.logpdf(x), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("frozen", "expected"),
    [
        (stats.norm(1, 2), "Normal(1, 2)"),
        (stats.norm, "Normal(0, 1)"),
        (stats.gamma(2, scale=4), "Gamma(2, rate=0.25)"),
        (stats.gamma(2, 5, 4), 'Transformed(Gamma(2, rate=0.25), "x + 5")'),
        (stats.chi2(4, scale=2), "Gamma(2, rate=0.25)"),
        (stats.beta(2, 3, loc=1, scale=4), "Beta(2, 3, lower=1, upper=5)"),
        (stats.triang(0.25, 1, 8), "Triangular(1, 3, 9)"),
        (stats.lognorm(0.5), "LogNormal(0, 0.5)"),
        (stats.randint(1, 7), "DiscreteUniform(1, 6)"),
        (stats.geom(0.3, loc=-1), "Geometric(0.3, start=0)"),
        (stats.poisson(3, loc=2), 'Transformed(Poisson(3), "x + 2")'),
        (stats.truncnorm(-1, np.inf, 2, 3), "Truncated(Normal(2, 3), lower=-1)"),
        (stats.Normal(mu=1, sigma=2), "Normal(1, 2)"),
        (stats.Normal(), "Normal(0, 1)"),
        (stats.Uniform(a=1, b=3), "Uniform(1, 3)"),
        (stats.Binomial(n=4, p=0.2), "Binomial(4, 0.2)"),
        (stats.Mixture([stats.Normal(), stats.Uniform(a=1, b=3)]), "Mixture([Normal(0, 1), Uniform(1, 3)])"),
        (stats.dirichlet([1, 2]), "Dirichlet([1, 2])"),
        (stats.multivariate_normal([1, 2], 2), "MultivariateNormal([1, 2], [[2, 0], [0, 2]])"),
        (stats.multinomial(5, [0.5, 0.5]), "Multinomial(5, [0.5, 0.5])"),
        (stats.wishart(3, np.eye(2)), "Wishart(3, [[1, 0], [0, 1]])"),
    ],
)
def test_conversion_to_family(frozen, expected):
    assert as_prior(frozen) == as_prior(expected)


@pytest.mark.parametrize(
    "frozen",
    [
        stats.rayleigh(1, 2),
        stats.skellam(3, 2),
        stats.rv_discrete(values=([0.5, 2, 7], [0.2, 0.5, 0.3])),
        stats.make_distribution(stats.nakagami)(nu=2.0) * 3,
    ],
)
def test_wrapper_matches_original(frozen):
    prior = as_prior(frozen)
    x = prior.ppf(LEVELS)
    assert isinstance(prior, ForeignDistribution)
    np.testing.assert_allclose(x, frozen.ppf(LEVELS) if hasattr(frozen, "ppf") else frozen.icdf(LEVELS))
    np.testing.assert_allclose(prior.cdf(x), frozen.cdf(x))
    assert prior.expect("x") == pytest.approx(frozen.mean())
    assert (2 * prior).mean() == pytest.approx(2 * frozen.mean())


def test_accepted_wherever_a_prior_is():
    normal, rayleigh = stats.norm(0, 1), stats.rayleigh()
    assert ps.maxent("mean = 1", base=normal).std() == pytest.approx(1)
    assert ps.maxent("mean = 1", base=rayleigh).mean() == pytest.approx(1)
    assert ps.Mixture([normal, rayleigh]).mean() == pytest.approx(rayleigh.mean() / 2)
    assert ps.Truncated(rayleigh, upper=1).cdf(0.5) == pytest.approx(rayleigh.cdf(0.5) / rayleigh.cdf(1))
    assert ps.ZeroInflated(stats.poisson(3), 0.5).mean() == 1.5
    assert ps.pool([normal, stats.norm(2, 1)], method="log") == ps.Normal(1, 1)
    assert ps.simulate("a + b", a=normal, b=rayleigh, rng=1).mean() == pytest.approx(1.2533, abs=0.04)
    posteriors = ps.compare_posteriors({"a": normal, "b": rayleigh}, "Normal(x, 1)", [2.0])
    assert posteriors["a"].mean() == pytest.approx(1)
    assert "normal(0, 1)" in model_code({"x": normal}, "stan")
    assert ps.explain(normal).member == ps.Normal(0, 1)


@pytest.mark.parametrize(
    ("frozen", "message"),
    [
        (stats.gamma, "needs its parameters"),
        (stats.norm([0, 1], 1), "arrays as parameters"),
        (stats.norm(0, -1), "invalid parameters"),
        (stats.invwishart(3, np.eye(2)), "no counterpart"),
    ],
)
def test_invalid_object(frozen, message):
    with pytest.raises(ps.InputError, match=message):
        as_prior(frozen)


def test_preliz_parameters_are_matched_by_density():
    reference = stats.gamma(2, scale=1 / 3)
    attributes = {"kind": "continuous", "is_frozen": True, "support": (0, np.inf), "alpha": 2.0, "beta": 3.0}
    gamma = type("Gamma", (), {"__module__": "preliz.distributions.gamma", **attributes})()
    gamma.logpdf, gamma.param_names = reference.logpdf, ("alpha", "beta")
    assert as_prior(gamma) == ps.Gamma(2, rate=3)

"""The mode and the shortest interval, for smooth, many-peaked, jumpy and discrete priors."""

import itertools

import numpy as np
import pytest
from scipy import optimize, stats

import priorsmith as ps
from priorsmith.distributions import peaks
from priorsmith.distributions.families import FAMILIES
from priorsmith.distributions.registry import as_prior

every_example = pytest.mark.parametrize("member", [f.build_example() for f in FAMILIES.values()], ids=repr)


@every_example
def test_mode_search_matches_closed_forms(member):
    assert peaks.find_mode(member) == pytest.approx(
        member.mode(), abs=1e-3 if "power" in member.parameters else 1e-7
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mixture([Normal(0, 1), Normal(30, 0.1)], [0.8, 0.2])", 30),
        ("Mixture([Normal(-20, 1), Normal(20, 1)])", -20),
        ("Mixture([Normal(0, 1), Normal(0.7, 1e-7)], [0.99999, 0.00001])", 0.7),
        ("Mixture([Uniform(0, 4), Uniform(1, 2)])", 1),
        ("Mixture([Poisson(3.5), Poisson(1000000.5)], [0.0001, 0.9999])", 1e6),
        ("Truncated(Normal(0, 1), lower=40)", 40),
        ("Truncated(Gamma(0.5, rate=1), upper=3)", 0),
        ("Truncated(Normal(1e9, 1), upper=1e9 - 1)", 1e9 - 1),
        ("ZeroInflated(Poisson(20), 0.1)", 0),
        ("NegativeBinomial(mean=1e6 + 1, dispersion=2)", 500_000),
    ],
)
def test_mode_is_global_and_lowest_of_ties(text, expected):
    assert peaks.find_mode(as_prior(text)) == pytest.approx(
        expected, rel=2e-5 if "Negative" in text else 1e-8, abs=0
    )


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_hdi_endpoints_have_equal_density(scale):
    reference = stats.gamma(3)
    low = optimize.brentq(
        lambda a: reference.pdf(a) - reference.pdf(reference.ppf(reference.cdf(a) + 0.9)), 0.01, 1, xtol=1e-15
    )
    expected = low * scale, reference.ppf(reference.cdf(low) + 0.9) * scale
    assert ps.Gamma(3, scale=scale).hdi(0.9) == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize(
    ("text", "confidence", "expected"),
    [
        ("Exponential(rate=1)", 0.9, (0, np.log(10))),
        ("Beta(2, 1)", 0.75, (0.5, 1)),
        ("Beta(0.5, 0.5)", 0.5, (0, 0.5)),
        ("Uniform(2, 4)", 0.5, (2, 3)),
        ("Triangular(0, 1, 4)", 0.75, (0.5, 2.5)),
        ("Normal(0, 1)", 1, (-np.inf, np.inf)),
        ("Mixture([Normal(0, 1), Normal(100, 0.1)])", 0.25, 100 + 0.1 * stats.norm.ppf([0.25, 0.75])),
        ("Mixture([Uniform(0, 4), Uniform(10, 11)])", 0.5, (10, 11)),
        ("Mixture([Uniform(0, 4), Uniform(10, 11)], [0.3, 0.7])", 0.35, (10, 10.5)),
        ("Mixture([Uniform(0, 4), Uniform(1, 2)])", 0.625, (1, 2)),
        ("DiscreteUniform(1, 10)", 0.9, (1, 9)),
    ],
)
def test_hdi_at_bounds_jumps_and_gaps(text, confidence, expected):
    assert as_prior(text).hdi(confidence) == pytest.approx(tuple(expected), rel=1e-9)


@every_example
def test_hdi_is_shortest(member):
    low, high = member.hdi(0.8)
    below = np.linspace(0, 0.2, 301)
    assert member.cdf(high) - member.cdf(np.nextafter(low, -np.inf)) >= 0.8 - 1e-12
    assert high - low <= (member.isf(0.2 - below) - member.ppf(below)).min() + 1e-12


@pytest.mark.parametrize("seed", range(10))
def test_discrete_hdi_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    p, confidence = rng.dirichlet(np.full(12, 0.5)), rng.uniform(0.2, 0.95)
    spans = [
        (j - i, -p[i : j + 1].sum(), i, j) for i, j in itertools.combinations_with_replacement(range(12), 2)
    ]
    assert ps.Categorical(p).hdi(confidence) == min(span for span in spans if -span[1] >= confidence)[2:]


def test_discrete_hdi_far_from_zero():
    reference = stats.poisson(1e5)
    k = np.arange(99_000, 101_000)
    order = np.argsort(-reference.pmf(k))
    kept = k[order[: np.searchsorted(reference.pmf(k)[order].cumsum(), 0.9) + 1]]
    assert ps.Poisson(1e5).hdi(0.9) == (kept.min(), kept.max())

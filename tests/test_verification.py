"""The one check that every method's answer goes through."""

import pytest

import priorsmith as ps
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.distributions.verification import verify_beliefs


@pytest.mark.parametrize(
    ("prior", "belief", "met"),
    [
        (ps.Normal(1e-12, 1), "mean = 0", True),
        (ps.Normal(1e-5, 1), "mean = 0", False),
        (ps.Normal(1e6 + 1e-4, 0.01), "mean = 1e6", False),
        (ps.LogNormal(0, 12.6), "mean = 1e10", False),
        (ps.LogNormal(0, 5), "mean = 268000", False),
        (ps.Cauchy(0, 1), "mean = 0", False),
        (ps.Pareto(0.5, 1), "mean >= 3", True),
        (ps.Uniform(0, 1), "P(x < 2e-10) = 1e-10", False),
        (ps.Uniform(0, 1), "P(x < 2e-10) = 2e-10", True),
        (ps.Exponential(rate=1), "E[x | x > 2] = 3", True),
        (ps.Exponential(rate=1), "median(x | x > 2) = 2.6931471805599454", True),
        (ps.Uniform(0, 1), "E[x | x > 2] <= 3", False),
        (ps.Poisson(4), "median = 4", True),
        (ps.Poisson(4), "median < 4", False),
        (ps.Gamma(3, rate=1), "mode = 2", True),
        (ps.Gamma(3, rate=1), "kurtosis = 5", True),
    ],
)
def test_belief_verdict(prior, belief, met):
    assert verify_beliefs(prior, parse_beliefs([belief]))[0].met is met


def test_inequality_binds_only_without_slack():
    rows = verify_beliefs(
        ps.Normal(0, 1), parse_beliefs(["sd <= 1", "sd <= 2", "median >= 0", "median >= -1"])
    )
    assert [row.binds for row in rows] == [True, False, True, False]


def test_conditional_quantile_is_checked_in_probability():
    prior = ps.maxent("mean = 4", "sd = 2", "median(x | x > 3) = 8.7")
    assert prior.sf(8.7) / prior.sf(3) == pytest.approx(0.5, abs=1e-9)

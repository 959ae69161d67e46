"""Narrow jumps and peaks of Python functions, and multimodal likelihoods, against closed forms and sums."""

import math

import numpy as np
import pytest
from scipy import special, stats

import priorsmith as ps

#: The location and scale of x.
UNITS = [(0, 1), (1000, 1), (0, 1e-6), (-5e7, 1e6)]


def build_indicator(lower, upper):
    return lambda x: 1.0 * ((x > lower) & (x < upper))


@pytest.mark.parametrize(("location", "scale"), UNITS)
@pytest.mark.parametrize(("position", "width"), [(0.33, 0.03), (-1.7, 0.001), (3.1, 0.004)])
def test_expect_detects_narrow_features(location, scale, position, width):
    prior, center, sd = ps.Normal(location, scale), location + scale * position, scale * width
    expected = stats.norm.cdf(position + width) - stats.norm.cdf(position)
    assert prior.expect(build_indicator(center, center + sd)) == pytest.approx(expected, rel=1e-7)
    expected = stats.norm.pdf(center, location, math.hypot(scale, sd))
    assert prior.expect(lambda x: stats.norm.pdf(x, center, sd)) == pytest.approx(expected, rel=1e-7)


def test_expect_detects_a_single_integer():
    assert ps.Poisson(1e6).expect(lambda k: k == 1_000_333) == pytest.approx(
        stats.poisson.pmf(1_000_333, 1e6), rel=1e-7
    )


def test_expect_of_a_function_under_a_free_form_count():
    prior = ps.maxent("mean = 200", "median = 180", support="counts")
    counts = np.arange(20_000.0)
    assert prior.expect(np.sqrt) == pytest.approx(np.sqrt(counts) @ prior.pmf(counts), rel=1e-9)


@pytest.mark.parametrize("method", [ps.maxent, ps.smooth, lambda *beliefs: ps.fit("Normal", *beliefs)])
@pytest.mark.parametrize(("location", "scale"), UNITS[:3])
@pytest.mark.parametrize(("position", "width"), [(0.33, 0.01), (-0.7, 0.002)])
def test_belief_with_a_narrow_step_is_met(method, location, scale, position, width):
    lower, upper = location + scale * position, location + scale * (position + width)
    indicator = build_indicator(lower, upper)
    belief = ps.expectation(lambda x: (x - location) / scale + 100 * indicator(x), equals=0.5)
    prior = method(belief, f"var = {scale**2}", *([f"mean = {location}"] if method is ps.maxent else []))
    achieved = (prior.mean() - location) / scale + 100 * (prior.cdf(upper) - prior.cdf(lower))
    assert achieved == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize("support", ["[0, 10]", "positive"])
@pytest.mark.parametrize("width", [0.03, 0.003])
def test_belief_that_depends_only_on_a_narrow_step_is_feasible(support, width):
    prior = ps.maxent(
        ps.expectation(build_indicator(3.3, 3.3 + width), equals=0.3), "mean = 3", support=support
    )
    assert prior.cdf(3.3 + width) - prior.cdf(3.3) == pytest.approx(0.3, rel=1e-8)


def test_narrow_step_under_a_base_prior_far_from_zero():
    belief = ps.expectation(build_indicator(300.5, 300.501), equals=0.3)
    prior = ps.maxent(belief, base=ps.Normal(300, 1))
    assert prior.cdf(300.501) - prior.cdf(300.5) == pytest.approx(0.3, rel=1e-7)


def test_step_below_the_scan_resolution_asks_for_breaks():
    ends = [3.3001, 3.3001001]
    with pytest.raises(ps.PriorError, match="breaks="):
        ps.maxent(ps.expectation(build_indicator(*ends), equals=0.3), support="[0, 10]")
    prior = ps.maxent(ps.expectation(build_indicator(*ends), equals=0.3, breaks=ends), support="[0, 10]")
    assert np.diff(prior.cdf(ends)) == pytest.approx(0.3)


def assert_outlier_posterior(location, scale, position, width, vectorized=True, **options):
    """The likelihood is a Normal peak plus a constant, so the posterior is a mixture of two Normals."""
    center, sd = location + scale * position, scale * width
    log_constant = stats.norm.logpdf(center, location, math.hypot(scale, sd))

    def log_likelihood(x):
        x = x if vectorized else float(x)
        return np.logaddexp(-(((x - center) / sd) ** 2) / 2 - math.log(sd * math.tau**0.5), log_constant)

    posterior = ps.Normal(location, scale).update(log_likelihood, **options)
    assert (posterior.mean() - location) / scale == pytest.approx(position / (1 + width**2) / 2, abs=1e-6)
    assert posterior.log_evidence == pytest.approx(log_constant + math.log(2), abs=1e-6)


@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize(("location", "scale"), UNITS)
@pytest.mark.parametrize(("position", "width"), [(0.73, 1e-3), (-2.2, 0.02), (4.4, 5e-4)])
def test_update_detects_a_narrow_peak(location, scale, position, width, vectorized):
    assert_outlier_posterior(location, scale, position, width, vectorized)


def test_update_takes_breaks():
    assert_outlier_posterior(0, 1, 0.73, 1e-8, breaks=[0.73])
    with pytest.raises(ps.InputError, match="breaks must be"):
        ps.Normal(0, 1).update(lambda x: -x * x, breaks=[math.nan])


def test_update_detects_a_narrow_range_of_possible_values():
    posterior = ps.Normal(0, 10).update(lambda x: 0.0 if 7.3 < x < 7.4 else -math.inf)
    assert posterior.evidence == pytest.approx(stats.norm.cdf(0.74) - stats.norm.cdf(0.73), rel=1e-8)


def test_likelihood_annotations_are_not_evaluated():
    def log_likelihood(x: UndefinedName) -> UndefinedName:  # noqa: F821
        return -((x - 1) ** 2) / 2

    assert ps.Normal(0, 1).update(log_likelihood).mean() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("likelihood", "data", "log_density"),
    [
        ("Normal(sin(3 * x), 0.2)", [0.5], lambda y, x: stats.norm.logpdf(y, np.sin(3 * x), 0.2)),
        ("Normal(sin(20 * x), 0.01)", [0.5, 0.6], lambda y, x: stats.norm.logpdf(y, np.sin(20 * x), 0.01)),
        ("Normal(cos(x^2), 0.05)", [0.1], lambda y, x: stats.norm.logpdf(y, np.cos(x * x), 0.05)),
        ("Laplace(sin(3 * x), 0.2)", [0.5], lambda y, x: stats.laplace.logpdf(y, np.sin(3 * x), 0.2)),
        (
            "Poisson(50 * abs(sin(2 * x)))",
            [20],
            lambda y, x: stats.poisson.logpmf(y, 50 * abs(np.sin(2 * x))),
        ),
        ("Binomial(900, cos(9 * x)^2)", [300], lambda y, x: stats.binom.logpmf(y, 900, np.cos(9 * x) ** 2)),
        ("Normal((x - 1)^2, 1e-5)", [1e-3], lambda y, x: stats.norm.logpdf(y, (x - 1) ** 2, 1e-5)),
        ("Normal(x^3 - x, 1e-3)", [0.3, 0.1], lambda y, x: stats.norm.logpdf(y, x**3 - x, 1e-3)),
    ],
)
def test_multimodal_likelihood(likelihood, data, log_density):
    x, step = np.linspace(-7, 8, 500_001, retstep=True)
    log_joint = stats.norm.logpdf(x, 0.5) + sum(log_density(y, x) for y in data)
    expected = special.softmax(log_joint) @ x, special.logsumexp(log_joint) + math.log(step)
    prior = ps.Normal(0.5, 1)
    for posterior in (
        prior.update(likelihood, data=data),
        prior.update(lambda x: sum(log_density(y, x) for y in data)),
    ):
        assert (posterior.mean(), posterior.log_evidence) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("prior", [ps.Cauchy(0, 1), ps.StudentT(4, 0, 1)])
def test_periodic_likelihood_under_a_power_law_tail_asks_for_truncation(prior):
    with pytest.raises(ps.InputError, match="Truncated"):
        prior.update("Normal(sin(3 * x), 0.2)", data=[0.5])


def test_likelihood_with_a_kink_at_each_observation():
    data = np.random.default_rng(1).normal(1, 1, 3000)
    posterior = ps.Normal(0, 1).update(lambda x, y: -np.abs(y - x), data=data)
    assert posterior.mean() == pytest.approx(ps.Normal(0, 1).update("Laplace(x, 1)", data=data).mean())


def test_scalar_likelihood_call_count_is_bounded():
    calls = []

    def log_likelihood(x):
        calls.append(x)
        return -5000 * (float(x) - 1) ** 2

    assert ps.Normal(0, 3).update(log_likelihood).mean() == pytest.approx(90_000 / 90_001)
    assert len(calls) < 7000


@pytest.mark.parametrize("position", [0.73, -2.2])
def test_scalar_likelihood_is_rescanned_over_the_posterior(position):
    """The peak is 100,000 times narrower than the prior, so only the posterior's scan resolves it."""
    width = 0.003
    log_constant = stats.norm.logpdf(position, 0, math.hypot(1, width))

    def log_likelihood(x):
        log_peak = -(((float(x) - position) / width) ** 2) / 2 - math.log(width * math.tau**0.5)
        return np.logaddexp(log_peak, log_constant) - x * x / 2

    posterior = ps.Uniform(-500, 500).update(log_likelihood)
    assert posterior.mean() == pytest.approx(position / (1 + width**2) / 2, abs=1e-6)

"""`expect` on undefined events and on Python functions that are singular where x rounds."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import priorsmith as ps

REAL_PRIORS = {
    "family": lambda: ps.Normal(0, 1),
    "mixture": lambda: ps.Mixture([ps.Normal(-1, 1), ps.Normal(1, 1)]),
    "freeform": lambda: ps.maxent("mean = 0", "E[x^4] = 2"),
    "smooth": lambda: ps.smooth("P(x < -1) = 0.1", "median = 0", "P(x < 2) = 0.9"),
    "discrete": lambda: ps.DiscreteUniform(-2, 1),
}


@pytest.mark.parametrize("name", REAL_PRIORS)
@pytest.mark.parametrize("formula", ["log(x) < 0", "not sqrt(x) > 1", "x * (log(x) < 0)"])
def test_undefined_event_is_rejected(name, formula):
    with pytest.raises(ps.InputError, match=r"undefined for -inf < x <= (0|-1), .* probability 0\.5\."):
        REAL_PRIORS[name]().expect(formula)


def test_guarded_or_negligible_undefined_region_is_accepted():
    assert ps.Normal(0, 1).expect("x > 0 and log(x) < 0") == pytest.approx(stats.norm.cdf(1) - 0.5)
    assert ps.Normal(10, 1).expect("log(x) < 2") == pytest.approx(stats.norm.cdf(math.exp(2) - 10))
    assert ps.Poisson(2).expect("log(x) < 0") == pytest.approx(math.exp(-2))


def test_narrow_event_keeps_relative_accuracy():
    width = 2.0**-40
    probability = ps.Normal(0, 1).expect(f"1 < x < {1 + width!r}")
    assert probability == pytest.approx(stats.norm.pdf(1) * width, rel=1e-10, abs=0)


@pytest.mark.parametrize("beta", [0.5, 0.05])
def test_singular_function_at_a_pole_of_the_density(beta):
    prior, close = ps.Beta(2, beta), {"rel": 1e-9}
    mean_log = special.digamma(beta) - special.digamma(2 + beta)
    var_log = special.polygamma(1, beta) - special.polygamma(1, 2 + beta)
    mean_logit = special.digamma(2) - special.digamma(beta)
    assert prior.expect(lambda x: np.log(x / (1 - x))) == pytest.approx(mean_logit, **close)
    assert prior.expect(lambda x: np.log(1 - x) ** 2) == pytest.approx(var_log + mean_log**2, **close)
    for power in (-0.03, 0.05, 2):
        expected = special.beta(2, beta + power) / special.beta(2, beta)
        assert prior.expect(lambda x, power=power: (1 - x) ** power) == pytest.approx(expected, **close)
    assert prior.expect(lambda x: x < 1) == pytest.approx(1, **close)
    assert prior.expect(lambda x: (1 - x) ** -0.6) == math.inf


def test_singular_function_far_from_zero():
    assert ps.Uniform(1e9, 1e9 + 1).expect(lambda x: np.log(x - 1e9)) == pytest.approx(-1, rel=1e-9)


def test_singular_function_with_rounding_error_of_its_own():
    prior = ps.Truncated(ps.Mixture([ps.Beta(2, 0.5), ps.Beta(3, 0.5)]), lower=0.2)
    assert prior.expect(lambda x: np.log(1 - x / 3 * 3)) == pytest.approx(
        prior.expect("log(1 - x)"), rel=1e-7
    )


def test_singularity_without_a_model_is_rejected():
    with pytest.raises(ps.ConvergenceError, match="as a formula"):
        ps.Beta(2, 0.05).expect(lambda x: np.log(1 - np.log(1 - x)))


def test_belief_with_a_singular_function_is_met():
    prior = ps.maxent(ps.expectation(lambda x: np.log(1 - x), equals=-10), support="unit")
    assert prior.mean() == pytest.approx(ps.Beta(1, 0.1).mean(), rel=1e-9)


def test_entropy_of_a_mixture_with_poles():
    def compute_integrand(t):
        """With t = -log(1 - x), a Beta(1, b) density is b * exp((1 - b) * t)."""
        log_density = special.logsumexp([math.log(b / 2) + (1 - b) * t for b in (0.1, 0.2)])
        return -math.exp(log_density - t) * log_density

    expected = integrate.quad(compute_integrand, 0, math.inf)[0]
    assert ps.Mixture([ps.Beta(1, 0.1), ps.Beta(1, 0.2)]).entropy() == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("frequency", [2, 3, 9])
def test_singularities_between_doubles(frequency):
    mean = ps.Uniform(0, math.pi).expect(lambda x: np.log(np.abs(np.sin(frequency * x))))
    assert mean == pytest.approx(-math.log(2), rel=1e-9)

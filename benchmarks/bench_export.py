"""Draws from free-form priors, and the time that it takes to write their source."""

import math

import numpy as np

import priorsmith as ps
from benchmarks.harness import Case, Peer
from priorsmith.beliefs.statistics import Probability

DRAW_COUNT = 1_000_000
SEED = 1
CHECKED_COUNT = 20_000
PEER = "SciPy's `NumericalInversePolynomial`"


class ScalarDensity:
    """A prior's density in plain Python, which is the fastest form for SciPy's setup to call."""

    def __init__(self, prior):
        self.multipliers = prior.report.multipliers
        self.has_jump = isinstance(prior.report.beliefs[2].statistic, Probability)

    def pdf(self, x):
        a, b, c = self.multipliers
        return math.exp(-a * x - b * x * x - c * (x > 0 if self.has_jump else x**3))


def build_smooth_prior(rng):
    """Return a smooth prior that is no named family: three moments on an interval."""
    return ps.maxent("mean = 0", "sd = 1", f"skewness = {rng.uniform(0.2, 0.5)}", support="[-5, 5]")


def build_jump_prior(rng):
    return ps.maxent("mean = 0", "var = 1", f"P(x > 0) = {rng.uniform(0.25, 0.35)}", support="[-5, 5]")


def with_warmup(make):
    """Return a factory whose priors have built their quantile table, as a first large sample does."""

    def build_prior(rng):
        prior = make(rng)
        prior.rvs(CHECKED_COUNT)
        return prior

    return build_prior


def draw_sample(prior):
    return prior.rvs(DRAW_COUNT, rng=SEED)


def build_peer_sampler(prior):
    from scipy.stats.sampling import NumericalInversePolynomial

    return NumericalInversePolynomial(
        ScalarDensity(prior),
        center=prior.median(),
        domain=prior.support(),
        random_state=np.random.default_rng(SEED),
    )


def compute_cdf_error(prior, draws):
    """Return the largest error in cdf. Both samplers invert the same stream of uniform numbers."""
    return np.abs(prior.cdf(draws[:CHECKED_COUNT]) - np.random.default_rng(SEED).random(CHECKED_COUNT)).max()


def compute_source_error(prior, source):
    namespace = {}
    exec(source, namespace)
    p = np.linspace(0.001, 0.999, 200)
    return np.abs(prior.cdf(namespace["x"].ppf(p)) - p).max()


def cases():
    for name, make in (
        ("a smooth maxent prior", build_smooth_prior),
        ("a maxent prior with a jump", build_jump_prior),
    ):
        cold = Peer(PEER, lambda prior: build_peer_sampler(prior).rvs(DRAW_COUNT), 1, compute_cdf_error)
        warm = Peer(PEER, lambda sampler: sampler.rvs(DRAW_COUNT), 1, compute_cdf_error, build_peer_sampler)
        for variant, factory, peer in (
            ("with set-up", make, cold),
            ("both set up already", with_warmup(make), warm),
        ):
            yield Case(
                f"A million draws from {name}, {variant}",
                factory,
                draw_sample,
                compute_cdf_error,
                [peer],
                tolerance=1e-10,
            )
    yield Case(
        "SciPy source for a maxent prior with a jump",
        make=build_jump_prior,
        ours=lambda prior: prior.code("scipy"),
        error=compute_source_error,
        tolerance=1e-7,
    )

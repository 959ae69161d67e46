"""The multivariate families beside scipy.stats and NumPyro, and the priors made from other priors."""

from functools import cache

import numpy as np
from scipy import stats

import priorsmith as ps
from benchmarks.harness import Case, Peer

LKJ_DIM, LKJ_DRAWS = 30, 1000
#: Random draws pass if their mean lies within this many standard errors.
STANDARD_ERRORS = 6


def draw_covariance(rng, dim):
    factor = rng.normal(size=(dim, 2 * dim))
    return factor @ factor.T / dim


#: For each family: fresh parameters, our class, SciPy's, its log density with values last, and a batch size.
FAMILIES = {
    "Dirichlet(10)": (
        lambda rng: (rng.uniform(1, 5, 10),),
        ps.Dirichlet,
        stats.dirichlet,
        lambda d, x: d.logpdf(x.T),
        100_000,
    ),
    "Multinomial(10)": (
        lambda rng: (int(rng.integers(20, 200)), rng.dirichlet(np.full(10, 5.0))),
        ps.Multinomial,
        stats.multinomial,
        lambda d, x: d.logpmf(x),
        100_000,
    ),
    "MultivariateNormal(10)": (
        lambda rng: (rng.normal(size=10), draw_covariance(rng, 10)),
        ps.MultivariateNormal,
        stats.multivariate_normal,
        lambda d, x: d.logpdf(x),
        100_000,
    ),
    "Wishart(10)": (
        lambda rng: (rng.uniform(12, 30), draw_covariance(rng, 10)),
        ps.Wishart,
        stats.wishart,
        lambda d, x: d.logpdf(x.T),
        1000,
    ),
}


def compute_standard_errors(prior, draws):
    return np.max(np.abs(draws.mean(axis=0) - prior.mean()) / prior.std()) * np.sqrt(len(draws))


def build_family_cases(name, parameters, ours, theirs, their_logpdf, batch):
    def with_points(rng, size):
        values = parameters(rng)
        return values, ours(*values).rvs(size, rng)

    def reference(given):
        return their_logpdf(theirs(*given[0]), given[1])

    for size, points in ((None, "one point"), (batch, f"{batch:,} points")):
        yield Case(
            f"{name}: construct, logpdf of {points}",
            make=lambda rng, size=size: with_points(rng, size),
            ours=lambda given: ours(*given[0]).logpdf(given[1]),
            error=lambda given, answer: np.max(np.abs(answer - reference(given))),
            tolerance=1e-9,
            peers=[Peer("scipy.stats", reference, target=1)],
        )
    # SciPy draws these two with the same NumPy call as we do, so either may come out ahead.
    target = None if ours in (ps.Dirichlet, ps.Multinomial) else 1
    yield Case(
        f"{name}: {batch:,} draws",
        make=lambda rng: (parameters(rng), rng),
        ours=lambda given: ours(*given[0]).rvs(batch, given[1]),
        error=lambda given, draws: compute_standard_errors(ours(*given[0]), draws),
        tolerance=STANDARD_ERRORS,
        peers=[
            Peer("scipy.stats", lambda given: theirs(*given[0]).rvs(batch, random_state=given[1]), target)
        ],
    )


@cache
def compile_onion_sampler():
    """Return NumPyro's sampler in double precision, compiled once for any eta."""
    import jax
    import numpyro.distributions

    jax.config.update("jax_enable_x64", True)

    def sample(eta, seed):
        lkj = numpyro.distributions.LKJ(LKJ_DIM, eta, sample_method="onion")
        return lkj.sample(jax.random.key(seed), (LKJ_DRAWS,))

    return jax.jit(sample)


def compute_lkj_error(given, draws):
    """Return the relative error in a correlation's variance; inf if a draw is not positive definite."""
    draws = np.asarray(draws)
    variance = np.mean(draws[:, *np.tril_indices(LKJ_DIM, -1)] ** 2)
    return abs(variance * (2 * given[0] + LKJ_DIM - 1) - 1) if np.linalg.eigvalsh(draws).min() > 0 else np.inf


def build_composite_cases():
    def cut(rng, size):
        lower = rng.uniform(-2, 5)
        return lower, lower + rng.uniform(1, 3), rng.random(size)

    for size, levels in ((None, "one level"), (100_000, "100,000 levels")):
        yield Case(
            f"Truncated Normal: construct, ppf of {levels}",
            make=lambda rng, size=size: cut(rng, size),
            ours=lambda given: ps.Truncated(ps.Normal(0, 1), *given[:2]).ppf(given[2]),
            error=lambda given, x: np.max(np.abs(stats.truncnorm.cdf(x, *given[:2]) - given[2])),
            tolerance=1e-10,
            peers=[Peer("scipy.stats", lambda given: stats.truncnorm(*given[:2]).ppf(given[2]), target=2)],
        )

    def scipy_mixture(means):
        return stats.Mixture([stats.Normal(mu=mean, sigma=1) for mean in means])

    yield Case(
        "Mixture of 3 Normals: construct, ppf of 1,000 levels",
        make=lambda rng: (rng.normal(0, 3, 3), rng.random(1000)),
        ours=lambda given: ps.Mixture([ps.Normal(mean, 1) for mean in given[0]]).ppf(given[1]),
        error=lambda given, x: np.max(np.abs(scipy_mixture(given[0]).cdf(x) - given[1])),
        tolerance=1e-10,
        peers=[Peer("scipy.stats", lambda given: scipy_mixture(given[0]).icdf(given[1]), target=2)],
    )


def cases():
    yield Case(
        f"LKJ({LKJ_DIM}): {LKJ_DRAWS:,} draws",
        make=lambda rng: (rng.uniform(1, 4), int(rng.integers(2**31))),
        ours=lambda given: ps.LKJ(LKJ_DIM, given[0]).rvs(LKJ_DRAWS, given[1]),
        error=compute_lkj_error,
        tolerance=0.02,
        peers=[
            Peer(
                "NumPyro, warm onion sampler",
                lambda given: compile_onion_sampler()(*given).block_until_ready(),
                1,
                compute_lkj_error,
            )
        ],
    )
    for name, family in FAMILIES.items():
        yield from build_family_cases(name, *family)
    yield from build_composite_cases()

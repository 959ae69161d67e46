"""The priors that the export tests use for each target, and assertions on draws and posteriors."""

import functools

import numpy as np
from scipy import stats

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from priorsmith.distributions.multivariate import MULTIVARIATE_FAMILIES
from priorsmith.distributions.registry import as_prior

#: Members whose parameters all differ, so that swapped parameters or a rate used as a scale fail.
TEXT_FORMS = [
    "Beta(2.5, 4, lower=-1, upper=7)",
    "Beta(0.6, 0.8)",
    "Gamma(2.5, scale=0.3)",
    "Geometric(0.3, start=0)",
    "Geometric(0.3, start=1)",
    "VonMises(4, 1.5)",
    "GeneralizedExtremeValue(1, 2, 0)",
    "GeneralizedExtremeValue(1, 2, -0.4)",
    "GeneralizedPareto(1, 2, 0)",
    "GeneralizedPareto(1, 2, 0.001)",
    "GeneralizedPareto(1, 2, -0.4)",
    "ExGaussian(1, 2, 0.08)",
    "Hypergeometric(20, 15, 12)",
    "DiscreteUniform(-3, 4)",
    "HalfStudentT(2, 1.5)",
    "Truncated(LogitNormal(0.3, 0.8), upper=0.7)",
    "Truncated(Normal(1, 2), lower=0)",
    "Truncated(Normal(0, 1), 9, 11)",
    "Truncated(Gamma(3, rate=2), upper=2)",
    "Truncated(Cauchy(1, 2), -1, 8)",
    "Truncated(SkewNormal(0, 1, 3), upper=1)",
    "Truncated(Poisson(4), 1, 9)",
    "Truncated(ZeroInflated(Geometric(0.3), 0.2), lower=2)",
    "Truncated(NegativeBinomial(mean=400, dispersion=2), lower=100)",
    "Mixture([Normal(0, 1), Normal(2, 3)], weights=[0.3, 0.7])",
    "Mixture([Normal(-6, 1), Normal(6, 1)])",
    "Mixture([Beta(19, 57), Uniform(0, 1)], weights=[0.8, 0.2])",
    "Mixture([HalfNormal(2), Gamma(3, rate=1), HalfStudentT(4, 1)])",
    "Mixture([Uniform(0, 1), Uniform(2, 5)], weights=[0.4, 0.6])",
    "Mixture([Poisson(2), Poisson(9)])",
    "ZeroInflated(Poisson(3), 0.2)",
    "ZeroInflated(Truncated(Poisson(3), lower=1), 0.2)",
]
FACTORIES = {
    "jump": lambda: ps.maxent("mean = 0", "var = 1", "P(x > 0) = 0.25", support="[-5, 5]"),
    "smooth": lambda: ps.smooth("quantile(5%) = 2", "median = 3", "quantile(95%) = 5", support="(0, inf)"),
    "smooth below": lambda: ps.smooth(
        "quantile(5%) = -9", "median = 0", "quantile(95%) = 2", support="(-inf, 3)"
    ),
    "staircase": lambda: ps.maxent(
        "quantile(10%) = 1", "median = 2", "quantile(90%) = 30", support="[0, 100]"
    ),
    "kink": lambda: ps.maxent("E[abs(x - 1)] = 1", "E[x^2] = 2"),
    "gap": lambda: ps.maxent("P(1 < x < 2) = 0", "mean = 2.5", support="(0, inf)"),
    "die": lambda: ps.maxent("mean = 4.5", support="1..6"),
    "points": lambda: ps.maxent("mean = 3", support="{-1, 2.5, 10}"),
    "counts": lambda: ps.maxent("mean = 4", "P(x = 0) = 0.5", support="0..inf"),
    "power law": lambda: ps.maxent("E[log(x)] = 0.5", support="1..inf"),
    "pooled": lambda: ps.pool([ps.Gamma(2, rate=1), ps.LogNormal(1, 0.5)], method="log"),
    "posterior": lambda: ps.StudentT(3, 0, 1).update("Normal(mu=x, sigma=1)", data=[2.2, 3.4]),
}
UNIVARIATE = [*FAMILIES, *TEXT_FORMS, *FACTORIES]
MULTIVARIATE = [*MULTIVARIATE_FAMILIES, "Wishart(3.5, [[2, 0.3], [0.3, 1]])", "LKJ(3, 0.8)"]
#: One prior for each construct that `shape` applies to.
SHAPED = [
    *(
        "Gamma",
        "Beta(2.5, 4, lower=-1, upper=7)",
        "DiscreteUniform(-3, 4)",
        "Geometric(0.3, start=0)",
        "LogitNormal",
    ),
    *("Truncated(Gamma(3, rate=2), upper=2)", "Mixture([Normal(0, 1), Normal(2, 3)], weights=[0.3, 0.7])"),
    *(
        "jump",
        "points",
        "counts",
        "power law",
        'Transformed(Gamma(2, rate=1), "log(x)")',
    ),
]
LEVELS = np.array([1e-6, 0.003, 0.04, 0.17, 0.31, 0.48, 0.66, 0.83, 0.97, 0.999, 1 - 1e-6])

#: The prior, and one observation with its sd. In the last case only 0.3% of the posterior is past the jump.
POSTERIORS = {
    "smooth": ("smooth", 4.0, 0.7),
    "straddling": ("jump", 0.3, 0.5),
    "low-density side": ("jump", -0.55, 0.3),
}
#: Tabulated priors whose posterior modes the optimizers must find, with one observation and its sd.
MODES = {
    "smooth": (4.0, 0.7),
    "smooth below": (1.0, 3.0),
    "pooled": (0.5, 2.0),
    "jump": (-2.0, 0.5),
    "posterior": (9.0, 4.0),
}


def compute_posterior_mode(name):
    y, sd = MODES[name]
    return build_example(name).update(f"Normal(mu=x, sigma={sd})", data=[y]).mode()


@functools.cache
def build_example(name):
    family = FAMILIES.get(name) or MULTIVARIATE_FAMILIES.get(name)
    return family.build_example() if family else FACTORIES[name]() if name in FACTORIES else as_prior(name)


def run_source(source):
    """Execute generated Python and return its namespace."""
    assert "priorsmith" not in source
    namespace = {}
    exec(source, namespace)
    return namespace


def assert_draws_match(draws, prior):
    """Assert that independent draws pass a Kolmogorov test, in a form that is valid for discrete priors."""
    draws = np.sort(np.ravel(draws))
    assert np.isfinite(prior.logpdf(draws)).all()
    distance = np.abs(np.searchsorted(draws, draws, side="right") / draws.size - prior.cdf(draws)).max()
    assert stats.kstwo.sf(distance, draws.size) > 1e-5


def assert_copies_match(draws, prior, shape):
    """Assert that `draws` is an array of this `shape` of independent draws from `prior`."""
    assert draws.shape == (*shape, *np.shape(prior.rvs(rng=1)))
    if isinstance(prior, ps.Distribution):
        assert_draws_match(draws, prior)
    else:
        error = np.abs(draws.mean(axis=tuple(range(len(shape)))) - prior.mean())
        assert (error <= 4.5 * prior.std() / np.prod(shape) ** 0.5 + 1e-9).all()


def compute_effective_size(chains):
    from numpyro.diagnostics import effective_sample_size

    return float(effective_sample_size(np.asarray(chains, dtype=float)))


def assert_chains_match(chains, prior, thresholds=()):
    """Assert that the empirical cdf at several thresholds is within 4.5 Monte Carlo standard errors."""
    for threshold in [*prior.ppf([0.05, 0.3, 0.5, 0.7, 0.95]), *thresholds]:
        below, p = chains <= threshold, prior.cdf(threshold)
        if 0 < p < 1:
            assert 0 < below.mean() < 1, f"one side of {threshold} was never visited"
            size = compute_effective_size(below)
            assert size > 0.02 * chains.size
            assert abs(below.mean() - p) < 4.5 * np.sqrt(p * (1 - p) / min(size, chains.size))


def assert_posterior_matches(chains, case):
    name, y, sd = POSTERIORS[case]
    posterior = build_example(name).update(f"Normal(mu=x, sigma={sd})", data=[y])
    assert_chains_match(chains, posterior, thresholds=[0.0])


def fit_jump_coefficients():
    """Return a, b, c such that the log density of "jump" is a x + b x² + c [x > 0] + a constant."""
    x = np.array([-2.0, -1.0, -0.5, 1.0])
    return np.linalg.solve(np.column_stack([x, x**2, x > 0, np.ones(4)]), build_example("jump").logpdf(x))[:3]

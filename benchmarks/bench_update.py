"""Updating, pooling and loading, beside what a SciPy user would write."""

import math
import pickle

import numpy as np
from scipy import integrate, optimize, stats

import priorsmith as ps
from benchmarks.harness import Case, Peer, run_command, run_python
from priorsmith import storage

GRID = 2001


def build_data_generator(size, sigma=1.0, family="Normal"):
    def draw_data(rng):
        draw = rng.normal if family == "Normal" else rng.logistic
        return family, sigma, draw(rng.uniform(1, 6), sigma, size)

    return draw_data


def summarize_posterior(posterior):
    return posterior.log_evidence, posterior.mean(), posterior.std()


def run_update(inputs):
    family, sigma, y = inputs
    return summarize_posterior(ps.StudentT(3, 0, 1).update(f"{family}(x, {sigma})", data=y))


def compute_log_joint(inputs, x):
    family, sigma, y = inputs
    logpdf = stats.norm.logpdf if family == "Normal" else stats.logistic.logpdf
    return stats.t.logpdf(x, 3) + logpdf(y, x, sigma).sum()


def integrate_with_quad(inputs, tolerance=1.5e-8):
    """Find the mode, and integrate around it. It is told the width, which priorsmith has to find."""
    _, sigma, y = inputs
    width = 2 * sigma / math.sqrt(len(y))
    optimum = optimize.minimize_scalar(lambda x: -compute_log_joint(inputs, x), (y.mean() - width, y.mean()))

    def compute_moments(z):
        return math.exp(compute_log_joint(inputs, optimum.x + width * z) + optimum.fun) * z ** np.arange(3)

    total, first, second = integrate.quad_vec(compute_moments, -12, 12, epsrel=tolerance)[0]
    sd = width * math.sqrt(second / total - (first / total) ** 2)
    return math.log(total * width) - optimum.fun, optimum.x + width * first / total, sd


def integrate_on_grid(inputs):
    """The textbook grid over the prior's range, which is quick but misses a sharp posterior."""
    _, sigma, y = inputs
    x = np.linspace(-15, 15, GRID)
    logs = stats.t.logpdf(x, 3) + stats.norm.logpdf(y, x[:, None], sigma).sum(axis=1)
    mass = np.exp(logs - logs.max())
    mean = np.average(x, weights=mass)
    sd = math.sqrt(np.average((x - mean) ** 2, weights=mass))
    return logs.max() + math.log(mass.sum() * (x[1] - x[0])), mean, sd


def compute_error(inputs, actual):
    log_evidence, mean, sd = integrate_with_quad(inputs, 1e-10)
    return max(abs(actual[0] - log_evidence), abs(actual[1] - mean) / sd, abs(actual[2] / sd - 1))


def update_beta_with_scipy(k):
    posterior = stats.beta(2 + k, 8 + 100 - k)
    return stats.betabinom.logpmf(k, 100, 2, 8), posterior.mean(), posterior.std()


def compute_log_pool_mean(mu):
    def density(x):
        return math.exp((stats.logistic.logpdf(x) + stats.norm.logpdf(x, mu)) / 2)

    total, first = integrate.quad_vec(lambda x: density(x) * np.array([1, x]), -15, 20)[0]
    return first / total


def compute_linear_pool_quantiles(shapes):
    def compute_residual(x, level):
        return stats.beta.cdf(x, *shapes.T).mean() - level

    return np.array([optimize.brentq(compute_residual, 0, 1, (level,)) for level in (0.05, 0.5, 0.95)])


def compute_mixture_elir(shapes):
    """The expected local-information ratio of an equal mixture of Betas, from its exact derivatives."""
    a, b = shapes.T

    def integrand(x):
        density = stats.beta.pdf(x, a, b) / len(a)
        score, curvature = (a - 1) / x - (b - 1) / (1 - x), (a - 1) / x**2 + (b - 1) / (1 - x) ** 2
        return ((density @ score) ** 2 / density.sum() - density @ (score**2 - curvature)) * x * (1 - x)

    return integrate.quad(integrand, 0, 1)[0]


def draw_beta_shapes(rng):
    return rng.uniform(3, 40, (5, 2))


def update_pool(experts):
    return ps.pool(experts).update("Normal(x, 1)", data=[0.3, 1.0]).log_evidence


def compute_pool_evidence_error(experts, log_evidence):
    x = np.linspace(-10, 10, GRID)
    density = np.mean([stats.t.pdf(x, *expert.values) for expert in experts], axis=0)
    joint = density * stats.norm.pdf(0.3, x) * stats.norm.pdf(1.0, x)
    return abs(log_evidence - math.log(np.trapezoid(joint, x)))


SCRIPT = """
from scipy import stats
print(stats.beta(2 + {0}, 108 - {0}).mean(), stats.betabinom.pmf({0}, 100, 2, 8))
"""


def cases():
    quad = Peer("SciPy: mode, then quad_vec", integrate_with_quad, target=2, error=compute_error)
    grid = Peer(f"SciPy: grid of {GRID}", integrate_on_grid, error=compute_error)
    yield Case(
        "update: conjugate Beta, with evidence",
        make=lambda rng: int(rng.integers(100)),
        ours=lambda k: summarize_posterior(ps.Beta(2, 8).update("Binomial(100, x)", data=k)),
        error=lambda k, actual: np.abs(np.subtract(actual, update_beta_with_scipy(k))).max(),
        peers=[Peer("scipy.stats, by hand", update_beta_with_scipy, target=2)],
    )
    yield Case(
        "update: Student prior, 10 Normal data",
        build_data_generator(10),
        run_update,
        compute_error,
        [quad, grid],
    )
    yield Case(
        "update: data 1,000 times sharper",
        build_data_generator(1, 1e-3),
        run_update,
        compute_error,
        [quad, grid],
    )
    yield Case(
        "update: 100,000 Normal data", build_data_generator(100_000), run_update, compute_error, [quad]
    )
    yield Case(
        "update: 10,000 Logistic data",
        build_data_generator(10_000, family="Logistic"),
        run_update,
        compute_error,
        [quad],
    )
    yield Case(
        "pool: linear, 5 Betas, three quantiles",
        make=draw_beta_shapes,
        ours=lambda shapes: ps.pool([ps.Beta(*pair) for pair in shapes]).ppf([0.05, 0.5, 0.95]),
        error=lambda shapes, actual: np.abs(actual - compute_linear_pool_quantiles(shapes)).max(),
        peers=[Peer("SciPy: brentq", compute_linear_pool_quantiles, target=2)],
    )
    yield Case(
        "pool: log, two families, mean",
        make=lambda rng: rng.uniform(0, 4),
        ours=lambda mu: ps.pool([ps.Logistic(0, 1), ps.Normal(mu, 1)], method="log").mean(),
        error=lambda mu, actual: abs(actual - compute_log_pool_mean(mu)),
        peers=[Peer("SciPy: quad_vec", compute_log_pool_mean, target=2)],
    )
    yield Case(
        "update: a pool of 100 experts",
        make=lambda rng: [ps.StudentT(5, rng.normal(), rng.uniform(0.5, 2)) for _ in range(100)],
        ours=update_pool,
        error=compute_pool_evidence_error,
        peers=[Peer("priorsmith, 10 of them", update_pool, 1 / 12, prepare=lambda experts: experts[:10])],
    )
    yield Case(
        "effective sample size: 5 Betas",
        make=draw_beta_shapes,
        ours=lambda shapes: ps.Mixture([ps.Beta(*p) for p in shapes]).effective_sample_size("Bernoulli(x)"),
        error=lambda shapes, actual: abs(actual / compute_mixture_elir(shapes) - 1),
        peers=[Peer("SciPy: quad", compute_mixture_elir, target=2)],
    )
    yield Case(
        "save and load a maximum-entropy prior, in memory",
        make=lambda rng: ps.maxent(
            "mean = 0", "sd = 1", f"P(x > 0) = {rng.uniform(0.2, 0.4)}", support=(-5, 5)
        ),
        ours=lambda prior: storage.loads(storage.dumps(prior)),
        error=lambda prior, loaded: abs(loaded.cdf(0.3) - prior.cdf(0.3)),
        tolerance=0,
        peers=[Peer("pickle (unreadable, and runs code)", lambda prior: pickle.loads(pickle.dumps(prior)))],
    )
    yield Case(
        "priorsmith update, whole process",
        make=lambda rng: int(rng.integers(100)),
        ours=lambda k: run_command("update", "Beta(2, 8)", "Binomial(100, x)", "--data", str(k)),
        error=lambda k, text: f"Beta(alpha={2 + k}, beta={108 - k})" not in text,
        peers=[Peer("a scipy.stats script", lambda k: run_python("-c", SCRIPT.format(k)), target=2)],
    )

"""A meta-analysis beside NumPyro's NUTS, its growth with the number of studies, and a design's power curve.

The eight trials are those of Baeten et al. (2013).
"""

import functools
import time

import numpy as np
from scipy import special, stats

import priorsmith as ps
from benchmarks.harness import Case, Peer

EVENTS, TOTALS = np.array([23, 12, 19, 9, 39, 6, 9, 10]), np.array([107, 44, 51, 39, 139, 20, 78, 35])
LEVELS, QUANTILES = [0.025, 0.5, 0.975], [0.110851, 0.248611, 0.471436]
CHAIN_COUNT, WARMUP_COUNT, SAMPLE_COUNT = 4, 2000, 4000
PATIENT_COUNT, TREATED_RATES, CONTROL_RATE = 200, np.linspace(0.25, 0.5, 101), 0.25
CONTROL_PRIOR = ps.Mixture([ps.Beta(11, 32), ps.Beta(3, 8)], [0.6, 0.4]).robustify(0.2)


def compute_quantiles(order):
    data = {"events": EVENTS[order], "total": TOTALS[order]}
    return ps.fit_meta_analysis(data, "binomial").predictive.ppf(LEVELS)


def compute_quantile_error(order, quantiles):
    return np.abs(np.subtract(quantiles, QUANTILES)).max()


@functools.cache
def build_samplers():
    """Return NUTS as users run it, and with each chain under `jax.jit`, as functions of a key and data."""
    import jax
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()

    def model(events, totals):
        mean, tau = numpyro.sample("mean", dist.Normal(0, 2)), numpyro.sample("tau", dist.HalfNormal(1))
        effects = mean + tau * numpyro.sample("z", dist.Normal().expand([len(events) + 1]))
        numpyro.sample("events", dist.Binomial(totals, logits=effects[1:]), obs=events)
        numpyro.deterministic("new", jax.nn.sigmoid(effects[0]))

    options = {"num_warmup": WARMUP_COUNT, "num_samples": SAMPLE_COUNT, "progress_bar": False}
    reused = MCMC(
        NUTS(model), num_chains=CHAIN_COUNT, chain_method="sequential", jit_model_args=True, **options
    )

    def sample(sampler, key, events, totals):
        sampler.run(key, events, totals)
        return sampler.get_samples()["new"]

    sample_chain = jax.jit(lambda *arguments: sample(MCMC(NUTS(model), **options), *arguments))

    def sample_compiled(key, *data):
        return [sample_chain(each, *data) for each in jax.random.split(key, CHAIN_COUNT)]

    return functools.partial(sample, reused), sample_compiled


def run_nuts(index, order):
    import jax

    draws = build_samplers()[index](jax.random.key(int(order[0])), EVENTS[order], TOTALS[order])
    return np.quantile(np.asarray(draws), LEVELS)


def compute_power_curve(level):
    likelihood = f"Binomial({PATIENT_COUNT}, x)"
    arms = {"treated": (ps.Beta(1, 1), likelihood), "control": (CONTROL_PRIOR, likelihood)}
    design = ps.Design(arms, f"P(treated > control) > {level}")
    return design.compute_success_probability(treated=TREATED_RATES, control=CONTROL_RATE)


def compute_power_error(level, power):
    """Return the distance from an enumeration of all the outcomes, on 600 Gauss nodes."""
    nodes, weights = np.polynomial.legendre.leggauss(600)
    x, counts = (nodes + 1) / 2, np.arange(PATIENT_COUNT + 1)[:, None]
    masses = weights * CONTROL_PRIOR.pdf(x) * stats.binom.pmf(counts, PATIENT_COUNT, x)
    table = stats.beta.sf(x, 1 + counts, 1 + PATIENT_COUNT - counts) @ masses.T / masses.sum(axis=1) > level
    treated, control = (
        stats.binom.pmf(counts, PATIENT_COUNT, rate) for rate in (TREATED_RATES, CONTROL_RATE)
    )
    return np.abs(power - treated.T @ table @ control[:, 0]).max()


def cases():
    yield Case(
        "meta-analysis of 8 trials, with 3 predictive quantiles",
        make=lambda rng: rng.permutation(len(EVENTS)),
        ours=compute_quantiles,
        error=compute_quantile_error,
        peers=[
            Peer(
                "NumPyro `MCMC.run`, warm, 4 × 6,000",
                functools.partial(run_nuts, 0),
                10,
                compute_quantile_error,
            ),
            Peer(
                "the same chains under `jax.jit`",
                functools.partial(run_nuts, 1),
                None,
                compute_quantile_error,
            ),
        ],
    )
    yield Case(
        f"power curve of 101 points, {PATIENT_COUNT} against {PATIENT_COUNT} patients",
        make=lambda rng: rng.uniform(0.95, 0.99),
        ours=compute_power_curve,
        error=compute_power_error,
        tolerance=1e-9,
        budget=1.0,
    )


def tables():
    yield "| Studies | CPU time | For each study |\n| ---: | ---: | ---: |"
    rng = np.random.default_rng(0)
    for count in (8, 50, 200, 800):
        totals = rng.integers(20, 200, count)
        data = {"events": rng.binomial(totals, special.expit(rng.normal(-1, 0.4, count))), "total": totals}
        start = time.process_time()
        ps.fit_meta_analysis(data, "binomial").predictive.ppf(LEVELS)
        milliseconds = 1e3 * (time.process_time() - start)
        yield f"| {count} | {milliseconds:.0f} ms | {milliseconds / count:.1f} ms |"

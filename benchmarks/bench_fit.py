"""`fit` beside PreliZ: warm calls for each family, a whole process, and maximum likelihood."""

import json
import math
import warnings

import numpy as np

import priorsmith as ps
from benchmarks.harness import Case, Peer, run_command, run_python

LEVELS = np.array([0.25, 0.5, 0.75])
FIXED = {"StudentT": {"nu": 4}}

#: A random member of each family, at about unit scale, where PreliZ does best.
MEMBERS = {
    "Normal": lambda rng: ps.Normal(rng.normal(0, 5), rng.uniform(0.5, 5)),
    "StudentT": lambda rng: ps.StudentT(4, rng.normal(0, 5), rng.uniform(0.5, 5)),
    "LogNormal": lambda rng: ps.LogNormal(rng.uniform(0, 3), rng.uniform(0.2, 1)),
    "Gamma": lambda rng: ps.Gamma(rng.uniform(1.5, 20), rate=rng.uniform(0.3, 3)),
    "InverseGamma": lambda rng: ps.InverseGamma(rng.uniform(3, 20), rng.uniform(3, 50)),
    "Weibull": lambda rng: ps.Weibull(rng.uniform(1.2, 6), rng.uniform(1, 20)),
    "Beta": lambda rng: ps.Beta(rng.uniform(2, 20), rng.uniform(2, 20)),
    "NegativeBinomial": lambda rng: ps.NegativeBinomial(
        mean=rng.uniform(20, 80), dispersion=rng.uniform(2, 9)
    ),
    "Poisson": lambda rng: ps.Poisson(rng.uniform(10, 80)),
}

PRELIZ_SCRIPT = """
import sys, preliz
prior = preliz.Gamma()
preliz.maxent(prior, float(sys.argv[1]), float(sys.argv[2]), 0.9, plot=False)
print(prior.alpha, prior.beta)
"""


def call_without_warnings(function, *arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        function(*arguments, plot=False)
    return arguments[0]


def build_mass_error(name):
    step = name in ("NegativeBinomial", "Poisson")
    return lambda ends, prior: abs(prior.cdf(ends[1]) - prior.cdf(ends[0] - step) - 0.9)


def build_interval_case(name):
    def run_preliz_maxent(ends):
        import preliz

        return call_without_warnings(preliz.maxent, getattr(preliz, name)(**fixed), *ends, 0.9)

    fixed = FIXED.get(name, {})
    return Case(
        f"fit {name} to an interval",
        make=lambda rng: MEMBERS[name](rng).interval(0.94),
        ours=lambda ends: ps.fit(name, f"P({ends[0]} <= x <= {ends[1]}) = 0.9", **fixed),
        error=build_mass_error(name),
        peers=[Peer("PreliZ maxent", run_preliz_maxent, target=15, error=build_mass_error(name))],
        group="fit to an interval",
    )


def build_quartile_case(name):
    def run_preliz_quartile(quartiles):
        import preliz

        return call_without_warnings(preliz.quartile, getattr(preliz, name)(**fixed), *quartiles)

    def compute_error(quartiles, prior):
        return np.abs(prior.ppf(LEVELS) - quartiles).max() / (quartiles[2] - quartiles[0])

    fixed = FIXED.get(name, {})
    return Case(
        f"fit {name} to quartiles",
        make=lambda rng: MEMBERS[name](rng).ppf(LEVELS).tolist(),
        ours=lambda q: ps.fit(
            name, f"quantile(0.25) = {q[0]}", f"median = {q[1]}", f"quantile(0.75) = {q[2]}", **fixed
        ),
        error=compute_error,
        peers=[Peer("PreliZ quartile", run_preliz_quartile, target=3, error=compute_error)],
        group="fit to quartiles",
    )


def build_process_case():
    def run_priorsmith(ends):
        output = json.loads(run_command("fit", "gamma", f"P({ends[0]} < x < {ends[1]}) = 0.9", "--json"))
        return output["report"]["beliefs"][0]["achieved"]

    def run_preliz(ends):
        shape, rate = map(float, run_python("-c", PRELIZ_SCRIPT, *map(str, ends)).split())
        return np.diff(ps.Gamma(shape, rate=rate).cdf(ends))[0]

    def compute_error(ends, mass):
        return abs(mass - 0.9)

    return Case(
        "priorsmith fit gamma, whole process",
        make=lambda rng: (rng.uniform(1.5, 2.5), rng.uniform(8, 10)),
        ours=run_priorsmith,
        error=compute_error,
        peers=[Peer("PreliZ script", run_preliz, target=6, error=compute_error)],
    )


def build_likelihood_case(name, scipy_name, size, **scipy_fixed):
    def run_scipy_fit(draws):
        from scipy import stats

        family = getattr(stats, scipy_name)
        return family(*family.fit(draws, **scipy_fixed))

    def compute_error(draws, prior):
        """Return the largest gain in mean log likelihood among a few nearby members."""
        neighbors = [
            prior.from_unchecked_values(*np.multiply(prior.values, 1 + step))
            for step in 1e-4 * np.eye(len(prior.values))
        ]
        return max(0.0, *(other.logpdf(draws).mean() - prior.logpdf(draws).mean() for other in neighbors))

    return Case(
        f"fit {name} to {size:,} draws",
        make=lambda rng: MEMBERS[name](rng).rvs(size, rng),
        ours=lambda draws: ps.fit(name, data=draws),
        error=compute_error,
        tolerance=math.ulp(1.0) * 1e4,
        peers=[Peer("scipy.stats fit", run_scipy_fit, target=1)],
    )


def cases():
    yield from map(build_interval_case, MEMBERS)
    yield from map(build_quartile_case, MEMBERS)
    yield build_process_case()
    for size in (4_000, 200_000):
        yield build_likelihood_case("Gamma", "gamma", size, floc=0)
        yield build_likelihood_case("Weibull", "weibull_min", size, floc=0)
        yield build_likelihood_case("StudentT", "t", size)


def tables():
    from benchmarks.accuracy_fit import format_rows

    yield from ("", *format_rows())

"""The named families beside `scipy.stats`, on members and points drawn afresh each run."""

import math

import numpy as np
from scipy import special

from benchmarks.harness import Case, Peer
from priorsmith.distributions.families import FAMILIES
from tests.scipy_twins import SCIPY

#: (method, number of points, how many times as fast as SciPy over all families)
METHODS = [("logpdf", 1_000_000, 3), ("cdf", 100_000, 1), ("ppf", 1_000, 1)]
#: SciPy evaluates these point by point, so they get fewer points.
UNVECTORIZED = {("BetaBinomial", "cdf"), ("BetaBinomial", "ppf"), ("VonMises", "ppf")}
UNVECTORIZED |= {("Hypergeometric", "cdf"), ("Hypergeometric", "ppf"), ("ExGaussian", "ppf")}


def draw_parameters(family, rng):
    """Return the family's example, with each real parameter multiplied by up to 2."""
    parameters = family.build_example().parameters
    common = math.exp(rng.uniform(0, math.log(2)))
    for parameter in family.declared:
        if not isinstance(parameters[parameter.name], int):
            is_location = parameter.role in ("end", "location", "bound")
            parameters[parameter.name] *= common if is_location else math.exp(rng.uniform(0, math.log(2)))
    return parameters


def compute_error(ours, reference):
    return np.max(np.abs(ours - reference) / np.maximum(np.abs(reference), 1))


def build_first_cdf_case(name):
    family = FAMILIES[name]

    def make(rng):
        parameters = draw_parameters(family, rng)
        given = parameters, float(family(**parameters).rvs(rng=rng))
        # The expected value is computed here, so that checking does not flush the cache between calls.
        return *given, peer(given)

    def peer(given):
        return SCIPY[name](*given[0].values()).cdf(given[1])

    return Case(
        f"{name}: construct and one cdf",
        make=make,
        ours=lambda given: family(**given[0]).cdf(given[1]),
        error=lambda given, answer: abs(answer - given[2]),
        peers=[Peer("scipy.stats", peer, target=30)],
        tolerance=1e-10,
        group="Construct and one cdf",
    )


def build_numpy_scalar_case():
    def run_scipy(given):
        return SCIPY["Gamma"](*given[:2]).cdf(given[2])

    return Case(
        "Gamma: construct and one cdf, with NumPy scalars",
        make=lambda rng: tuple(rng.uniform(0.5, 10, 3)),
        ours=lambda given: FAMILIES["Gamma"](given[0], rate=given[1]).cdf(given[2]),
        error=lambda given, answer: abs(answer - special.gammainc(given[0], given[1] * given[2])),
        peers=[Peer("scipy.stats", run_scipy, target=30)],
        tolerance=1e-10,
    )


def build_array_case(name, method, size, target):
    family = FAMILIES[name]
    if (name, method) in UNVECTORIZED:
        size //= 100

    def make(rng):
        parameters = draw_parameters(family, rng)
        member = family(**parameters)
        points = rng.random(size) if method == "ppf" else member.rvs(size, rng)
        reference = "logpmf" if member.discrete and method == "logpdf" else method
        return getattr(member, method), getattr(SCIPY[name](*parameters.values()), reference), points

    return Case(
        f"{name}: {method} on {size:,} points",
        make=make,
        ours=lambda given: given[0](given[2]),
        error=lambda given, answer: compute_error(answer[:10], given[1](given[2][:10])),
        peers=[Peer("scipy.stats", lambda given: given[1](given[2]), target=target)],
        tolerance=1e-10,
        group=f"Named families: {method}",
    )


def cases():
    yield from map(build_first_cdf_case, SCIPY)
    yield build_numpy_scalar_case()
    for method, size, target in METHODS:
        for name in SCIPY:
            yield build_array_case(name, method, size, target)

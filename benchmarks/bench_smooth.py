"""`smooth`, the methods of its priors, and `suggest`."""

import contextlib
import io
import json

import numpy as np
from scipy import optimize, stats
from scipy.stats import sampling

import priorsmith as ps
from benchmarks.harness import Case, Peer, run_command, run_python

FIVE_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
MANY_LEVELS = np.linspace(0.005, 0.995, 200)


def build_quantile_sampler(levels):
    """Return a sampler of perturbed quantiles of a random Gamma at `levels`."""

    def draw_quantiles(rng):
        steps = np.diff(stats.gamma(rng.uniform(2, 9), scale=rng.uniform(0.1, 10)).ppf(levels), prepend=0)
        return np.cumsum(steps * rng.uniform(0.85, 1.15, len(levels)))

    return draw_quantiles


def format_quantiles(levels, values):
    return [f"quantile({level}) = {value}" for level, value in zip(levels, values, strict=True)]


def build_cdf_error(levels):
    return lambda values, prior: np.abs(prior.cdf(values) - levels).max()


def fit_preliz_quartiles(values):
    import preliz as pz

    with contextlib.redirect_stderr(io.StringIO()):
        return pz.quartile(pz.Gamma(), *values[1:4], plot=False)


def fit_preliz_families(ends):
    import preliz as pz

    families = (pz.Gamma, pz.LogNormal, pz.InverseGamma, pz.Weibull, pz.Wald)
    return [pz.maxent(family(), *ends, 0.9, plot=False) for family in families]


def make_ends(rng):
    low = rng.uniform(0.5, 5)
    return low, low * rng.uniform(2, 6)


def run_suggest(*beliefs):
    rows = ps.suggest(*beliefs, support="positive")
    str(rows)
    return rows


def compute_range_error(ends, rows):
    return max(abs(np.diff(row.cdf(ends))[0] - 0.9) for row in rows if row.met)


def make_with_mean(rng):
    median = rng.uniform(1, 10)
    return median, median * rng.uniform(2.5, 4), median * rng.uniform(1.7, 2.1)


def solve_with_mean(stated):
    median, high, mean = stated
    return ps.smooth(f"median = {median}", f"quantile(0.9) = {high}", f"mean = {mean}", support="positive")


def solve_with_slsqp(stated):
    """Solve the same minimization with SciPy."""
    median, high, mean = stated
    knots, z = np.linspace(-3, 3, 76), np.linspace(-8, 10, 1801)
    weights, level = stats.norm.pdf(z) / stats.norm.pdf(z).sum(), stats.norm.ppf(0.9)

    def compute_residuals(g):
        slope = np.exp(np.interp(z, knots, g))
        y = np.append(0, np.cumsum(slope[1:] + slope[:-1]) * (z[1] - z[0]) / 2)
        y += np.log(median) - np.interp(0, z, y)
        return [np.interp(level, z, y) - np.log(high), np.log(weights @ np.exp(y) / mean)]

    def compute_roughness(g):
        return np.sum(np.diff(g) ** 2) / (knots[1] - knots[0])

    return optimize.minimize(
        compute_roughness, np.zeros(len(knots)), constraints={"type": "eq", "fun": compute_residuals}
    )


def make_prior(rng):
    return ps.smooth(
        *format_quantiles(FIVE_LEVELS, build_quantile_sampler(FIVE_LEVELS)(rng)), support="positive"
    )


def build_scipy_sampler(prior):
    sampler = sampling.NumericalInversePolynomial(prior, center=prior.median(), domain=(0, np.inf))
    return sampler.rvs


def run_preliz_script(values):
    call = f"pz.quartile(pz.Gamma(), {values[1]}, {values[2]}, {values[3]}, plot=False)"
    return run_python("-c", f"import preliz as pz; print({call})")


def cases():
    yield Case(
        "smooth, 5 quantiles",
        make=build_quantile_sampler(FIVE_LEVELS),
        ours=lambda values: ps.smooth(*format_quantiles(FIVE_LEVELS, values), support="positive"),
        error=build_cdf_error(FIVE_LEVELS),
        tolerance=1e-9,
        peers=[Peer("PreliZ quartile, 3 quantiles", fit_preliz_quartiles, target=1)],
    )
    yield Case(
        "smooth, 200 quantiles",
        make=build_quantile_sampler(MANY_LEVELS),
        ours=lambda values: ps.smooth(*format_quantiles(MANY_LEVELS, values), support="positive"),
        error=build_cdf_error(MANY_LEVELS),
        tolerance=1e-9,
    )
    yield Case(
        "smooth, 2 quantiles and a mean",
        make=make_with_mean,
        ours=solve_with_mean,
        error=lambda stated, prior: abs(prior.expect("x") / stated[2] - 1),
        tolerance=1e-9,
        peers=[Peer("SLSQP on the same grid", solve_with_slsqp, target=2)],
    )
    yield Case(
        "smooth, a million draws",
        make=make_prior,
        ours=lambda prior: prior.rvs(1_000_000),
        error=lambda prior, draws: abs(np.mean(draws <= prior.median()) - 0.5),
        tolerance=3e-3,
        peers=[
            Peer(
                "NumericalInversePolynomial, set up already",
                lambda rvs: rvs(1_000_000),
                1,
                None,
                build_scipy_sampler,
            )
        ],
    )
    yield Case(
        "suggest, a range",
        make=make_ends,
        ours=lambda ends: run_suggest(f"P({ends[0]} < x < {ends[1]}) = 0.9"),
        error=compute_range_error,
        peers=[Peer("PreliZ maxent, 5 families", fit_preliz_families, target=1)],
    )
    yield Case(
        "suggest, a range and a median",
        make=make_ends,
        ours=lambda ends: run_suggest(
            f"P({ends[0]} < x < {ends[1]}) = 0.9", f"median = {np.prod(ends) ** 0.5}"
        ),
        error=compute_range_error,
        peers=[Peer("PreliZ maxent, 5 families", fit_preliz_families, target=1)],
    )
    yield Case(
        "suggest, 5 quantiles",
        make=build_quantile_sampler(FIVE_LEVELS),
        ours=lambda values: run_suggest(*format_quantiles(FIVE_LEVELS, values))[0],
        error=build_cdf_error(FIVE_LEVELS),
        peers=[
            Peer(
                "PreliZ maxent, 5 families", fit_preliz_families, target=1, prepare=lambda values: values[::4]
            )
        ],
    )
    yield Case(
        "priorsmith smooth, whole process",
        make=build_quantile_sampler(FIVE_LEVELS),
        ours=lambda values: run_command(
            "smooth", *format_quantiles(FIVE_LEVELS, values), "--support", "positive", "--json"
        ),
        error=lambda _, printed: float(not json.loads(printed)["report"]["met"]),
        peers=[Peer("A script with PreliZ quartile", run_preliz_script, target=2)],
        rounds=2,
    )

"""The models and joint priors that the export tests use for each target, and assertions on their draws."""

import functools
import itertools

import numpy as np
from scipy import stats

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from tests.export_examples import build_example

HIERARCHICAL = """
    intercept ~ Normal(-2.5, 0.7)
    slope ~ StudentT(4, 0, 0.5)
    tau ~ HalfNormal(0.6)
    site[4] ~ Normal(0, tau)
    risk(age) = expit(intercept + slope * (age - 50) / 10)
    cases(age) ~ Binomial(200, risk(age))
    unused(age) ~ Normal(age, tau)
    site_risk = expit(intercept + site)
    spread = sqrt(sum(site^2) / 4) + site[1]
    excess = cases(70) - cases(50)
    events[4] ~ Poisson(30 * site_risk)
    share = sum(events) / (1 + sum(events) + cases(50))
    visits ~ Poisson(6)
    repeats ~ Poisson(3)
    ratio = repeats / max(visits, 1) + visits / sum(events + 1)
    quotient = visits * visits / cases_plus_one
    cases_plus_one ~ DiscreteUniform(1, 5)
    successes ~ Binomial(visits + 2, expit(slope))
    cost ~ Gamma(mean=2 + visits, sd=1 + tau)
    is_high = (slope > 0 and not tau > 0.5) or visits = 4 or repeats in {1, 2}
    copies[3] = 2 * tau
    size = 12
    positive ~ Truncated(Normal(slope, 1 + tau), lower=0)
    bounded ~ Truncated(LogNormal(slope, 1), 0.5, 4)
    inflated ~ ZeroInflated(Poisson(3 + tau), zero=expit(slope))
    fraction ~ Beta(mean=expit(intercept / 4), sd=0.1)
    weights ~ Dirichlet([2, 3, 5], names=["low", "mid", "high"])
    correlation ~ LKJ(3, 2)
    blend = weights_low * wait + correlation_2_1 + sum(weights^2)
    `yield` ~ Normal(wait, 1)
    target = 2 * `yield`
"""
MEASURED_NAMES = {"site", "site_risk", "spread", "positive", "blend", "target", "wait", "total", "a", "b"}
PAIRS = [
    ("site[0]", "tau"),
    ("site[0]", "site[1]"),
    ("excess", "slope"),
    ("cost", "visits"),
    ("target", "wait"),
]


@functools.cache
def build_hierarchical_model():
    keywords = {
        "wait": build_example("smooth"),
        "die": build_example("die"),
        "claims": build_example("counts"),
    }
    return ps.Model(HIERARCHICAL, **keywords, logged=ps.Gamma(2, rate=3).transform("log(x)"))


def format_varying_parameter(parameter, value):
    """Return a formula near the typical `value`. None is 0 or 1, where a rate would pass for a scale."""
    if parameter.role == "whole" or parameter.condition.integer_only:
        return f"{value} + k" if parameter.name != "start" else str(value)
    if parameter.role == "probability":
        return f"{value} * (0.7 + u / 2)"
    return f"{value} * (1.3 + u / 2)" if value else "0.2 + u / 3"


@functools.cache
def build_family_model(excluded=()):
    """Return a model with every family, each of whose parameters is a formula."""
    lines = ["u ~ Uniform(0, 1)", "k ~ Bernoulli(0.5)"]
    for name, family in FAMILIES.items():
        if family.__module__.startswith("priorsmith") and name not in (
            "Categorical",
            "Hypergeometric",
            *excluded,
        ):
            pairs = zip(family.declared, family.typical, strict=True)
            arguments = ", ".join(f"{p.name}={format_varying_parameter(p, value)}" for p, value in pairs)
            lines.append(f"x_{name} ~ {name}({arguments})")
    return ps.Model("\n".join(lines))


@functools.cache
def build_copula():
    priors = {
        "cost": ps.Gamma(2, rate=0.5),
        "delay": ps.LogNormal(1, 0.5),
        "effect": build_example("jump"),
        "share": ps.Beta(2, 5),
        "count": ps.Poisson(4),
        "grade": build_example("points"),
        "claims": ps.NegativeBinomial(mean=400, dispersion=2),
    }
    correlation = 0.7 ** np.abs(np.subtract.outer(range(7), range(7))) * np.outer(
        *[[1, 1, -1, 1, 1, 1, 1]] * 2
    )
    return ps.GaussianCopula(priors, correlation)


@functools.cache
def build_copula_model():
    return ps.Model(build_copula(), "total = cost + 2 * delay + count\noutcome ~ Normal(total, 1 + share)")


#: Continuous, mixed and discrete, with bases, events, a region and an unbounded count.
MAXENT_FACTORIES = {
    "continuous": lambda: ps.maxent(
        "mean(a) = 0.3", "mean(b) = 2000", "P(b > 5000 * a) = 0.7", support={"a": "unit", "b": "positive"}
    ),
    "base": lambda: ps.maxent(
        "E[a * b] = 3.3", "P(a < 2 * b - 4) = 0", base={"a": ps.Triangular(0, 1, 4), "b": ps.Gamma(9, rate=4)}
    ),
    "mixed": lambda: ps.maxent(
        "mean(a) = 0.4", "E[a * b] = 1.7", "mean(b) = 3.5", support={"a": "unit", "b": "{1, 2.5, 4, 6}"}
    ),
    "discrete": lambda: ps.maxent(
        "P(a > b) = 0.3", "mean(a) = 3", "mean(b) = 3", support={"a": "1..6", "b": "0..inf"}
    ),
}


@functools.cache
def build_maxent(kind):
    return MAXENT_FACTORIES[kind]()


def get_column(draws, name):
    stem, _, index = name.removesuffix("]").partition("[")
    return np.asarray(draws[stem], dtype=float)[..., *([int(index)] if index else [])]


@functools.cache
def compute_expected_cdfs(joint):
    """Return the shape of each quantity, and the cdf of its last element at three thresholds.

    The cdf is from `measure` for the names in `MEASURED_NAMES`, and otherwise from draws, which are faster.
    """
    expected = {}
    for name, values in joint.draw(20_000, rng=1).items():
        last = values.reshape(len(values), -1)[:, -1]
        cdf = {x: np.mean(last <= x) for x in np.quantile(last, [0.1, 0.5, 0.9]) + 1e-6}
        if name in MEASURED_NAMES:
            formula = f"`{name}`[{values.shape[1] - 1}]" if values.ndim == 2 else f"`{name}`"
            cdf = {x: joint.measure(f"P({formula} <= {x})") for x in cdf}
        expected[name] = values.shape[1:], cdf
    return expected


def assert_marginals_match(draws, joint, tolerance):
    for name, (shape, cdf) in compute_expected_cdfs(joint).items():
        values = np.asarray(draws[name], dtype=float)
        assert values.shape[1:] == shape, name
        for x, p in cdf.items():
            assert abs(np.mean(values.reshape(len(values), -1)[:, -1] <= x) - p) < tolerance, (name, x)


def assert_rank_correlations_match(draws, joint, pairs, tolerance):
    expected = joint.draw(20_000, rng=2)
    for pair in pairs:
        actual, reference = (
            stats.spearmanr(*(get_column(d, name) for name in pair))[0] for d in (draws, expected)
        )
        assert abs(actual - reference) < tolerance, pair


def assert_joint_matches(draws, joint):
    assert_marginals_match(draws, joint, 0.035)
    assert_rank_correlations_match(draws, joint, itertools.combinations(joint.names, 2), 0.05)

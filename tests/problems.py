"""Random maximum-entropy problems whose solutions are known without the solver.

A solvable one is built from its solution: draw multipliers, integrate their density on a fine grid, and
state its expectations as beliefs. An unsolvable one violates a classical inequality, or has no maximum.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats

import priorsmith as ps

NODES, WEIGHTS = np.polynomial.legendre.leggauss(30)


@dataclass
class Problem:
    kind: str
    beliefs: list
    options: dict
    expected_error: type | None = None
    conflict: list | None = None
    points: np.ndarray | None = None
    logpdf: np.ndarray | None = None
    multipliers: list = field(default_factory=list)


def format_float(value):
    return repr(float(value))


def build_quadrature(edges):
    edges = np.unique(edges)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + NODES)).ravel(), (half * WEIGHTS).ravel()


def draw_units(rng):
    """Return a scale from 1e-12 to 1e12, and a shift of up to a thousand scales. Both are exact in binary."""
    scale = 2.0 ** rng.choice([0, rng.integers(-40, 41)])
    return scale * rng.choice([0, rng.integers(-5, 6), rng.integers(-1000, 1001)]), scale


def draw_features(rng, low, high, format_point, z):
    """Return bounded features as (statistic, function, multiplier). `z` is the standardized variable."""
    features = []
    for threshold in rng.permutation(np.arange(np.ceil(low * 8), high * 8) / 8)[: rng.integers(0, 5)]:
        size, kind = rng.normal(0, 1.5), rng.integers(5)
        if kind == 0:
            features.append((f"P(x > {format_point(threshold)})", lambda u, c=threshold: u > c, size))
        elif kind == 1:
            rare = rng.choice([size, rng.uniform(5, 18)])
            features.append(
                (
                    f"P({format_point(threshold)} < x < {format_point(threshold + 1 / 16)})",
                    lambda u, c=threshold: (u > c) & (u < c + 1 / 16),
                    rare,
                )
            )
        elif kind == 2:
            features.append(
                (f"P(x <= {format_point(threshold)})", lambda u, c=threshold: u <= c, -rng.uniform(0, 12))
            )
        elif kind == 3:
            features.append(
                (
                    f"E[min(abs({z} - {format_float(threshold)}), 1)]",
                    lambda u, c=threshold: np.minimum(abs(u - c), 1),
                    size,
                )
            )
        else:
            features.append(
                (
                    f"E[exp(-({z} - {format_float(threshold)})^2)]",
                    lambda u, c=threshold: np.exp(-((u - c) ** 2)),
                    size,
                )
            )
    return features


def build_from_solution(
    rng, kind, features, u, weights, options, shift=0.0, scale=1.0, log_base=lambda u: 0 * u
):
    """Return the problem whose solution has these multipliers, with some beliefs relaxed to inequalities."""
    logs = log_base(u) - sum(multiplier * function(u) for _, function, multiplier in features)
    logs = logs - special.logsumexp(logs, b=weights)
    p = weights * np.exp(logs)
    beliefs = []
    for statistic, function, multiplier in features:
        value = p @ function(u)
        sign = rng.choice(["=", "=", "<=" if multiplier > 0 else ">="])
        # Skip features that are nearly constant where the mass lies: rounding then decides their multiplier.
        varies = p @ (function(u) - value) ** 2 > 1e-6 * value**2
        if abs(value) < 1e-12 or not varies:
            return None
        beliefs.append(f"{statistic} {sign} {format_float(value)}")
    chosen = np.searchsorted(np.cumsum(p), [0.002, 0.1, 0.4, 0.7, 0.9, 0.998])
    if rng.random() < 0.2 and features:
        statistic, function, _ = features[rng.integers(len(features))]
        beliefs.append(f"{statistic} >= {format_float(p @ function(u) - 0.1 * (p @ abs(function(u) * 1.0)))}")
    multipliers = [multiplier for _, _, multiplier in features]
    points = shift + scale * u[chosen]
    return Problem(kind, beliefs, options, None, None, points, logs[chosen] - np.log(scale), multipliers)


def generate_polynomial(rng):
    shift, scale = draw_units(rng)
    low, high = [(-np.inf, np.inf), (-2, np.inf), (-np.inf, 1.5), (-2, 3), (-1e6, 1e6)][rng.integers(5)]
    z = f"(x - {format_float(shift)}) / {format_float(scale)}"
    degree = rng.choice([2, 2, 2, 4, 4, 6])
    sizes = [*rng.normal(0, 0.5 / np.arange(1, degree)), rng.uniform(0.3, 1.0) / degree]
    features = [(f"E[({z})^{k}]", lambda u, k=k: u**k, size) for k, size in enumerate(sizes, 1)]
    features += draw_features(
        rng, max(low, -2) + 0.2, min(high, 2) - 0.2, lambda u: format_float(shift + scale * u), z
    )
    u, weights = build_quadrature(np.arange(max(low, -24), min(high, 24) + 0.01, 1 / 16))
    support = (shift + scale * low, shift + scale * high)
    # High raw moments of a narrow peak far from zero, rounded to doubles, do not determine the density.
    p = special.softmax(np.log(weights) - sum(size * u**k for k, size in enumerate(sizes, 1)))
    if abs(p @ u / np.sqrt(p @ u**2 - (p @ u) ** 2)) ** degree > 1e6:
        return None
    return build_from_solution(rng, "polynomial", features, u, weights, {"support": support}, shift, scale)


def generate_logarithmic(rng):
    scale = draw_units(rng)[1]
    z = f"x / {format_float(scale)}"
    log = (f"E[log({z})]", np.log)
    features = [
        [(*log, 1 - 10 ** rng.uniform(-1, 2)), (f"E[{z}]", lambda u: u, 10 ** rng.uniform(-1, 1))],
        [(*log, 1 + 10 ** rng.uniform(-0.7, 1.5)), (f"E[1 / ({z})]", lambda u: 1 / u, rng.uniform(0.3, 3))],
        [(*log, rng.normal()), (f"E[log({z})^2]", lambda u: np.log(u) ** 2, 10 ** rng.uniform(-1.3, 1.3))],
        [(*log, rng.uniform(-2, 0.7)), (f"E[sqrt({z})]", np.sqrt, rng.uniform(0.5, 3))],
        [(f"E[log(1 + {z})]", np.log1p, 1 + 10 ** rng.uniform(-0.7, 1))],
    ][rng.integers(5)]
    features += draw_features(rng, 0.25, 4, lambda u: format_float(scale * u), z)
    edges = np.concatenate(
        [np.exp(np.arange(-400, 200, 0.5)), np.arange(1, 100) / 16, np.exp(np.arange(0, 9, 0.05))]
    )
    return build_from_solution(
        rng, "logarithmic", features, *build_quadrature(edges), {"support": "positive"}, 0.0, scale
    )


def generate_integer(rng):
    spread = 10 ** rng.uniform(0, 3.3)
    high = rng.choice([np.inf, np.ceil(spread * rng.uniform(4, 9))])
    u = np.arange(0.0, min(high, 60 * spread + 60) + 1)
    middle = spread * rng.uniform(0, 4)
    features = [
        [("mean", lambda u: u, 1 / spread)],
        [("mean", lambda u: u, -middle / spread**2), ("E[x^2]", lambda u: u * u, 0.5 / spread**2)],
        [("mean", lambda u: u, 1 / spread), ("E[log(x + 1)]", np.log1p, rng.uniform(-2, 1.5))],
    ][rng.integers(3)]
    for threshold in rng.permutation(int(2 * spread))[: rng.integers(3)]:
        event = (
            (f"P(x = {threshold})", lambda u, c=threshold: u == c),
            (f"P(x > {threshold})", lambda u, c=threshold: u > c),
        )
        features.append((*event[rng.integers(2)], rng.normal(0, 2)))
    return build_from_solution(rng, "integers", features, u, np.ones(len(u)), {"support": f"0..{high:.0f}"})


def generate_finite(rng):
    u = np.unique(np.round(rng.normal(size=rng.integers(8, 60)) * 2, 2))
    features = [(f"E[x^{k}]", lambda u, k=k: u**k, rng.normal() / 3**k) for k in range(1, rng.integers(2, 5))]
    return build_from_solution(rng, "finite", features, u, np.ones(len(u)), {"support": u})


def generate_with_base(rng):
    name, frozen, low = [
        ("Normal(0.5, 1.5)", stats.norm(0.5, 1.5), -30),
        ("Logistic(0, 0.5)", stats.logistic(0, 0.5), -40),
        ("Gamma(3, rate=2)", stats.gamma(3, scale=0.5), 0),
    ][rng.integers(3)]
    features = [("mean", lambda u: u, rng.uniform(-0.8, 0.8)), *draw_features(rng, 0.2, 2, format_float, "x")]
    u, weights = build_quadrature(np.arange(low, 40, 1 / 16))
    return build_from_solution(rng, "base", features, u, weights, {"base": name}, log_base=frozen.logpdf)


def generate_with_gap(rng):
    """Two equal cumulative probabilities force the interval between them to zero."""
    shift, scale = draw_units(rng)
    a, b = np.sort(rng.choice(np.arange(1, 24), 2, replace=False)) / 8
    u, weights = build_quadrature(np.arange(0, 80, 1 / 8))
    u, weights = u[(u < a) | (u > b)], weights[(u < a) | (u > b)]
    rate, step = rng.uniform(0.6, 2), rng.normal()
    p = weights * np.exp(-rate * u - step * (u < a))
    beliefs = [
        f"P(x < {format_float(shift + scale * at)}) = {format_float(p[u < a].sum() / p.sum())}"
        for at in (a, b)
    ]
    beliefs.append(f"mean = {format_float(shift + scale * (p @ u / p.sum()))}")
    points = np.array([a / 2, b + 0.5])
    logpdf = -rate * points - step * (points < a) - np.log(p.sum() * scale)
    return Problem("gap", beliefs, {"support": (shift, np.inf)}, points=shift + scale * points, logpdf=logpdf)


def generate_free_mean(rng):
    """A spread alone on an interval: by symmetry the mean is the midpoint, uniquely for these spreads."""
    shift, scale = draw_units(rng)
    u, weights = build_quadrature(np.linspace(-1, 1, 41))
    size = rng.uniform(-2, 12)
    p = weights * np.exp(-size * u * u)
    points = np.array([-0.9, 0.1, 0.6])
    beliefs = [f"sd = {format_float(scale * np.sqrt(p @ u**2 / p.sum()))}"]
    logpdf = -size * points**2 - np.log(p.sum() * scale)
    support = (shift - scale, shift + scale)
    return Problem("free mean", beliefs, {"support": support}, points=shift + scale * points, logpdf=logpdf)


def generate_infeasible(rng):
    shift, scale = draw_units(rng)
    factor, k = 1 + 10 ** rng.uniform(-5.5, -0.3), rng.uniform(2, 30)
    fraction = rng.uniform(0.05, 0.95)

    def format_point(u):
        return format_float(shift + scale * u)

    beliefs, support = [
        ([f"mean = {format_point(1)}", f"P(x > {format_point(k)}) = {factor / k}"], (shift, np.inf)),
        (
            [
                f"mean = {format_point(0)}",
                f"sd = {format_float(scale)}",
                f"P(x > {format_point(k)}) = {factor / (1 + k * k)}",
            ],
            "real",
        ),
        (
            [f"mean = {format_float(scale * k)}", f"E[log(x)] >= {format_float(np.log(scale * k * factor))}"],
            "positive",
        ),
        (
            [
                f"quantile({fraction / 2 * factor}) = {format_point(1)}",
                f"P(x < {format_point(k)}) <= {fraction / 2}",
            ],
            "real",
        ),
        ([f"mean = {int(k) + fraction}", f"var = {fraction * (1 - fraction) / factor}"], "0..inf"),
    ][rng.integers(5)]
    order = rng.permutation(len(beliefs))
    beliefs = [beliefs[i] for i in order] + [f"P(x > {format_point(100)}) <= 0.99999"] * (support != "0..inf")
    return Problem("conflict", beliefs, {"support": support}, ps.InfeasibleError, list(range(len(order))))


def generate_no_optimum(rng):
    shift, scale = draw_units(rng)
    factor, k = 1 + 10 ** rng.uniform(-3, 0.7), rng.uniform(1, 9)

    def format_point(u):
        return format_float(shift + scale * u)

    normal_moments = [f"mean = {format_point(0)}", f"sd = {format_float(scale)}"]
    beliefs, support = [
        ([f"mean = {format_point(1)}", f"sd = {format_float(scale * factor)}"], (shift, np.inf)),
        ([*normal_moments, f"skewness = {1 - factor}"], "real"),
        ([*normal_moments, f"kurtosis = {3 * factor}"], "real"),
        ([f"median = {format_point(1)}", f"quantile(0.9) = {format_point(1 + k)}"], (shift, np.inf)),
        ([f"mean = {format_point(0)}", f"P(x > {format_point(k)}) = 0.1"], "real"),
        ([f"mean = {k}", f"var = {k * (k + 1) * factor}"], "0..inf"),
        ([f"sd = {format_float(scale)}"], "real"),
    ][rng.integers(7)]
    return Problem("no optimum", beliefs, {"support": support}, ps.NoOptimumError)


GENERATORS = (
    [generate_polynomial] * 5
    + [generate_logarithmic] * 3
    + [generate_integer] * 3
    + [generate_infeasible, generate_no_optimum] * 2
)
GENERATORS += [generate_finite, generate_with_base, generate_with_gap, generate_free_mean]


def generate_problem(seed):
    rng = np.random.default_rng(seed)
    generator = GENERATORS[seed % len(GENERATORS)]
    with np.errstate(all="ignore"):
        while (problem := generator(rng)) is None:
            pass
    return problem


def classify_result(problem):
    """Return "correct", "undecided" for a ConvergenceError, or a description of the error."""
    try:
        prior = ps.maxent(*problem.beliefs, **problem.options)
    except ps.ConvergenceError:
        return "undecided"
    except ps.PriorError as error:
        if type(error) is not problem.expected_error:
            return f"{type(error).__name__}: {error}"
        return (
            "correct"
            if problem.conflict in (None, getattr(error, "conflict", None))
            else f"conflict {error.conflict}"
        )
    if problem.expected_error:
        return f"a prior, where {problem.expected_error.__name__} is expected"
    error_size = np.abs(prior.logpdf(problem.points) - problem.logpdf).max()
    return "correct" if error_size < 1e-6 else f"log density off by {error_size:.1e}"

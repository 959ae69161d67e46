"""`maxent`, from text to the first cdf, beside the textbook dual and CVXPY's primal on a grid."""

import json
import math
from dataclasses import dataclass

import numpy as np

import priorsmith as ps
from benchmarks.harness import Case, Peer, run_command, run_python
from benchmarks.textbook import solve_textbook

GRID_SIZE = 2000


@dataclass
class BenchmarkProblem:
    """One problem: as text for us, and as functions with bounds for the peers.

    The solution's cdf at `at` is `level`, which each problem states as one of its beliefs.
    """

    beliefs: list
    support: str
    functions: list
    lower: list
    upper: list
    ends: tuple
    breaks: list
    at: float
    level: float
    integer: bool = False


def build_problem(support, ends, rows, at, level, breaks=(), integer=False):
    """`rows` are (statistic, function, sign, value). The belief about the cdf is added to them."""
    rows = [*rows, (f"P(x > {at!r})", lambda x: 1.0 * (x > at), "=", 1 - level)]
    return BenchmarkProblem(
        [f"{name} {sign} {float(value)!r}" for name, _, sign, value in rows],
        support,
        [function for _, function, _, _ in rows],
        [-math.inf if sign == "<=" else value for _, _, sign, value in rows],
        [math.inf if sign == ">=" else value for _, _, sign, value in rows],
        ends,
        sorted([at, *breaks]),
        at,
        level,
        integer,
    )


def draw_moments(rng):
    mean, var = rng.uniform(-0.1, 0.1), rng.uniform(0.9, 1.1)
    return [("mean", lambda x: x, "=", mean), ("var", lambda x: (x - mean) ** 2, "=", var)]


def generate_bounded(rng):
    return build_problem("[-5, 5]", (-5, 5), draw_moments(rng), 0.0, rng.uniform(0.72, 0.78))


def generate_unbounded(rng):
    return build_problem(
        "(-inf, inf)", (-math.inf, math.inf), draw_moments(rng), 0.0, rng.uniform(0.72, 0.78)
    )


def generate_integer(rng):
    rows = [("mean", lambda x: x, "=", rng.uniform(18, 22))]
    return build_problem("0..inf", (0, math.inf), rows, 30.0, rng.uniform(0.8, 0.85), integer=True)


def generate_moments(rng):
    x, weights = np.polynomial.legendre.leggauss(60)
    x, weights = np.concatenate([x / 2 - 0.5, x / 2 + 0.5]), np.tile(weights, 2)
    p = weights * np.exp(np.polynomial.chebyshev.chebval(x, rng.uniform(-0.5, 0.5, 13)))
    p /= p.sum()
    rows = [(f"E[x^{k}]", lambda x, k=k: x**k, "=", p @ x**k) for k in range(1, 13)]
    return build_problem("[-1, 1]", (-1, 1), rows, 0.0, p[x < 0].sum())


def generate_many_beliefs(rng, count=200):
    thresholds = np.linspace(0, 1, count + 2)[1:-1].tolist()
    levels, middle = np.cumsum(rng.dirichlet(np.full(count + 1, 5.0))), count // 2
    rows = [
        (f"P(x <= {c!r})", lambda x, c=c: 1.0 * (x <= c), "=", p)
        for c, p in zip(thresholds, levels, strict=False)
    ]
    del rows[middle]
    return build_problem("[0, 1]", (0, 1), rows, thresholds[middle], levels[middle], thresholds)


def generate_inequalities(rng):
    rows = [
        ("mean", lambda x: x, "<=", rng.uniform(3.1, 3.4)),
        ("P(1.5 < x < 4.5)", lambda x: 1.0 * ((x > 1.5) & (x < 4.5)), ">=", rng.uniform(0.6, 0.7)),
        ("P(x < 1)", lambda x: 1.0 * (x < 1), "<=", 0.05),
        ("P(x > 8)", lambda x: 1.0 * (x > 8), "<=", 0.2),
    ]
    return build_problem("[0, 10]", (0, 10), rows, 6.0, rng.uniform(0.9, 0.93), [1, 1.5, 4.5, 8])


def generate_conflict(rng):
    rows = [("mean", lambda x: x, "=", rng.uniform(0.9, 1.1))]
    return build_problem("[0, 100]", (0, 100), rows, 10.0, rng.uniform(0.7, 0.8))


def run_maxent(problem):
    return ps.maxent(*problem.beliefs, support=problem.support).cdf(problem.at)


def find_allowed_upper(problem):
    try:
        run_maxent(problem)
    except ps.InfeasibleError as error:
        return error.allowed.upper


def run_textbook(problem):
    solution = solve_textbook(
        problem.functions, problem.lower, problem.upper, problem.ends, problem.breaks, problem.integer
    )
    return solution.cdf(problem.at)


def run_cvxpy(problem):
    import cvxpy

    low, high = (end if math.isfinite(end) else math.copysign(8, end) for end in problem.ends)
    x = (
        np.arange(GRID_SIZE)
        if problem.integer
        else low + (high - low) * (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
    )
    matrix, p = np.array([function(x) for function in problem.functions]), cvxpy.Variable(GRID_SIZE)
    lower, upper = np.array(problem.lower), np.array(problem.upper)
    equal, most, least = lower == upper, np.isinf(lower), np.isinf(upper)
    constraints = [cvxpy.sum(p) == 1, matrix[equal] @ p == lower[equal]]
    if not equal.all():
        constraints += [matrix[most] @ p <= upper[most], matrix[least] @ p >= lower[least]]
    cvxpy.Problem(cvxpy.Maximize(cvxpy.sum(cvxpy.entr(p))), constraints).solve("CLARABEL")
    return math.nan if p.value is None else p.value[x <= problem.at].sum()


def compute_cdf_error(problem, cdf):
    return abs(cdf - problem.level)


SCRIPT = """
import sys
from benchmarks.textbook import solve_textbook
mean, var, above = map(float, sys.argv[1:])
functions = [lambda x: x, lambda x: (x - mean) ** 2, lambda x: 1.0 * (x > 0)]
print(solve_textbook(functions, [mean, var, above], [mean, var, above], (-5, 5), [0]).cdf(0))
"""


def cases():
    for name, generate, targets in [
        ("mean, variance and a probability on [-5, 5]", generate_bounded, (10, 50)),
        ("the same on the whole line", generate_unbounded, (10, 50)),
        ("a mean and a probability on 0..inf", generate_integer, (None, 2)),
        ("inequalities", generate_inequalities, (10, 2)),
        ("12 moments", generate_moments, (None, 2)),
        ("200 beliefs", generate_many_beliefs, (None, 2)),
    ]:
        peers = [Peer("CVXPY, 2,000 points", run_cvxpy, targets[1], compute_cdf_error)]
        # The textbook solver takes a minute on 12 moments, and longer on 200 beliefs.
        if generate not in (generate_moments, generate_many_beliefs):
            peers.insert(0, Peer("L-BFGS-B on the dual", run_textbook, targets[0], compute_cdf_error))
        yield Case(f"maxent: {name}", generate, run_maxent, compute_cdf_error, peers, tolerance=1e-9)
    yield Case(
        "maxent: 500 beliefs",
        lambda rng: (generate_many_beliefs(rng, 500), generate_many_beliefs(rng, 50)),
        lambda problems: run_maxent(problems[0]),
        lambda problems, cdf: compute_cdf_error(problems[0], cdf),
        [Peer("priorsmith, 50 beliefs", lambda problems: run_maxent(problems[1]), 1 / 20)],
        tolerance=1e-9,
        rounds=7,
    )
    yield Case(
        "maxent: a conflict, with the range that would work",
        generate_conflict,
        find_allowed_upper,
        lambda problem, most: abs(most - problem.lower[0] / 10),
        [Peer("CVXPY (says only infeasible)", run_cvxpy)],
    )
    yield Case(
        "`priorsmith maxent`, whole process",
        generate_bounded,
        lambda problem: json.loads(
            run_command("maxent", *problem.beliefs, "--support", problem.support, "--json")
        ),
        lambda problem, out: abs(out["report"]["beliefs"][2]["achieved"] - problem.lower[2]),
        [Peer("a script with L-BFGS-B", lambda problem: run_python("-c", SCRIPT, *map(str, problem.lower)))],
    )


def tables():
    from benchmarks.accuracy_maxent import build_tables

    yield from ("", *build_tables()[0])

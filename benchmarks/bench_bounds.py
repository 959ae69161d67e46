"""Both bounds of a statistic, beside `linprog` on a grid, with closed forms as the reference."""

import numpy as np

import priorsmith as ps
from benchmarks.harness import Case, Peer

BUDGET_SECONDS = 0.05
GRID = np.linspace(-20, 20, 2000)


def solve_on_grid(objective, features, totals):
    from scipy.optimize import linprog

    rows = [np.ones_like(GRID), *features]
    return [sign * linprog(sign * objective, A_eq=rows, b_eq=[1, *totals]).fun for sign in (1.0, -1.0)]


def solve_unimodal_on_grid(k):
    return solve_on_grid(np.maximum(1 - k / np.abs(GRID), 0), [GRID**2 / 3], [1])


def solve_quantiles_on_grid(k):
    return solve_on_grid(GRID, [cut >= GRID for cut in (-2 * k, -k, 0, k, 2 * k)], [0.1, 0.3, 0.5, 0.7, 0.9])


def build_case(name, compute, compute_expected, solve_peer=None):
    def compute_error(k, ends):
        return np.abs(np.subtract(ends, compute_expected(k))).max()

    return Case(
        f"bounds of {name}",
        make=lambda rng: rng.uniform(2, 4),
        ours=compute,
        error=lambda k, bounds: compute_error(k, [bounds.lower, bounds.upper]),
        peers=[Peer("`linprog` on 2,000 points", solve_peer, error=compute_error)] if solve_peer else [],
        tolerance=1e-7,
        budget=BUDGET_SECONDS,
    )


def cases():
    moments = ("mean = 0", "sd = 1")
    yield build_case(
        "a tail probability from a mean and an sd",
        lambda k: ps.compute_bounds(f"P(x > {k})", *moments),
        lambda k: [0, 1 / (1 + k * k)],
        lambda k: solve_on_grid(k < GRID, [GRID, GRID**2], [0, 1]),
    )
    yield build_case(
        "an expected excess from a mean and an sd",
        lambda k: ps.compute_bounds(f"E[max(x - {k}, 0)]", *moments),
        lambda k: [0, (np.hypot(1, k) - k) / 2],
        lambda k: solve_on_grid(np.maximum(GRID - k, 0), [GRID, GRID**2], [0, 1]),
    )
    yield build_case(
        "a tail probability from a mode and a moment",
        lambda k: ps.compute_bounds(f"P(abs(x) > {k})", "mode = 0", "E[x^2] = 1"),
        lambda k: [0, 4 / (9 * k * k)],
        solve_unimodal_on_grid,
    )
    yield build_case(
        "the mean from five quantiles",
        lambda k: ps.compute_bounds(
            "mean", [f"P{10 + 20 * index} = {(index - 2) * k}" for index in range(5)], support="[-20, 20]"
        ),
        lambda k: [-2 - 0.2 * k, 2 + 0.2 * k],
        solve_quantiles_on_grid,
    )
    yield build_case(
        "a quantile from a mean and an sd",
        lambda k: ps.compute_bounds(f"quantile({k * k / (1 + k * k)})", *moments),
        lambda k: [-1 / k, k],
    )

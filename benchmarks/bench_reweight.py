"""`solve` and `reweight` beside the entropy-pooling package and L-BFGS-B on the log-sum-exp dual.

Run as a script, it prints how time and memory grow from a million rows to ten million.
"""

import json
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import priorsmith as ps
from benchmarks.harness import Case, Peer, run_command, run_python

MILLION = 1_000_000


def build_moment_generator(size, columns=10, *, returns=False):
    """Return a generator of the moments of correlated columns: mixed units, or yearly returns.

    Returns lie near zero and share one scale, which suits the peer's first-order search far better.
    """

    def generate(rng):
        sd = rng.uniform(0.05, 0.25, columns) if returns else np.geomspace(1, 10, columns)
        level = 0.05 if returns else 5.0
        x = level + sd[:, None] * np.sqrt(0.5) * (rng.normal(size=size) + rng.normal(size=(columns, size)))
        mean = level + sd * rng.uniform(-0.1, 0.1, columns)
        b = np.concatenate([mean, mean**2 + (sd * rng.uniform(0.9, 1.1, columns)) ** 2])
        return np.vstack([x, x**2]), b, b

    return generate


def build_normal_generator(rows, size, shift=0.1):
    def generate(rng):
        b = rng.normal(0, shift, rows)
        return rng.normal(size=(rows, size)), b, b

    return generate


def generate_inequalities(rng):
    A, b, _ = build_normal_generator(20, MILLION)(rng)
    return A, b, np.full(20, np.inf)


def generate_sorted_rows(rng):
    A, b, _ = build_normal_generator(20, MILLION)(rng)
    A[0].sort()
    return A, b, b


def generate_rare_events(rng):
    """Return two events of about thirty rows in a million, raised to 1% and to 0.1%."""
    A, b, _ = build_normal_generator(20, MILLION)(rng)
    A[:2], b[:2] = A[2:4] > 4, (0.01, 0.001)
    return A, b, b


def run_solve(problem):
    A, lower, upper = problem
    return ps.solve(A, lower=lower, upper=upper).weights


def compute_residual(problem, weights):
    A, lower, upper = problem
    means = A @ weights
    return max(np.max(lower - means), np.max(means - upper), abs(weights.sum() - 1))


def build_pooling_arguments(problem):
    A, lower, upper = problem
    ones, prior = np.ones((1, A.shape[1])), np.full((A.shape[1], 1), 1 / A.shape[1])
    if np.isinf(upper).all():
        return prior, ones, np.ones((1, 1)), -A, -lower[:, None]
    return prior, np.vstack([ones, A]), np.append(1, lower)[:, None]


def build_pooling_peer(target=None):
    def run(arguments):
        from entropy_pooling import ep

        return ep(*arguments)[:, 0]

    return Peer("entropy-pooling", run, target, compute_residual, build_pooling_arguments)


def build_lbfgs_peer(target=None):
    def run(problem):
        from scipy.optimize import minimize

        A, b, upper = problem
        weights = np.empty(A.shape[1])

        def evaluate_dual(multipliers):
            exponent = -multipliers @ A
            maximum = exponent.max()
            total = np.exp(exponent - maximum, out=weights).sum()
            return maximum + np.log(total) + multipliers @ b, b - A @ weights / total

        signs = [(None, 0 if np.isinf(bound) else None) for bound in upper]
        options = {"gtol": 1e-10, "ftol": 1e-15}
        minimize(evaluate_dual, np.zeros(len(b)), jac=True, method="L-BFGS-B", bounds=signs, options=options)
        return weights / weights.sum()

    return Peer("L-BFGS-B on the dual", run, target, compute_residual)


def format_beliefs(b):
    """Return the means and sds that are equivalent to the first and second moments."""
    mean, square = np.split(b, 2)
    sds = np.sqrt(square - mean**2)
    return [f"mean(c{i}) = {value}" for i, value in enumerate(mean)] + [
        f"sd(c{i}) = {value}" for i, value in enumerate(sds)
    ]


def compute_belief_residual(problem, weights):
    """Return the residual in the means and sds, which are what the beliefs state."""
    A, b, _ = problem
    (mean, square), (expected, expected_square) = np.split(A @ weights, 2), np.split(b, 2)
    return np.abs([mean - expected, np.sqrt(square - mean**2) - np.sqrt(expected_square - expected**2)]).max()


def run_reweight(problem):
    A, b, _ = problem
    return ps.reweight({f"c{i}": row for i, row in enumerate(A[: len(A) // 2])}, format_beliefs(b)).weights


PANDAS_SCRIPT = """
import json, sys
import numpy as np, pandas as pd
from entropy_pooling import ep
table, b = pd.read_csv(sys.argv[1]), json.loads(sys.argv[3])
x = table.to_numpy().T
A = np.vstack([np.ones(len(table)), x, x**2])
table["weight"] = ep(np.full((len(table), 1), 1 / len(table)), A, np.append(1, b)[:, None])
table.to_csv(sys.argv[2], index=False)
"""


def build_file_case(directory, size):
    import polars as pl

    source, out = str(directory / "in.csv"), str(directory / "out.csv")

    def generate(rng):
        problem = build_moment_generator(size)(rng)
        pl.DataFrame({f"c{i}": row for i, row in enumerate(problem[0][:10])}).write_csv(source)
        return problem

    def error(problem, _):
        return compute_belief_residual(problem, pl.read_csv(out)["weight"].to_numpy())

    def run_script(problem):
        return run_python("-c", PANDAS_SCRIPT, source, out, json.dumps(problem[1].tolist()))

    return Case(
        f"`priorsmith reweight`, CSV to CSV, 20 beliefs on {size:,} rows",
        generate,
        lambda problem: run_command("reweight", source, *format_beliefs(problem[1]), "--out", out),
        error,
        [Peer("pandas and entropy-pooling", run_script, None, error)],
        tolerance=1e-10,
        rounds=1 if size >= MILLION else 3,
        warm_up=False,
    )


def iter_relative_cases():
    """Yield free moments and bounded weights, which may cost 4 times the plain solve of the same columns."""

    def generate(rng):
        x = np.sqrt(0.5) * (rng.normal(size=MILLION) + rng.normal(size=(10, MILLION)))
        return {f"c{i}": row for i, row in enumerate(x)}

    def build_case(name, beliefs, held=(), **bounds):
        def compute_error(table, result):
            excess = result.weights.max() * MILLION - bounds.get("max_weight_ratio", np.inf)
            return max(excess, *(abs(row.miss) for row in result.report.rows))

        plain = Peer("the plain solve", lambda table: ps.reweight(table, beliefs, held), 1 / 4)
        return Case(
            f"`reweight`, {name}, 1,000,000 rows",
            generate,
            lambda table: ps.reweight(table, beliefs, **bounds),
            compute_error,
            [plain],
            tolerance=1e-9,
        )

    means = [f"mean(c{i}) = {0.02 * i - 0.1:.2f}" for i in range(10)]
    sds = [f"sd(c{i}) = {0.9 + 0.02 * i:.2f}" for i in range(10)]
    yield build_case("free moments: 10 sds", sds, means)
    yield build_case("free moments: one correlation", ["corr(c0, c1) = 0"], means[:2] + sds[:2])
    yield build_case("weight bounds: 20 beliefs", means + sds, min_weight_ratio=0.5, max_weight_ratio=2)
    yield build_case("weight bounds: one mean", ["mean(c0) = 0.3"], max_weight_ratio=1.6)


def build_label_case(label_count, size, budget):
    def generate(rng):
        return [{"g": rng.integers(label_count, size=size).astype(str)} for _ in range(2)]

    def compute_error(tables, weights):
        sample, target = (table["g"].astype(int) for table in tables)
        return np.abs(np.bincount(sample, weights) - np.bincount(target) / size).max()

    name = f"`balance`, {label_count:,} labels on {size:,} rows"
    return Case(
        name,
        generate,
        lambda tables: ps.balance(*tables).weights,
        compute_error,
        tolerance=1e-12,
        budget=budget,
    )


def build_refusal_case():
    def generate(rng):
        A, b, _ = build_normal_generator(200, 5000, 0.03)(rng)
        b[57] = 10
        return A, b

    def refuse(problem):
        try:
            ps.solve(*problem)
        except ps.InfeasibleError as error:
            return error.allowed

    def compute_error(problem, allowed):
        A, b = problem
        b = np.where(np.arange(200) == 57, 0.99 * allowed.upper, b)
        return compute_residual((A, b, b), ps.solve(A, b).weights)

    return Case(
        "`solve`, refusal of 200 constraints on 5,000 rows", generate, refuse, compute_error, budget=0.5
    )


def cases():
    def build_case(name, generate, *peers, ours=run_solve, is_slow=False):
        error = compute_residual if ours is run_solve else compute_belief_residual
        return Case(
            name,
            generate,
            ours,
            error,
            peers,
            tolerance=1e-10,
            rounds=2 if is_slow else 3,
            warm_up=not is_slow,
        )

    for size, target in ((1000, None), (10_000, 4)):
        yield build_case(
            f"`solve`, 10 moments of {size:,} correlated rows",
            build_moment_generator(size, 5),
            build_pooling_peer(target),
        )
        yield build_case(
            f"`solve`, 10 moments of {size:,} returns",
            build_moment_generator(size, 5, returns=True),
            build_pooling_peer(target),
        )
        yield build_case(
            f"`solve`, 10 independent means of {size:,} rows",
            build_normal_generator(10, size),
            build_pooling_peer(target),
        )
    yield build_case(
        "`reweight`, 20 means and sds of 10,000 rows",
        build_moment_generator(10_000),
        build_pooling_peer(),
        ours=run_reweight,
    )
    yield build_case(
        "`solve`, 20 independent means of 1,000,000 rows",
        build_normal_generator(20, MILLION),
        build_lbfgs_peer(1),
    )
    yield build_case(
        "`solve`, 20 moments of 1,000,000 correlated rows",
        build_moment_generator(MILLION),
        build_pooling_peer(50),
        is_slow=True,
    )
    yield build_case(
        "`reweight`, the same as 20 beliefs",
        build_moment_generator(MILLION),
        build_pooling_peer(50),
        ours=run_reweight,
        is_slow=True,
    )
    returns = build_moment_generator(MILLION, returns=True)
    yield build_case(
        "`solve`, 20 moments of 1,000,000 correlated returns", returns, build_pooling_peer(), is_slow=True
    )
    yield build_case("`solve`, 20 inequalities on 1,000,000 rows", generate_inequalities, build_lbfgs_peer())
    yield build_case("`solve`, 1,000,000 sorted rows", generate_sorted_rows, build_lbfgs_peer())
    yield build_case("`solve`, rare events in 1,000,000 rows", generate_rare_events, build_lbfgs_peer())
    yield build_case(
        "`solve`, 500 constraints on 100,000 rows",
        build_normal_generator(500, 100_000, 0.03),
        build_lbfgs_peer(),
    )
    yield from iter_relative_cases()
    for label_count, factor in ((1000, 1), (2000, 2), (1000, 10)):
        yield build_label_case(label_count, 100_000 * factor, 0.5 * factor)
    yield build_refusal_case()
    with tempfile.TemporaryDirectory() as directory:
        yield from (build_file_case(Path(directory), size) for size in (10_000, MILLION))


def tables():
    """Yield the time at ten million rows over time at one million, and the memory beyond the matrix."""
    from scipy import sparse

    rng = np.random.default_rng()

    def iter_layouts(size, directory):
        A = rng.normal(size=(20, size))
        yield "C order", A
        yield "Fortran order", A.reshape(size, 20).T
        np.save(directory / "A.npy", A)
        yield "memory map", np.load(directory / "A.npy", mmap_mode="r")
        A = sparse.random_array((20, size), density=0.1, rng=rng, data_sampler=rng.normal)
        yield from (("sparse CSR", A.tocsr()), ("sparse CSC", A.tocsc()))

    def time_solve(A):
        b, start = rng.normal(0, 0.05, 20), time.perf_counter()
        ps.solve(A, b)
        return time.perf_counter() - start

    yield "\n| Matrix | 1,000,000 rows | 10,000,000 rows | Ratio (target 12) | Extra vectors (target 5) |"
    yield "| --- | ---: | ---: | ---: | ---: |"
    with tempfile.TemporaryDirectory() as directory:
        small = {
            name: np.median([time_solve(A) for _ in range(7)])
            for name, A in iter_layouts(MILLION, Path(directory))
        }
        for name, A in iter_layouts(10 * MILLION, Path(directory)):
            large = np.median([time_solve(A) for _ in range(3)])
            tracemalloc.start()
            time_solve(A)
            vectors = tracemalloc.get_traced_memory()[1] / (8 * A.shape[1])
            tracemalloc.stop()
            yield (
                f"| {name} | {small[name]:.3f} s | {large:.2f} s "
                f"| {large / small[name]:.1f} | {vectors:.1f} |"
            )

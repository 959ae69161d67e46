"""`solve` against closed forms, CVXPY's primal, known multipliers and linear programs."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, linprog, milp
from scipy.special import rel_entr, softmax

import priorsmith as ps
from tests.cvxpy_oracle import import_cvxpy

INF = np.inf
FACES = np.arange(1.0, 7.0)


def build_tilted_problem(rng, rows, columns, strength=0.3):
    """Return a matrix, multipliers, and the weights that they give."""
    A, multipliers = rng.normal(size=(rows, columns)), rng.normal(0, strength, rows)
    return A, multipliers, softmax(-multipliers @ A)


def test_loaded_die():
    result = ps.solve([FACES], [4.5])
    assert result.weights == pytest.approx([0.05435, 0.07877, 0.11416, 0.16545, 0.23977, 0.34749], abs=1e-5)
    nu, entropy = result.report.figures["nu"], result.report.figures["entropy"]
    assert np.exp(-result.multipliers[0] * FACES - nu - 1) == pytest.approx(result.weights)
    assert entropy == pytest.approx(-result.weights @ np.log(result.weights))
    assert result.effective_size == pytest.approx(1 / np.sum(result.weights**2))
    assert (result.report.rows[0].before, result.report.rows[0].achieved) == pytest.approx((3.5, 4.5))
    assert repr(pickle.loads(pickle.dumps(ps.solve(FACES, 4.5)))) == repr(result)


@pytest.mark.parametrize("seed", range(6))
def test_agrees_with_the_primal(seed):
    rng = np.random.default_rng(seed)
    A, _, weights = build_tilted_problem(rng, 7, 60)
    base, b = rng.dirichlet(np.full(60, 3)), A @ weights
    lower, upper = b - [0, 0, INF, 0, 0.05, 0.05, 2], b + np.array([0, 0, 0, INF, 0.05, 0.05, 2])
    cp = import_cvxpy()
    p = cp.Variable(60)
    low, high = np.isfinite(lower), np.isfinite(upper)
    bounds = [cp.sum(p) == 1, A[low] @ p >= lower[low], A[high] @ p <= upper[high]]
    kl = cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(p, base))), bounds).solve(cp.CLARABEL)
    result = ps.solve(A, lower=lower, upper=upper, base=7 * base)
    assert result.kl == pytest.approx(kl, abs=1e-7)
    assert result.weights == pytest.approx(p.value, abs=2e-5)
    active_bounds = np.where(result.multipliers > 0, upper, lower)[result.multipliers != 0]
    assert (A @ result.weights)[result.multipliers != 0] == pytest.approx(active_bounds, abs=1e-10)
    assert not result.report.rows[-1].binds


@pytest.mark.parametrize("columns", [50, 60_000])
@pytest.mark.parametrize("power", [-200, -12, 0, 12, 200])
def test_multipliers_are_scale_equivariant(columns, power):
    A, multipliers, weights = build_tilted_problem(np.random.default_rng(1), 4, columns)
    units = 10.0 ** (power * np.array([1, -1, 0, 1]))
    result = ps.solve(A * units[:, None], A @ weights * units)
    assert result.multipliers * units == pytest.approx(multipliers, rel=1e-8)
    assert np.abs(result.weights / weights - 1).max() < 1e-8


@pytest.mark.parametrize("columns", [50, 300_000])
def test_row_with_large_offset(columns):
    x = np.random.default_rng(2).integers(-8, 9, columns) / 1024
    assert np.allclose(ps.solve([1e9 + x], [1e9 + 2**-9]).weights, ps.solve([x], [2**-9]).weights, 1e-8, 0)


def test_nearly_collinear_rows():
    x = np.arange(1e5 - 300, 1e5 + 301)
    weights = ps.solve([x, x**2], [1e5, 1e10 + 4]).weights
    assert weights == pytest.approx(softmax(-((x - 1e5) ** 2) / 8), abs=1e-6)


@pytest.mark.parametrize("columns", [40, 100_000])
def test_redundant_rows(columns):
    A, _, weights = build_tilted_problem(np.random.default_rng(3), 3, columns)
    more = np.vstack([A, np.ones(columns), A[0], A[1] - 3 * A[2], np.zeros(columns), np.full(columns, 0.1)])
    assert np.abs(ps.solve(more, more @ weights).weights / weights - 1).max() < 1e-8


@pytest.mark.parametrize("columns", [100, 100_000])
@pytest.mark.parametrize("small", [1e-5, 1e-10, 1e-20])
def test_small_probabilities_have_relative_accuracy(columns, small):
    x = np.linspace(-1, 1, columns)
    weights = ps.solve([x, x > 0.5], [-0.3, small]).weights
    assert weights[x > 0.5].sum() == pytest.approx(small, rel=1e-8, abs=0)
    if (complement := 1 - (1 - small)) > 0:
        weights = ps.solve([x, x <= 0.5], [-0.3, 1 - small]).weights
        assert weights[x > 0.5].sum() == pytest.approx(complement, rel=1e-7, abs=0)


@pytest.mark.parametrize("repeats", [1, 20_000])
@pytest.mark.parametrize(
    ("rows", "bounds", "expected"),
    [
        ([FACES], {"b": [6]}, [0, 0, 0, 0, 0, 1]),
        ([FACES > 2], {"upper": [0]}, [0.5, 0.5, 0, 0, 0, 0]),
        ([FACES > 4, FACES], {"b": [0, 4]}, [0, 0, 0, 1, 0, 0]),
        ([FACES, FACES**2], {"b": [2.5, 6.5]}, [0, 0.5, 0.5, 0, 0, 0]),
        ([FACES > 4, FACES > 2], {"lower": [0.2, -INF], "upper": [INF, 0.2]}, [0.4, 0.4, 0, 0, 0.1, 0.1]),
        ([FACES], {"b": [3], "base": [0, 1, 0, 1, 0, 0]}, [0, 0.5, 0, 0.5, 0, 0]),
    ],
)
def test_forced_zeros_are_exact(rows, bounds, expected, repeats):
    bounds = bounds | ({"base": np.tile(bounds["base"], repeats)} if "base" in bounds else {})
    shares = ps.solve(np.tile(rows, repeats), **bounds).weights.reshape(-1, 6).sum(axis=0)
    assert shares == pytest.approx(expected, rel=1e-9, abs=0)


def test_small_difference_is_not_forced_to_zero():
    weights = ps.solve([FACES > 4, FACES > 2], [0.2, 0.2 + 1e-9]).weights
    assert weights[2:4].sum() == pytest.approx(1e-9, rel=0.02)


@pytest.mark.parametrize("excess_probability", [0.1, 1e-6])
@pytest.mark.parametrize("columns", [101, 100_001])
def test_conflict_is_minimal_and_gives_the_range(excess_probability, columns):
    x = np.linspace(0, 100, columns)
    with pytest.raises(
        ps.InfeasibleError, match=r"mean\(row_1\) = 1.*, mean\(row_3\) must lie between 0 and 0\.1;"
    ) as caught:
        ps.solve(
            [np.cos(x), x, np.sin(x), x >= 10],
            lower=[-1, 1, -0.9, 0.1 + excess_probability],
            upper=[1, 1, 0.9, INF],
        )
    assert caught.value.conflict == [1, 3]
    assert (caught.value.allowed.lower, caught.value.allowed.upper) == pytest.approx((0, 0.1), abs=1e-9)


def test_conflict_excludes_bound_near_zero():
    rows = [FACES > 2, FACES > 1, FACES, FACES > 5]
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.solve(rows, lower=[1e-25, 1e-25, 2, 0.3], upper=[0.9, INF, 2, INF])
    assert caught.value.conflict == [2, 3]


def test_conflict_between_tiny_probabilities():
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.solve([FACES, FACES > 4, FACES > 5], [2, 1e-10, 2e-10])
    assert caught.value.conflict == [1, 2]


@pytest.mark.parametrize("seed", range(12))
def test_conflicts_agree_with_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(8, 30)), rng.choice([-1, 1], 8) * (1.2 if seed < 6 else 0.6)
    b[0] *= 1 if seed < 6 else 2.5

    def run_linprog(rows, objective):
        return linprog(objective, A_eq=np.vstack([A[rows], np.ones(30)]), b_eq=[*b[rows], 1])

    with pytest.raises(ps.InfeasibleError) as caught:
        ps.solve(sparse.csr_array(A) if seed % 2 else A, b)
    conflict, allowed = caught.value.conflict, caught.value.allowed
    assert not run_linprog(conflict, A[0]).success
    assert all(run_linprog([row for row in conflict if row != out], A[0]).success for out in conflict)
    others = {index: [row for row in range(8) if row != index] for index in conflict}
    if allowed is None:
        assert "second conflict" in str(caught.value)
        assert not any(run_linprog(rows, A[0]).success for rows in others.values())
    else:
        ends = [
            sign * run_linprog(others[allowed.position], sign * A[allowed.position]).fun for sign in (1, -1)
        ]
        assert [allowed.lower, allowed.upper] == pytest.approx(ends, abs=1e-6)


def test_outliers_outside_pilot_sample():
    rng = np.random.default_rng(4)
    A = rng.normal(size=(4, 200_000))
    A[0].sort()
    A[1] = 0.0
    A[1, [17, 150_001]] = 1.0
    A[2, 77] = -3000.0
    A[3] = np.arange(200_000) % 200 < 8
    multipliers = np.array([0.5, -8.0, 0.002, -1.0])
    weights = softmax(-multipliers @ A)
    result = ps.solve(A, A @ weights)
    assert result.multipliers == pytest.approx(multipliers, rel=1e-7)
    assert result.kl == pytest.approx(rel_entr(weights, 1 / 200_000).sum())


def test_hundreds_of_inequalities():
    A, _, weights = build_tilted_problem(np.random.default_rng(5), 200, 3000, 0.05)
    result = ps.solve(A, lower=A @ weights)
    excess = A @ result.weights - A @ weights
    assert excess.min() > -1e-10 and result.multipliers.max() <= 0
    assert np.abs(excess * result.multipliers).max() < 1e-10


@pytest.mark.parametrize("layout", ["C", "F", "float32", "memmap", "csr", "csc", "coo"])
def test_large_matrix_is_not_copied(layout, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    rng, size = np.random.default_rng(6), 400_000
    A = (rng.random((16, size), dtype="float32") - 0.4).clip(0).astype(float)
    weights = softmax(rng.normal(size=16) @ A)
    b = A @ weights
    if layout == "memmap":
        np.save(tmp_path / "A.npy", A)
        A = np.load(tmp_path / "A.npy", mmap_mode="r")
    elif layout == "float32":
        A = A.astype(layout)
    else:
        A = np.asarray(A, order=layout) if layout in "CF" else sparse.csr_matrix(A).asformat(layout)
    ps.solve([FACES], [4])
    tracemalloc.start()
    result = ps.solve(A, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs(result.weights / weights - 1).max() < 1e-8
    assert peak < 8 * 8 * size  # the matrix is 16 vectors or more, and at this size the blocks still count


def test_arguments_are_not_mutated_and_none_is_unbounded():
    A, base = np.array([FACES]), np.ones(6)
    result = ps.solve(A, lower=[None], upper=[[3.0]], base=base)
    assert result.weights @ FACES == pytest.approx(3)
    assert (A == FACES).all() and (base == 1).all()
    assert ps.solve(np.empty((0, 2)), [], base=[1, 3]).weights == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    ("A", "arguments", "cause"),
    [
        ([FACES], {}, "either b"),
        ([FACES], {"b": [3], "lower": [2]}, "either b"),
        (FACES[:, None], {"b": [3]}, "transposed"),
        ([FACES], {"b": [np.nan]}, r"b\[0\] is nan"),
        ([FACES], {"lower": [INF]}, r"lower\[0\] is inf"),
        ([FACES], {"lower": [4], "upper": [3]}, "swapped"),
        ([[1, 2], [3, np.nan]], {"b": [1.5, 3]}, r"A\[1, 1\] is nan"),
        ([[1, INF]], {"b": [1], "base": [1, 0]}, r"A\[0, 1\] is inf"),
        (sparse.coo_array([[0, INF]]), {"b": [1]}, r"A\[0, 1\] is inf"),
        ([[1, 2], [3]], {"b": [1, 2]}, "equal length"),
        ([["a", "b"]], {"b": [1]}, "real numbers"),
        ([[1j, 2]], {"b": [1]}, "real numbers"),
        (np.ma.masked_equal([[1, 2]], 2), {"b": [1]}, "masked"),
        ([[]], {"b": [1]}, "shape"),
        (np.ones((2, 2, 2)), {"b": [1, 1]}, "shape"),
        (np.ones((6000, 2)), {"b": 1}, "limit"),
        ([FACES], {"b": [3], "base": [1, 1]}, "6 numbers"),
        ([FACES], {"b": [3], "base": FACES - 2}, r"base\[0\] is -1"),
        ([FACES], {"b": [3], "base": 0 * FACES}, "zero everywhere"),
    ],
)
def test_invalid_input(A, arguments, cause):
    with pytest.raises(ps.InputError, match=cause):
        ps.solve(A, **arguments)


@pytest.mark.parametrize("seed", range(20))
def test_hull_vertex_gives_exact_zeros(seed):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(4, 60))
    corner = (rng.normal(size=4) @ A).argmax()
    assert np.flatnonzero(ps.solve(A, A[:, corner]).weights).tolist() == [corner]


def test_bound_snaps_to_row_extreme():
    assert ps.solve([[0, 1, 1]], [np.nextafter(1, 0)]).weights.tolist() == [0, 0.5, 0.5]


@pytest.mark.parametrize("seed", range(20))
def test_overdetermined_rows_with_rounding_error(seed):
    rng = np.random.default_rng(seed)
    A, p = rng.normal(size=(12, 3)) * 10.0 ** rng.integers(-6, 7, (12, 1)), np.array([1, 3e-9, 2e-10])
    assert ps.solve(A, A @ p / p.sum()).weights == pytest.approx(p / p.sum(), abs=1e-11)


def test_solve_imports_no_table_module():
    script = (
        "import sys, priorsmith; priorsmith.solve([1, 2], 1.5); print('priorsmith.tables' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_array])
def test_allowed_range_among_many_rows_agrees_with_linear_programming(layout):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(70, 400)) * (rng.random((70, 400)) < 0.5)
    A[1] = A[2] + A[3]
    means = A @ rng.dirichlet(np.ones(400))
    lower, upper = means - 0.01 * (np.arange(70) > 50), np.where(np.arange(70) > 60, np.inf, means)
    lower[5] = upper[5] = 0.9 * A[5].max()
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.solve(layout(A), lower=lower, upper=upper)
    lower[5], upper[5] = -np.inf, np.inf
    limits = LinearConstraint(np.vstack([A, np.ones(400)]), [*lower, 1], [*upper, 1])
    expected = [sign * milp(sign * A[5], constraints=limits).fun for sign in (1, -1)]
    allowed = caught.value.allowed
    assert (allowed.position, allowed.lower, allowed.upper) == pytest.approx([5, *expected], abs=1e-6)

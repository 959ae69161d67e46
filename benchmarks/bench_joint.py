"""Copulas and joint maximum entropy, beside SciPy by hand, probabilit and CVXPY."""

import numpy as np
from scipy import special, stats

import priorsmith as ps
from benchmarks.harness import Case, Peer

DRAW_COUNT, GAMMA_COUNT, CORRELATION = 200_000, 12, 0.6
MATRIX = np.full((GAMMA_COUNT, GAMMA_COUNT), CORRELATION) + (1 - CORRELATION) * np.eye(GAMMA_COUNT)
VARIABLE_COUNT, BANDWIDTH = 200, 3
MIDPOINTS = (np.arange(100) + 0.5) / 100


def build_gammas(shapes):
    return {f"v{index}": ps.Gamma(shape, rate=1) for index, shape in enumerate(shapes)}


def draw_copula(shapes):
    return list(ps.fit_copula(build_gammas(shapes), f"corr = {CORRELATION}").draw(DRAW_COUNT, rng=0).values())


def draw_by_hand(shapes):
    """The scores get the stated correlation, so the draws do not."""
    scores = np.linalg.cholesky(MATRIX) @ np.random.default_rng(0).standard_normal((GAMMA_COUNT, DRAW_COUNT))
    return [stats.gamma.ppf(special.ndtr(z), shape) for z, shape in zip(scores, shapes, strict=True)]


def draw_by_probabilit(shapes):
    """Iman and Conover's method is the faster of its correlators that keep the marginals."""
    from probabilit import Distribution
    from probabilit.modeling import NoOp

    nodes = [Distribution("gamma", a=shape) for shape in shapes]
    NoOp(*nodes).correlate(*nodes, corr_mat=MATRIX).sample(
        DRAW_COUNT, random_state=0, correlator="imanconover"
    )
    return [node.samples_ for node in nodes]


def compute_correlation_error(shapes, draws):
    return np.abs(np.corrcoef(draws) - MATRIX).max()


def build_completion_case(name, statistic, is_cyclic):
    pairs = [
        (row, (row + offset) % VARIABLE_COUNT, 0.9 * 0.6**offset)
        for offset in range(1, BANDWIDTH + 1)
        for row in range(VARIABLE_COUNT if is_cyclic else VARIABLE_COUNT - offset)
    ]
    beliefs = [f"{statistic}(v{row}, v{column}) = {value}" for row, column, value in pairs]

    def compute_error(shapes, copula):
        """At the largest determinant, the inverse is zero at every unstated pair."""
        inverse = np.triu(np.linalg.inv(copula.correlation), 1)
        for row, column, _ in pairs:
            inverse[row, column] = inverse[column, row] = 0
        return max(np.abs(inverse).max(), *(abs(row.miss) for row in copula.report.rows))

    return Case(
        name,
        make=lambda rng: rng.uniform(2, 9, VARIABLE_COUNT),
        ours=lambda shapes: ps.fit_copula(build_gammas(shapes), beliefs),
        error=compute_error,
        budget=1.0,
    )


def solve_square(product):
    return ps.maxent(
        "mean(a) = 0.3", "mean(b) = 0.6", f"E[a * b] = {product}", support={"a": "unit", "b": "unit"}
    )


def solve_square_on_grid(product):
    import cvxpy as cp

    a, b = (axis.ravel() for axis in np.meshgrid(MIDPOINTS, MIDPOINTS))
    masses = cp.Variable(len(a))
    constraints = [np.array([a**0, a, b, a * b]) @ masses == [1, 0.3, 0.6, product]]
    return cp.Problem(cp.Maximize(cp.sum(cp.entr(masses))), constraints).solve() - np.log(len(a))


def compute_entropy_error(product, entropy):
    """The reference is the dual on a product Gauss rule, by Newton's method."""
    nodes, weights = special.roots_sh_legendre(40)
    a, b = (axis.ravel() for axis in np.meshgrid(nodes, nodes))
    features, multipliers = np.array([a - 0.3, b - 0.6, a * b - product]), np.zeros(3)
    for _ in range(20):
        masses = np.outer(weights, weights).ravel() * np.exp(-multipliers @ features)
        multipliers += np.linalg.solve((features * masses) @ features.T, features @ masses)
    return abs(entropy - np.log(masses.sum()))


def cases():
    yield Case(
        "200,000 draws of 12 Gammas with correlations of 0.6, set-up included",
        make=lambda rng: rng.uniform(1, 9, GAMMA_COUNT),
        ours=draw_copula,
        error=compute_correlation_error,
        peers=[
            Peer("SciPy by hand", draw_by_hand, target=5, error=compute_correlation_error),
            Peer("probabilit", draw_by_probabilit, target=2, error=compute_correlation_error),
        ],
        tolerance=0.01,  # The sampling error of the worst of 66 correlations.
    )
    yield build_completion_case("a copula of 200 Gammas from a band of 594 correlations", "corr", False)
    yield build_completion_case("the same band closed into a ring, of rank correlations", "rank_corr", True)
    yield Case(
        "maxent on the unit square from two means and E[a * b]",
        make=lambda rng: rng.uniform(0.16, 0.21),
        ours=solve_square,
        error=lambda product, joint: compute_entropy_error(product, joint.entropy()),
        peers=[Peer("CVXPY on 100 × 100", solve_square_on_grid, target=20, error=compute_entropy_error)],
        tolerance=1e-8,
    )

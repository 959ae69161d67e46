"""`maxent` on problems that have a solution."""

import math
import pickle

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import priorsmith as ps
from tests import reference
from tests.cvxpy_oracle import import_cvxpy
from tests.problems import GENERATORS, classify_result, generate_problem

STEP = ("mean = 0", "var = 1", "P(x > 0) = 0.25")


@pytest.mark.parametrize("case", reference.cases("maxent") + reference.cases("maxent_edges"))
def test_reference_case(case):
    reference.assert_right(case)


@pytest.mark.parametrize(
    "seed",
    [*range(8 * len(GENERATORS)), 898, 1184, 1282, 659294108, 659295495, 659296040, 659297676, 918867309],
)
def test_random_problem(seed):
    assert classify_result(generate_problem(seed)) == "correct"


def compute_relative_error(a, b):
    return np.linalg.norm(a - b) / min(np.linalg.norm(a), np.linalg.norm(b))


def test_integer_mean_gives_geometric():
    k = np.arange(1, 9)
    errors = [
        compute_relative_error(ps.maxent("mean = 4/3", support=s).pmf(k), stats.geom.pmf(k, 0.75))
        for s in ("1..8", "1..inf")
    ]
    assert errors[0] == pytest.approx(9.36e-5, abs=5e-8)
    assert errors[1] < 1e-12


def test_two_moments_give_normal():
    x = np.linspace(-5, 5, 101)
    errors = [
        compute_relative_error(ps.maxent(*STEP[:2], support=s).pdf(x), stats.norm.pdf(x))
        for s in ("[-5, 5]", "real")
    ]
    assert errors[0] == pytest.approx(6.13e-6, abs=5e-9)
    assert errors[1] < 1e-10


def test_report_multipliers_and_figures():
    report = ps.maxent(*STEP, support="[-5, 5]").report
    assert report.multipliers == pytest.approx((-1.2354282, 0.4997647, 3.2069341), abs=1e-7)
    assert report.figures == pytest.approx(
        {"nu": -1.2526641, "entropy": 1.0488341, "duality gap": 0}, abs=1e-7
    )


def test_loaded_die_is_geometric():
    faces = np.arange(1, 7)
    ratio = optimize.brentq(lambda r: r**faces @ (faces - 4.5), 1, 2, xtol=1e-15)
    assert ps.maxent("mean = 4.5", support="1..6").pmf(faces) == pytest.approx(
        ratio**faces / sum(ratio**faces), rel=1e-12
    )


@pytest.mark.parametrize("seed", range(6))
def test_dual_matches_primal(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, 60))
    inner = rng.dirichlet(np.ones(60)) * np.exp(-x / 3)
    inner /= inner.sum()
    mean, tail, log, excess = (float(inner @ f) for f in (x, x > 6, np.log(x), np.maximum(x - 3, 0)))
    given = float(inner[x > 2] @ x[x > 2] / inner[x > 2].sum())
    prior = ps.maxent(
        f"mean = {mean}", f"P(x > 6) <= {tail}", f"E[log(x)] >= {log}",
        f"{0.97 * excess} <= E[max(x - 3, 0)] <= {1.03 * excess}", f"E[x | x > 2] = {given}", support=x,
    )  # fmt: skip
    cvxpy = import_cvxpy()
    p = cvxpy.Variable(60)
    constraints = [
        cvxpy.sum(p) == 1, x @ p == mean, (x > 6) @ p <= tail, np.log(x) @ p >= log,
        cvxpy.abs(np.maximum(x - 3, 0) @ p - excess) <= 0.03 * excess, ((x - given) * (x > 2)) @ p == 0,
    ]  # fmt: skip
    entropy = cvxpy.Problem(cvxpy.Maximize(cvxpy.sum(cvxpy.entr(p))), constraints).solve("CLARABEL")
    assert prior.pmf(x) == pytest.approx(p.value, abs=1e-5)
    assert prior.entropy() == pytest.approx(entropy, abs=1e-7)


@pytest.mark.parametrize("seed", range(0, 5 * len(GENERATORS), len(GENERATORS)))
def test_multipliers_round_trip(seed):
    problem = generate_problem(seed)
    beliefs = problem.beliefs[: len(problem.multipliers)]
    assert ps.maxent(*beliefs, **problem.options).report.multipliers == pytest.approx(
        problem.multipliers, abs=1e-6
    )


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-12), (0, 1e12), (1e6, 0.125), (-3e-7, 1e-9), (7, 3)])
def test_affine_equivariance(shift, scale):
    def build_prior(shift, scale):
        beliefs = f"mean = {shift + scale}", f"sd = {0.75 * scale}", f"quantile(0.9) = {shift + 2.25 * scale}"
        return ps.maxent(
            *beliefs, f"E[x | x < {shift + scale}] >= {shift + 0.625 * scale}", support=(shift, math.inf)
        )

    u = np.array([0.125, 0.75, 1.5, 3.0, 6.0])
    assert build_prior(shift, scale).logpdf(shift + scale * u) + math.log(scale) == pytest.approx(
        build_prior(0, 1).logpdf(u), abs=1e-7
    )


@pytest.mark.parametrize("seed", range(12))
def test_order_and_duplicate_invariance(seed):
    problem, rng = generate_problem(seed % 11), np.random.default_rng(seed)
    beliefs = rng.permutation([*problem.beliefs, *rng.choice(problem.beliefs, 2)]).tolist()
    assert ps.maxent(*beliefs, **problem.options).logpdf(problem.points) == pytest.approx(
        problem.logpdf, abs=1e-6
    )


@pytest.mark.parametrize("seed", [0, 1, 5, 6, 8, 9, 15, 16, 17])
def test_cdf_ppf_and_samples_agree(seed):
    problem = generate_problem(seed)
    prior = ps.maxent(*problem.beliefs, **problem.options)
    levels = np.array([1e-5, 0.01, 0.3, 0.5, 0.9, 0.999])
    points = prior.ppf(levels)
    achieved = prior.cdf(points)
    if prior.discrete:
        assert ((achieved >= levels) & (achieved - prior.pmf(points) < levels)).all()
    else:
        assert achieved == pytest.approx(levels, rel=1e-7)
    frequencies = (prior.rvs(20_000, rng=seed)[:, None] <= points).mean(axis=0)
    assert (np.abs(frequencies - achieved) < 4.5 * np.sqrt(achieved * (1 - achieved) / 20_000) + 1e-4).all()


@pytest.mark.parametrize(
    ("beliefs", "options", "expected"),
    [
        (["mean = 3", "sd = 2"], {}, ps.Normal(3, 2)),
        (["mean = 0", "sd = 1", "kurtosis = 3"], {}, ps.Normal(0, 1)),
        (["mean = 4", "sd = 4"], {"support": "positive"}, ps.Exponential(rate=0.25)),
        (["P(x > 3) = 0"], {"support": "positive"}, ps.Uniform(0, 3)),
        (["sd = 1", "E[2 * x + 1] = 5"], {}, ps.Normal(2, 1)),
        (["sd <= 15"], {"support": "[0, 10]"}, ps.Uniform(0, 10)),
        (["mean = 100"], {"base": "Normal(0, 1)"}, ps.Normal(100, 1)),
        (["mean = 8"], {"base": ps.Gamma(2, rate=1)}, ps.Gamma(2, rate=0.25)),
        (["mean <= 8"], {"base": ps.Weibull(2, 1)}, ps.Weibull(2, 1)),
    ],
)
def test_named_family_is_recognized(beliefs, options, expected):
    prior = ps.maxent(*beliefs, **options)
    assert prior == expected
    assert [row.belief.text for row in prior.report.rows] == beliefs


def test_probability_rescales_base():
    prior = ps.maxent("P(x > 50) = 0.5", base="Normal(0, 1)")
    assert prior.logpdf([0, 50.01]) == pytest.approx(
        stats.norm.logpdf([0, 50.01]) + math.log(0.5) - [0, stats.norm.logsf(50)]
    )
    assert prior.report.figures["relative entropy"] == pytest.approx(math.log(0.5) - stats.norm.logsf(50) / 2)


def test_mean_tilts_poisson_base():
    k = np.arange(5, 80)
    assert ps.maxent("mean = 30", base="Poisson(4)").logpmf(k) == pytest.approx(
        stats.poisson.logpmf(k, 30), abs=1e-9
    )


def test_base_with_singular_upper_end():
    prior = ps.maxent("mean = 0.9", base="Beta(0.1, 0.3)")
    (multiplier,) = prior.report.multipliers
    assert 0.25 * special.hyp1f1(1.1, 1.4, -multiplier) / special.hyp1f1(
        0.1, 0.4, -multiplier
    ) == pytest.approx(0.9, abs=1e-9)


def test_singularity_inside_power():
    shape = 0.2
    belief = f"E[log(1 - x^2)] = {special.digamma(shape) - special.digamma(shape + 0.5)}"
    x = np.array([-0.999999, 0.0, 0.7])
    assert ps.maxent(belief, support="[-1, 1]").logpdf(x) == pytest.approx(
        stats.beta.logpdf(x, shape, shape, -1, 2)
    )


def test_narrow_peak_on_large_integers():
    prior = ps.maxent("mean = 5e14", "sd = 3", support="0..10^15")
    assert prior.logpmf(5e14 + np.arange(-9, 10)) == pytest.approx(stats.norm.logpdf(np.arange(-9, 10), 0, 3))


@pytest.mark.parametrize("skewness", [0.002, 0.001])
def test_distant_second_mode(skewness):
    prior = ps.maxent("mean = 0", "sd = 1", f"skewness = {skewness}", "kurtosis = 3.5")
    grid = np.arange(50.0, 50_000.0)
    far = grid[prior.logpdf(grid).argmax()]
    fourth = sum(integrate.quad(lambda x: x**4 * prior.pdf(x), at - 12, at + 12)[0] for at in (0, far))
    assert fourth == pytest.approx(3.5, abs=1e-6)


def test_free_mean_is_global_optimum():
    x = np.array([0.0, 1, 2, 5, 8, 8.5, 9, 9.5])

    def compute_entropy(mean):
        try:
            return -ps.solve([x, (x - mean) ** 2], [mean, 0.6]).kl + math.log(len(x))
        except ps.InfeasibleError:
            return -math.inf

    means = np.linspace(0.2, 9.4, 93)
    entropies = [compute_entropy(mean) for mean in means]
    prior = ps.maxent("var = 0.6", support=x)
    assert prior.entropy() >= max(entropies)
    assert prior.mean() == pytest.approx(means[np.argmax(entropies)], abs=0.1)


@pytest.mark.parametrize("square", [49, 1e4, 1e6, 3e7, 93636423.3])
def test_implied_free_mean(square):
    prior = ps.maxent("sd = 1", f"E[x^2] = {square}", support="positive")
    assert prior.mean() == pytest.approx(math.sqrt(square - 1), abs=1e-7)


def test_tied_means_are_reported():
    prior = ps.maxent("var = 0.5", support="{0, 1, 2, 100, 101, 102}")
    assert prior.mean() < 3
    assert len(prior.report.notes) == 1
    assert f"mean = {102 - prior.mean():.6g}" in prior.report.notes[0]


def test_narrow_spread_is_centered():
    assert ps.maxent("sd = 0.01", support="[0, 1]").cdf([0.5, 0.51]) == pytest.approx(stats.norm.cdf([0, 1]))


def test_many_quantiles_give_histogram():
    edges = np.concatenate([[0], np.sort(np.random.default_rng(0).uniform(size=200)), [1]])
    prior = ps.maxent(*(f"quantile({i}/201) = {edges[i]}" for i in range(1, 201)), support="unit")
    assert prior.pdf((edges[1:] + edges[:-1]) / 2) == pytest.approx(1 / 201 / np.diff(edges), rel=1e-9)


def test_discrete_quantiles_round_trip():
    prior = ps.maxent("quantile(0.25) = 3", "median = 3", "quantile(0.9) = 10", "mean = 5", support="counts")
    assert prior.ppf([0.25, 0.5, 0.9]).tolist() == [3, 3, 10]


@pytest.mark.parametrize("tail", [1e-10, 1e-50])
def test_tiny_probability_relative_accuracy(tail):
    assert ps.maxent("mean = 0", "sd = 1", f"P(x > 3) = {tail}").sf(3) == pytest.approx(tail, rel=1e-8, abs=0)


def test_noninvertible_event():
    roots = np.sort(np.roots([1, -1, -1]))
    prior = ps.maxent("P(x^2 - x > 1) = 0.3", support="[-3, 3]")
    assert prior.pdf([0, 2]) == pytest.approx([0.7 / np.ptp(roots), 0.3 / (6 - np.ptp(roots))])


def test_python_function_matches_formula_and_pickles():
    by_function = ps.maxent(ps.expectation(lambda x: np.log(x), equals=0), "mean = 1.5", support="positive")
    x = np.array([1e-30, 0.01, 1, 30, 500])
    restored = pickle.loads(pickle.dumps(by_function))
    assert restored.logpdf(x) == pytest.approx(
        ps.maxent("E[log(x)] = 0", "mean = 1.5", support="positive").logpdf(x)
    )
    assert restored.cdf(x).tolist() == by_function.cdf(x).tolist()


def test_undeclared_jump_is_detected():
    prior = ps.maxent(ps.expectation(lambda x: x > 0.3, equals=0.2), support="unit")
    assert prior.pdf([0.2999, 0.3001]) == pytest.approx([0.8 / 0.3, 0.2 / 0.7])


def test_python_function_receives_only_integers():
    prior = ps.maxent(ps.expectation(lambda x: x % 2, equals=0.2), "mean = 300", support="counts")
    assert prior.pmf(np.arange(1, 30_000, 2)).sum() == pytest.approx(0.2)


@pytest.mark.parametrize("with_mean", [False, True])
def test_many_quantiles_give_exact_density_at_jumps(with_mean):
    edges, levels = np.linspace(0, 1, 61) ** 2, np.linspace(0, 1, 61) ** 3
    beliefs = [f"quantile({p}) = {x}" for p, x in zip(levels[1:-1], edges[1:-1], strict=True)]
    midpoints, masses = (edges[1:] + edges[:-1]) / 2, np.diff(levels)
    prior = ps.maxent(*beliefs, *[f"mean = {masses @ midpoints}"] * with_mean, support="[0, 1]")
    for x in (midpoints, edges[1:], np.nextafter(edges[:-1], 1)):
        np.testing.assert_allclose(prior.pdf(x), masses / np.diff(edges), rtol=1e-9)
    np.testing.assert_allclose(prior.cdf(midpoints), levels[:-1] + masses / 2, rtol=1e-9)


def test_many_probabilities_with_base_on_unbounded_support():
    base, edges = ps.Normal(0, 1), np.linspace(-3, 3, 41)
    levels = ps.Normal(0.3, 1).cdf(edges)
    prior = ps.maxent(*[f"P(x < {x}) = {p}" for x, p in zip(edges, levels, strict=True)], base=base)
    ratios = np.diff(levels, prepend=0, append=1) / np.diff(base.cdf(edges), prepend=0, append=1)
    x = np.append(edges - 0.01, 5)
    np.testing.assert_allclose(prior.pdf(x), ratios * base.pdf(x), rtol=1e-9)

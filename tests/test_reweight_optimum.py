"""`reweight` with free moments, tail means and bounded weights, compared with independent optimizers."""

import numpy as np
import pytest
from scipy import optimize, special

import priorsmith as ps
from tests.cvxpy_oracle import import_cvxpy

rng = np.random.default_rng(0)
a = rng.normal(size=400)
b = 0.5 * a + rng.standard_t(5, 400)
TABLE = {"a": a, "b": b, "s": np.exp(0.3 * b + 0.5 * rng.normal(size=400))}

#: Each belief, with the statistics that make it linear when they are held.
VIEWS = {
    "sd(a) = 0.8": ["mean(a)"],
    "var(b) >= 1.3 * before": ["mean(b)"],
    "skewness(a) = -0.4": ["mean(a)", "sd(a)"],
    "kurtosis(b) <= 3": ["mean(b)", "sd(b)"],
    "corr(a, b) = 0.1": ["mean(a)", "sd(a)", "mean(b)", "sd(b)"],
    "cv(s) = 0.5": ["mean(s)"],
    "mean(s) / sd(s) >= 2": ["mean(s)"],
    "sd(s | a > 0) = 0.6": ["mean(s | a > 0)"],
    "cvar(b, 10%) = 1.2 * before": ["quantile(b, 10%)"],
    "P(a + b > 1) = 30%": [],
}


def draw_views(seed):
    generator = np.random.default_rng(seed)
    return [list(VIEWS)[seed % len(VIEWS)], *generator.choice(list(VIEWS), seed % 3, replace=False).tolist()]


@pytest.mark.parametrize("seed", range(8))
def test_belief_that_is_already_met_changes_nothing(seed):
    beliefs = draw_views(seed)
    result = ps.reweight(TABLE, beliefs)
    for statistic in np.random.default_rng(seed).choice(["sd(b)", "corr(a, s)", "mean(a)", "skewness(s)"], 1):
        value = result.measure(str(statistic))
        for extra in (
            f"{statistic} <= {value + 1e-3}",
            f"{statistic} >= {value - 1e-3}",
            f"{statistic} = {value}",
        ):
            assert ps.reweight(TABLE, beliefs, extra).weights == pytest.approx(result.weights, rel=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_relative_entropy_is_at_most_that_with_held_moments(seed):
    beliefs = draw_views(seed)
    held = [f"{moment} = before" for belief in beliefs for moment in VIEWS[belief]]
    try:
        limit = ps.reweight(TABLE, beliefs, dict.fromkeys(held).keys()).kl
    except ps.InfeasibleError:  # One belief moves a moment that another holds.
        limit = np.log(400)
    assert ps.reweight(TABLE, beliefs).kl <= limit + 1e-9


def compute_moment(x, w, power):
    return w @ (x - w @ x) ** power


@pytest.mark.parametrize(
    ("belief", "compute_residual"),
    [
        ("sd(a) = 0.7", lambda x, y, w: compute_moment(x, w, 2) - 0.49),
        ("skewness(a) = 0.8", lambda x, y, w: compute_moment(x, w, 3) / compute_moment(x, w, 2) ** 1.5 - 0.8),
        ("kurtosis(b) = 2.2", lambda x, y, w: compute_moment(y, w, 4) / compute_moment(y, w, 2) ** 2 - 2.2),
        ("corr(a, b) = 0", lambda x, y, w: w @ (x * y) - (w @ x) * (w @ y)),
        ("E[(a - mean(a)) * (b - mean(b))] = 0", lambda x, y, w: w @ (x * y) - (w @ x) * (w @ y)),
        ("sd(a) = sd(b)", lambda x, y, w: compute_moment(x, w, 2) - compute_moment(y, w, 2)),
        ("exp(mean(a)) * sd(b) = 2", lambda x, y, w: np.exp(w @ x) * compute_moment(y, w, 2) ** 0.5 - 2),
        (
            "E[a | b > 0] - E[a | b <= 0] = 0",
            lambda x, y, w: np.average(x, weights=w * (y > 0)) - np.average(x, weights=w * (y <= 0)),
        ),
    ],
)
def test_agrees_with_slsqp_on_the_weights(belief, compute_residual):
    x, y = a[:40], b[:40]
    expected = optimize.minimize(
        lambda z: special.rel_entr(special.softmax(z), 1 / 40).sum(),
        np.zeros(40),
        method="SLSQP",
        constraints={"type": "eq", "fun": lambda z: compute_residual(x, y, special.softmax(z))},
        options={"ftol": 1e-12, "maxiter": 500},
    )
    assert ps.reweight({"a": x, "b": y}, belief).kl == pytest.approx(expected.fun, abs=1e-7)


def test_symmetric_data_does_not_stop_at_the_saddle_point():
    weights = ps.reweight([0, 1], "sd = 0.3").weights
    assert sorted(weights) == pytest.approx([0.1, 0.9])
    die = ps.reweight(range(1, 7), "sd = 0.5")
    assert die.kl == pytest.approx(
        min(ps.reweight(range(1, 7), "sd = 0.5", f"mean = {m}").kl for m in (3, 4)), abs=1e-3
    )
    assert ps.reweight([1, 2, 2, 3], "sd = 0").weights.tolist() == [0, 0.5, 0.5, 0]


def test_larger_cluster_is_chosen():
    x = np.concatenate([a[:150] - 5, a[150:] + 5])
    assert ps.reweight(x, "sd = 1").measure("mean") == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("value", [-2.2, -1.0, 0.2])
def test_tail_mean_is_optimal_over_every_quantile(value):
    x, cp = np.sort(a[:25]), import_cvxpy()
    value, p, costs = max(value, x[0] + 0.05), cp.Variable(25), []
    for index, quantile in enumerate(x):
        bounds = [cp.sum(p) == 1, (x < quantile) * 1.0 @ p <= 0.2, cp.sum(p[: index + 1]) >= 0.2]
        bounds.append(quantile + np.minimum(x - quantile, 0) @ p / 0.2 == value)
        costs.append(cp.Problem(cp.Minimize(-cp.sum(cp.entr(p))), bounds).solve() + np.log(25))
    assert ps.reweight(x, f"cvar(20%) = {value}").kl == pytest.approx(min(costs), abs=1e-6)


@pytest.mark.parametrize(
    "beliefs",
    [
        ["cvar(a, 5%) = -1", "cvar(b, 95%) = 2"],
        ["iqr(a) = 0.4"],
        ["iqr(a) >= 2.5", "sd(b) <= 1"],
        ["median(a) >= median(b) + 0.5", "concordance(a, b) = 0.5"],
        ["sd(s) >= sd(a) >= sd(b)"],
    ],
)
def test_views_that_move_quantiles(beliefs):
    assert ps.reweight(TABLE, beliefs).report.met


@pytest.mark.parametrize("bounds", [(None, 2.0), (0.6, None), (0.5, 1.8)])
def test_bounded_weights_agree_with_the_primal(bounds):
    x, y, base = a[:80], b[:80], np.linspace(1, 3, 80) / 160
    options = dict(zip(("min_weight_ratio", "max_weight_ratio"), bounds, strict=True))
    mean = base @ x + 0.3
    result = ps.reweight({"a": x, "b": y}, f"mean(a) = {mean}", "P(b > 0) <= 0.5", weights=base, **options)
    cp, (lower, upper) = import_cvxpy(), (bounds[0] or 0, bounds[1] or 1e3)
    p = cp.Variable(80)
    limits = [cp.sum(p) == 1, x @ p == mean, (y > 0) * 1.0 @ p <= 0.5, p >= lower * base, p <= upper * base]
    assert result.kl == pytest.approx(
        cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(p, base))), limits).solve(), abs=1e-6
    )
    ratios = result.weights / base
    assert lower - 1e-11 <= ratios.min() and ratios.max() <= upper + 1e-11


def test_bound_that_is_exactly_sufficient():
    weights = ps.reweight({"g": list("uuuvvvvvvv")}, 'P(g = "u") = 60%', max_weight_ratio=2).weights
    assert weights == pytest.approx([0.2] * 3 + [0.4 / 7] * 7)


@pytest.mark.parametrize(
    ("belief", "option", "value", "allowed", "advice"),
    [
        ('P(g = "u") = 90%', "max_weight_ratio", 2, (0, 0.6), "max_weight_ratio=3.0"),
        ('P(g = "u") = 3%', "min_weight_ratio", 0.5, (0.15, 0.65), "min_weight_ratio=0.099"),
        ('P(g = "u") = 0', "min_weight_ratio", 0.5, (0.15, 0.65), "you stated 0"),
    ],
)
def test_refusal_names_the_bound(belief, option, value, allowed, advice):
    with pytest.raises(ps.InfeasibleError, match=f"with {option}={value},") as caught:
        ps.reweight({"g": list("uuuvvvvvvv")}, belief, **{option: value})
    error = caught.value
    assert (error.allowed.lower, error.allowed.upper) == pytest.approx(allowed, abs=1e-4)
    assert advice in str(error) and option.replace("_", "-") in error.render("shell")


def test_confidence_mixes_the_weights():
    solved, result = (ps.reweight(TABLE, "mean(a) = 0.5", confidence=c) for c in (1, 0.25))
    assert result.weights == pytest.approx(0.25 * solved.weights + 0.75 / 400)
    assert result.kl == pytest.approx(special.rel_entr(result.weights, 1 / 400).sum())
    assert result.report.rows[0].achieved == pytest.approx(0.125 + 0.75 * a.mean())
    assert result.marginal("a").mean() == pytest.approx(0.125 + 0.75 * a.mean())


@pytest.mark.parametrize(
    ("belief", "options", "cause"),
    [
        ("mean(a) = 0", {"confidence": 80}, "confidence must be a number from 0 to 1"),
        ("mean(a) = 0", {"max_weight_ratio": 0.5}, "max_weight_ratio must be a number of 1 or more"),
        ("mean(a) = 0", {"min_weight_ratio": np.nan}, "min_weight_ratio"),
        ("mean(a) / before = 2", {}, "the other side"),
        ("E[a | a > 100] = before", {}, "before is undefined"),
        ("corr = before", {}, "each pair"),
    ],
)
def test_invalid_input(belief, options, cause):
    with pytest.raises(ps.InputError, match=cause):
        ps.reweight(TABLE, belief, **options)


def test_column_called_before():
    result = ps.reweight({"before": a, "after": b}, "mean(before) = before", "mean(after - before) = 0.3")
    assert (result.weights @ a, result.weights @ b) == pytest.approx((a.mean(), a.mean() + 0.3))


def test_large_table_is_solved_from_a_pilot():
    x = np.random.default_rng(1).normal(size=100_000)
    free = ps.reweight(x, "sd = 0.8", max_weight_ratio=1.22)
    held = [
        ps.reweight(x, "sd = 0.8", f"mean = {free.measure('mean') + d}", max_weight_ratio=1.22)
        for d in (-1e-3, 1e-3)
    ]
    assert free.kl < min(result.kl for result in held) and free.weights.max() == pytest.approx(1.22e-5)


def test_allowed_range_under_a_bound_reaches_zero_exactly():
    values = np.random.default_rng(0).normal(size=2000)
    with pytest.raises(ps.InfeasibleError, match="can be at most") as raised:
        ps.reweight(values, "P(x < -2) = 20%", max_weight_ratio=3)
    assert raised.value.allowed.lower == 0
    assert raised.value.allowed.upper == pytest.approx(3 * np.mean(values < -2))

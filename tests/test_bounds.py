"""`compute_bounds` against classical inequalities, a linear program on a grid, and the library's priors."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.optimize import linprog

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.plots import new_figure

INF = math.inf
STANDARD = ("mean = 0", "sd = 1")
QUARTILES = ("Q1 = 20", "median = 30", "Q3 = 50")
#: The statistic, the beliefs, the support and the expected bounds.
CLOSED_FORMS = {
    "markov": ("P(x >= 10)", ["mean = 2"], "positive", 0, 0.2),
    "markov_far_tail": ("P(x > 1e12)", ["mean = 2"], "positive", 0, 2e-12),
    "markov_quantile": ("P99", ["mean = 2"], "positive", 0, 200),
    "cantelli": ("P(x > 2.5)", STANDARD, None, 0, 1 / 7.25),
    "cantelli_quantile": ("P90", STANDARD, None, -1 / 3, 3),
    "cantelli_cvar": ("cvar(95%)", STANDARD, None, 0, math.sqrt(19)),
    "chebyshev": ("P(-3 < x < 3)", STANDARD, None, 8 / 9, 1),
    "chebyshev_inequality_belief": ("P(abs(x) >= 3)", ["mean = 0", "sd <= 1"], None, 0, 1 / 9),
    "gauss": ("P(abs(x) > 3)", ["mode = 0", "E[x^2] = 1"], None, 0, 4 / 81),
    "gauss_near": ("P(abs(x) > 1)", ["mode = 0", "E[x^2] = 1"], None, 0, 1 - 1 / math.sqrt(3)),
    # The extremal distribution of Vysochanskij and Petunin's one-sided inequality has its mode at -1 / k.
    "vysochanskij_petunin_one_sided": ("P(x > 3)", ["mode = -1/3", *STANDARD], None, 0, 4 / 90),
    "vysochanskij_petunin": ("P(abs(x) > 2)", ["mode = 0", *STANDARD], None, 0, 1 / 9),
    "johnson_rogers": ("mean", ["mode = 0", "sd = 1"], None, -math.sqrt(3), math.sqrt(3)),
    "scarf": ("E[max(x - 110, 0)]", ["mean = 100", "sd = 20"], None, 0, (math.sqrt(500) - 10) / 2),
    "popoviciu": ("var", [], "[2, 10]", 0, 16),
    "bhatia_davis": ("var", ["mean = 3"], "[0, 10]", 0, 21),
    "hotelling_solomons": ("median", ["mean = 5", "sd = 1"], None, 4, 6),
    "pearson": ("kurtosis", [*STANDARD, "skewness = 1"], None, 2, INF),
    "jensen": ("E[log(x)]", ["mean = 2"], "positive", -INF, math.log(2)),
    "exponential_moment": ("E[exp(x)]", STANDARD, None, 1, INF),
    "logarithmic_growth": ("E[log(x)]", ["median = 4"], "[1, inf)", math.log(2), INF),
    "geometric_mean": ("P(x > 10)", ["E[log(x)] = 0"], "positive", 0, 1),
    "geometric_and_arithmetic_means": ("var", ["E[log(x)] = 0", "mean = 2"], "positive", 0, INF),
    "gsd_belief": ("P(x > exp(3))", ["E[log(x)] = 0", "gsd = exp(1)"], "positive", 0, 0.1),
    "mean_fixed_implicitly": ("P(x > 8.2)", ["E[x^2] = 21.64", "var = 4"], "positive", 0, 0.2),
    "mean_fixed_by_cv": ("P90", ["cv = 0.5", "E[x^2] = 5"], None, 5 / 3, 5),
    "degenerate_unimodal": ("sd", ["median = 20", "mode = 20"], None, 0, INF),
    "condition_excludes_some_means": ("P(x > 3)", ["P(x > mean) = 0", "E[x | x > 3] >= 5"], "0..9", 1, 1),
    "reciprocal_unimodal": ("mean", ["mode = 2", "E[1 / x] >= 5"], "[0, 4]", 1, 3),
    "kurtosis_without_sd": ("kurtosis", ["mean = 1"], "[0, 4]", 1, INF),
    "singular_end": ("E[log(1 - x)]", ["mean = 0.5"], "unit", -INF, math.log(0.5)),
    "quartiles": ("mean", QUARTILES, "[0, 100]", 25, 50),
    "stated_interval": ("P(20 < x < 50)", QUARTILES, None, 0.5, 0.5),
    "stated_iqr": ("iqr", QUARTILES, None, 30, 30),
    "quantile_between": ("P60", QUARTILES, None, 30, 50),
    "quantile_beyond": ("P90", QUARTILES, None, 50, INF),
    "quantile_of_formula": ("quantile(log(x), 0.6)", QUARTILES, "positive", math.log(30), math.log(50)),
    "unbounded_mean": ("mean", ["median = 3"], "positive", 1.5, INF),
    "no_beliefs": ("mean", [], None, -INF, INF),
    "offset": ("1 - P(x >= 10)", ["mean = 2"], "positive", 0.8, 1),
    "die": ("P(x = 6)", ["mean = 4.5"], "1..6", 0, 0.7),
    "counts": ("P(x > 9)", ["mean = 2"], "counts", 0, 0.2),
    "counts_variance": ("var", ["mean = 2.5"], "counts", 0.25, INF),
    "counts_quantile": ("P90", ["mean = 2.55"], "counts", 0, 25),
    "finite_set": ("sd", ["mean = 2"], "{1, 2.5, 10}", math.sqrt(0.5), math.sqrt(8)),
    "conditional_mean": ("E[x | x > 3]", STANDARD, None, 3, INF),
    "conditional_mean_rare": ("E[x | x > 2]", ["mean = 1", "P(x > 2) = 1e-7"], "positive", 2, 1e7),
    "conditional_probability": ("P(x > 50 | x > 30)", QUARTILES, None, 0.5, 0.5),
    "conditional_belief": ("P(x > 3)", ["P(x > 5 | x > 2) = 0.5", "mean = 1"], "positive", 0, 0.25),
    "spread_without_mean": ("P(x > 5)", ["sd = 1", "median = 0"], None, 0, 1 / 23),
    "spread_alone": ("mean", ["sd = 3"], "[0, 10]", 1, 9),
    "spread_without_location": ("mean", ["sd = 1"], None, -INF, INF),
    "cv": ("cv", ["mean = 2"], "[0, 10]", 0, 2),
    "cv_unbounded": ("cv", [], "unit", 0, INF),
    "cv_belief": ("mean", ["cv = 2"], "[0, 10]", 0, 2),
    "gsd": ("gsd", [], "[1, 100]", 1, 10),
    "exhausted_mass": (
        "mean",
        ["P(x < 2) = 0.1", "P(2 <= x < 3) = 0.2", "P(3 <= x < 7) = 0.7"],
        "positive",
        2.5,
        5.7,
    ),
    "exhausted_mass_unimodal": (
        "mean",
        ["mode = 0", "P(x < 2) = 0.7", "P(2 < x < 4) = 0.3"],
        "positive",
        1.2,
        1.6,
    ),
    "redundant_moments": ("P(x > 0.7)", ["mean = 0.1", "sd = 0.2", "E[x^2] = 0.05"], None, 0, 0.1),
    "single_distribution": ("P(x > 0.5)", ["mean = 0.3", "var = 0.21"], "unit", 0.3, 0.3),
    "slow_power": ("E[x^0.99]", ["mean = 1"], "positive", 0, 1),
    "slow_power_belief": ("mean", ["E[x^1.1] = 1"], "positive", 0, 1),
    "slow_decay": ("E[1 / log(x)]", [], "[3, inf)", 0, 1 / math.log(3)),
    "shift_invariant": ("sd", ["iqr = 2"], None, math.sqrt(0.5), INF),
    "affine_invariant": ("kurtosis", ["skewness = 1"], None, 2, INF),
    "counts_unimodal": ("P(x >= 1000)", ["mode = 0", "mean = 2"], "counts", 0, 2 / 1999),
    "narrow_peak": ("E[exp(-1e8 * (x - 0.37)^2)]", [], "unit", 0, 1),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_closed_form(name):
    statistic, beliefs, support, *expected = CLOSED_FORMS[name]
    bounds = ps.compute_bounds(statistic, *beliefs, support=support)
    assert [bounds.lower, bounds.upper] == pytest.approx(expected, rel=1e-7, abs=1e-20)
    assert [bounds.lower_prior is None, bounds.upper_prior is None] == list(map(math.isinf, expected))


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-9), (0, 1e9), (1e9, 1), (-1e6, 0.5)])
def test_change_of_units(shift, scale):
    moments, tolerance = (f"mean = {shift}", f"sd = {scale}"), 1e-8 + 1e-15 * abs(shift) / scale
    event = f"P(x > {shift + 3 * scale})"
    assert ps.compute_bounds(event, *moments).upper == pytest.approx(0.1, abs=tolerance)
    unimodal = ps.compute_bounds(f"P(abs(x - {shift}) > {3 * scale})", f"mode = {shift}", *moments)
    assert unimodal.upper == pytest.approx(4 / 81, abs=tolerance)
    for statistic, beliefs, expected in (
        ("P90", moments, [-1 / 3, 3]),
        ("mean", (f"median = {shift}", f"sd = {scale}"), [-1, 1]),
    ):
        bounds = ps.compute_bounds(statistic, *beliefs)
        actual = (np.array([bounds.lower, bounds.upper]) - shift) / scale
        assert actual == pytest.approx(expected, abs=10 * tolerance)


@pytest.mark.parametrize("seed", range(12))
def test_linprog_oracle(seed):
    """On integers the grid is exact. On an interval it can only be inside the bounds, and not by much."""
    rng, is_discrete = np.random.default_rng(seed), seed % 2
    a, b, c = np.sort(rng.choice(np.arange(2, 19), 3, replace=False))
    x = np.arange(21.0) if is_discrete else np.union1d(np.arange(2001) / 100, np.array([a, b, c]) + 1e-7)
    features = {
        "E[x^2]": x**2,
        "E[sqrt(x)]": np.sqrt(x),
        "mean": x,
        f"E[max(x - {b}, 0)]": np.maximum(x - b, 0),
    }
    features |= {f"P(x > {a})": x > a, f"P({b} < x <= {c})": (x > b) & (x <= c), "E[sin(x)]": np.sin(x)}
    target, bounded, *fixed = rng.permutation(list(features))[:4].tolist()
    weights = np.exp(-(((x - rng.uniform(5, 15)) / 5) ** 2))
    values = {name: float(np.average(row, weights=weights)) for name, row in features.items()}
    beliefs = [f"{bounded} <= {values[bounded]}", *(f"{name} = {values[name]}" for name in fixed)]
    bounds = ps.compute_bounds(target, *beliefs, support="0..20" if is_discrete else "[0, 20]")
    rows, totals = [np.ones_like(x), *map(features.get, fixed)], [1, *map(values.get, fixed)]
    for sign, actual in ((1, bounds.lower), (-1, bounds.upper)):
        result = linprog(sign * 1.0 * features[target], [features[bounded]], [values[bounded]], rows, totals)
        assert -1e-7 < result.fun - sign * actual < (1e-7 if is_discrete else 1e-3)


@pytest.mark.parametrize("support", ["0..60", "0..3000", "counts"])
@pytest.mark.parametrize(("mode", "mean"), [(0, 2.5), (4, 3.0), (4, 7.5)])
def test_mode_on_integers(mode, mean, support):
    """The oracle states unimodality as one inequality for each pair of adjacent masses."""
    x = np.arange(61.0)
    slopes = np.diff(np.eye(61), axis=0) * np.where(x[:-1] < mode, -1, 1)[:, None]
    beliefs = [f"mode = {mode}", f"mean = {mean}", *["P(x > 60) = 0"] * (support != "0..60")]
    for statistic, feature in (("P(x > 9)", 1.0 * (x > 9)), ("E[sqrt(x)]", np.sqrt(x)), ("E[x^2]", x**2)):
        bounds = ps.compute_bounds(statistic, *beliefs, support=support)
        expected = [s * linprog(s * feature, slopes, [0] * 60, [x**0, x], [1, mean]).fun for s in (1, -1)]
        assert [bounds.lower, bounds.upper] == pytest.approx(expected, rel=1e-7)
        assert bounds.upper_prior.measure(statistic) == pytest.approx(bounds.upper)


@pytest.mark.parametrize("seed", range(4))
def test_priors_lie_inside_bounds(seed):
    rng = np.random.default_rng(seed)
    center, ratio = round(10 ** rng.uniform(-2, 3), 3), rng.uniform(1.5, 2.5)
    moments = (f"mean = {center}", f"sd = {center * (ratio - 1) / 2}")
    quantiles = (f"median = {center}", f"P90 = {center * ratio}")
    tail = (f"mean = {center}", f"P(x > {center * ratio}) = 0.1")
    support = f"[0, {20 * center}]"
    statistics = [f"P(x > {center * 1.3})", "P25", "mean", f"E[x | x > {center}]", "E[sqrt(x)]"]
    for beliefs in (moments, quantiles, tail):
        priors = [
            ps.fit(ps.Gamma, *beliefs, support=support),
            ps.smooth(*beliefs, support=support),
            ps.maxent(*beliefs, support=support),
        ]
        for statistic in [*statistics, "sd"]:
            bounds = ps.compute_bounds(statistic, *beliefs, support=support)
            for prior in priors:
                value = prior.measure(statistic)
                assert bounds.lower - 1e-6 * value <= value <= bounds.upper + 1e-6 * value


def test_priors_on_integers_lie_inside_bounds():
    beliefs, support = ("mean = 4.5", "sd = 3"), "0..60"
    fitted = ps.fit(ps.NegativeBinomial, *beliefs, support=support)
    for prior in (fitted, ps.smooth(*beliefs, support=support), ps.maxent(*beliefs, support=support)):
        for statistic in ("P(x > 9)", "P90", "E[sqrt(x)]"):
            bounds = ps.compute_bounds(statistic, *beliefs, f"mode = {prior.mode()}", support=support)
            assert bounds.lower <= prior.measure(statistic) <= bounds.upper


def test_extremal_distribution():
    bounds = ps.compute_bounds("P(x >= 160)", "mean = 100", "sd = 20")
    prior = bounds.upper_prior
    assert bounds.is_upper_attained
    assert prior.domain.values == pytest.approx([280 / 3, 160])
    assert [prior.mean(), prior.std(), prior.pmf(160)] == pytest.approx([100, 20, 0.1])


def test_unattained_bound_is_reported():
    bounds = ps.compute_bounds("P(x > 10)", "mean = 2", support="positive")
    assert (bounds.is_lower_attained, bounds.is_upper_attained) == (True, False)
    assert "approached, not attained  Mass 0.8 at 0, 0.2 at 10+" in repr(bounds)
    assert "P(x &gt; 10) lies between 0 and 0.2" in bounds._repr_html_()


def test_attainment_with_free_moment():
    assert ps.compute_bounds("sd", support="[0, 10]").is_upper_attained
    assert not ps.compute_bounds("mean", "median = 0", "sd = 5").is_upper_attained
    assert not ps.compute_bounds("cvar(95%)", "mean = 2", "P90 = 5", support="positive").is_upper_attained


def test_mass_below_smallest_double():
    bounds = ps.compute_bounds("P(x > 3)", "mean = 1e8", "sd = 1", "E[log(x)] = 0.5", support="positive")
    assert (bounds.lower, bounds.upper, bounds.lower_prior) == (1, 1, None)


def test_cdf_band():
    x, lower, upper = ps.compute_bounds("median", *STANDARD).compute_cdf_band([-2, 0.5])
    assert lower == pytest.approx([0, 0.2])
    assert upper == pytest.approx([0.2, 1])
    assert x.tolist() == [-2, 0.5]


@pytest.mark.parametrize(
    ("beliefs", "support"),
    [
        (["mode = 1", "interval(90%) = [0.5, 4]"], "positive"),
        (["mean = 4.5"], "1..6"),
        ([ps.expectation(lambda x: x * x, equals=4)], "positive"),
    ],
)
def test_round_trip_and_plot(beliefs, support, tmp_path):
    bounds = ps.compute_bounds("mean", *beliefs, support=support)
    bounds.save(tmp_path / "bounds.json")
    for restored in (ps.load(tmp_path / "bounds.json"), pickle.loads(pickle.dumps(bounds))):
        assert repr(restored) == repr(bounds)
        assert restored.to_dict() == bounds.to_dict()
    axes = ps.load(tmp_path / "bounds.json").plot(figure=new_figure(), compare="Exponential(rate=0.5)")
    assert axes.get_title() == bounds.title
    assert len(axes.collections) == 1


@pytest.mark.parametrize(
    ("beliefs", "conflict", "allowed"),
    [
        (["mean = 2", "P(x > 1) >= 0.1", "P(x > 10) = 0.3"], [0, 2], (0, 0.2)),
        (["mean = 0", "sd = 1"], [0, 1], (0, 0)),
        (["mode = 0", "mean = 1", "P(x > 10) = 0.08"], [0, 1, 2], (0, 0.05)),
    ],
)
def test_conflict(beliefs, conflict, allowed):
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.compute_bounds("median", *beliefs, support="positive")
    assert caught.value.conflict == conflict
    assert (caught.value.allowed.lower, caught.value.allowed.upper) == pytest.approx(allowed)


@pytest.mark.parametrize(
    ("arguments", "support", "message"),
    [
        (["skewness", "median = 3"], "positive", "depend on the mean and sd"),
        (["mode", "mean = 1"], None, "cannot be computed"),
        (["mean", "mode = 2"], "{1, 2, 5}", "on an interval"),
        (["E[log(x)]", "mean = 1"], None, "undefined at x"),
        (["E[x | x > 5]", "P(x > 4) = 0"], None, "condition has no probability"),
        (["mean = 3", "sd = 1"], None, "statistic"),
        (["skewness", "mean = 2", "sd = 0"], None, "undefined if the sd is 0"),
        (["P(x > 3e60)", "mean = 0", "sd = 1e60"], None, "Change the units"),
        ([3], None, "is a text"),
    ],
)
def test_input_error(arguments, support, message):
    with pytest.raises(ps.InputError, match=message):
        ps.compute_bounds(*arguments, support=support)


def test_version_1_file_loads():
    bounds = ps.load(Path(__file__).parent / "saved" / "v1" / "bounds.json")
    assert (bounds.lower, bounds.upper, bounds.upper_prior.pmf(10)) == pytest.approx((0, 0.2, 0.2))


def test_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["bounds", "mean", "median = 3", "--support", "positive"]
    result = CliRunner().invoke(main, [*arguments, "--json", "--plot", "band.png", "--save", "bounds.json"])
    data = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (data["lower"], data["upper"], data["upper_prior"]) == (1.5, None, None)
    assert data["lower_prior"][0] == {"lower": 0, "upper": 0, "mass": pytest.approx(0.5)}
    assert (tmp_path / "band.png").stat().st_size > 1000
    assert CliRunner().invoke(main, arguments).stdout.strip() == repr(ps.load("bounds.json"))
    assert "not a prior" in CliRunner().invoke(main, ["sample", "bounds.json"]).stderr
    assert CliRunner().invoke(main, [*arguments, "mean = 1"]).exit_code == 3

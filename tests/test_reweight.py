"""`reweight` and `balance`, measured with NumPy on the weights that they return."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner
from scipy import stats

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.methods.reweight import constraints
from priorsmith.plots import new_figure
from tests.cvxpy_oracle import import_cvxpy

rng = np.random.default_rng(0)
a, k, g = rng.normal(size=3000), rng.poisson(3, 3000), rng.choice(["u", "v", "w"], 3000)
b = 0.3 * a + rng.normal(size=3000)
TABLE = {"a": a, "b": b, "k": k, "g": g}


def compute_mean(x, w):
    return np.average(x, weights=w)


def compute_moment(x, w, power):
    return compute_mean((x - compute_mean(x, w)) ** power, w)


def compute_correlation(x, y, w):
    covariance = np.cov(x, y, aweights=w, ddof=0)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def compute_quantile(x, w, level):
    return np.quantile(x, level, weights=w, method="inverted_cdf")


@pytest.mark.parametrize(
    ("beliefs", "measure", "value"),
    [
        (["E[a * b + 1] = 1.5"], lambda w: compute_mean(a * b + 1, w), 1.5),
        (["sd(a) = 0.7"], lambda w: compute_moment(a, w, 2), 0.49),
        (["sd(a) = 0.7", "mean(a) = before"], lambda w: compute_mean(a, w), a.mean()),
        (["sd(a) = 1.2 * before"], lambda w: compute_moment(a, w, 2), 1.44 * a.var()),
        (["0.5 * before <= sd(a) <= 0.9 * before"], lambda w: compute_moment(a, w, 2), 0.81 * a.var()),
        (["mean(a) - mean(b) = before + 1"], lambda w: compute_mean(a - b, w), (a - b).mean() + 1),
        (["var(a) <= 0.5", "mean(a) = 1"], lambda w: (compute_mean(a, w), compute_moment(a, w, 2)), (1, 0.5)),
        (
            ["mean(a) >= 0.4", "sd(a) = 0.8"],
            lambda w: (compute_mean(a, w), compute_moment(a, w, 2)),
            (0.4, 0.64),
        ),
        (["skewness(a) = -0.6"], lambda w: compute_moment(a, w, 3) / compute_moment(a, w, 2) ** 1.5, -0.6),
        (["kurtosis(a) >= 4", "sd(a) = 1.1"], lambda w: compute_moment(a, w, 4) / 1.1**4, 4),
        (["corr(a, b) = -0.2"], lambda w: compute_correlation(a, b, w), -0.2),
        (["quantile(a, 0.9) = 0.5"], lambda w: compute_mean(a <= 0.5, w), 0.9),
        (["median(k) = 5"], lambda w: compute_quantile(k, w, 0.5), 5),
        (["quantile(k, 0.1) >= 3"], lambda w: compute_quantile(k, w, 0.1), 3),
        (['P(g = "u") = 70%', 'P(g in {"u", "w"}) = 0.8'], lambda w: compute_mean(g == "w", w), 0.1),
        (['P(g != "u" and a > 0) = 0'], lambda w: w[(g != "u") & (a > 0)].max(), 0),
        (["P(a > 1) = 1e-12"], lambda w: 1e12 * compute_mean(a > 1, w), 1),
        (["E[log(a) | a > 0] = 0"], lambda w: compute_mean(np.log(a[a > 0]), w[a > 0]), 0),
        (['sd(a | g = "v") = 1.5'], lambda w: compute_moment(a[g == "v"], w[g == "v"], 2), 2.25),
        (["P(b > 0 | a > 1) <= 0.2"], lambda w: compute_mean(b[a > 1] > 0, w[a > 1]), 0.2),
        (["mean(a) >= mean(b) + 0.3"], lambda w: compute_mean(a - b, w), 0.3),
        (["sd(a) >= sd(b)"], lambda w: compute_moment(a, w, 2) - compute_moment(b, w, 2), 0),
        (
            ["sd(a) = sd(b) + 0.2"],
            lambda w: compute_moment(a, w, 2) ** 0.5 - compute_moment(b, w, 2) ** 0.5,
            0.2,
        ),
        (["median(a) = median(b) + 1", "median(b) = 0.1"], lambda w: compute_mean(a <= 1.1, w), 0.5),
        (["mean(a) >= mean(b) + 1", "corr(a, b) = 0"], lambda w: compute_mean(a - b, w), 1),
        (
            ["E[a | k > 3] = E[a | k < 2] + 1"],
            lambda w: compute_mean(a[k > 3], w[k > 3]) - compute_mean(a[k < 2], w[k < 2]),
            1,
        ),
        (["mean(k) = 2.5", "var(k) = 0.25"], lambda w: w[(k < 2) | (k > 3)].max(), 0),
    ],
)
def test_belief_types(beliefs, measure, value):
    result = ps.reweight(TABLE, *beliefs)
    assert measure(result.weights) == pytest.approx(value, abs=1e-9)
    assert result.report.met and [row.belief.text for row in result.report.rows][: len(beliefs)] == beliefs


def test_agrees_with_the_primal():
    x, y, base = a[:80], b[:80], np.linspace(1, 3, 80) / 160
    result = ps.reweight(
        {"a": x, "b": y, "w": 5 * base},
        "sd(a) <= 0.7",
        "P(b > 0) = 0.7",
        "mean(b) <= 5",
        "mean(a) = before",
        weights="w",
    )
    cp = import_cvxpy()
    p, center = cp.Variable(80), base @ x
    bounds = [cp.sum(p) == 1, x @ p == center, (x - center) ** 2 @ p <= 0.49, (y > 0) * 1.0 @ p == 0.7]
    assert result.kl == pytest.approx(
        cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(p, base))), bounds).solve(), abs=1e-6
    )
    rows = result.report.rows
    assert [row.binds for row in rows] == [True, True, False, True]
    assert rows[3].belief.text == "mean(a) = before" and rows[3].achieved == pytest.approx(center)
    assert rows[0].before == pytest.approx(compute_moment(x, base, 2) ** 0.5)
    rebuilt = base * np.exp(-result.multipliers @ [(x - center) ** 2, y > 0, y, x])
    assert rebuilt / rebuilt.sum() == pytest.approx(result.weights)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_weights_are_scale_invariant(unit):
    plain = ps.reweight(TABLE, "mean(a) = 0.2", "skewness(a) = 0.5", "E[a | a > 1] = 2")
    scaled = ps.reweight(
        {"a": a * unit}, f"mean = {0.2 * unit}", "skewness = 0.5", f"E[a | a > {unit}] = {2 * unit}"
    )
    assert scaled.weights == pytest.approx(plain.weights, rel=1e-7)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_resample_preserves_table_type(kind):
    table = kind(TABLE)
    result = pickle.loads(pickle.dumps(ps.reweight(table, 'P(g = "u") = 0.8')))
    assert result.weights == pytest.approx(np.where(g == "u", 0.8 / (g == "u").sum(), 0.2 / (g != "u").sum()))
    drawn = result.resample(20_000, rng=1)
    assert type(drawn) is type(table)
    assert np.mean(np.asarray(drawn["g"])[:10_000] == "u") == pytest.approx(0.8, abs=0.015)


@pytest.mark.parametrize(
    "column", [a, a.tolist(), pd.Series(a, name="gain"), pl.Series("gain", a), pa.array(a)]
)
def test_single_array(column):
    result = ps.reweight(column, "mean = 0.5", "P(x > 0) = 0.6", ps.expectation(np.tanh, at_least=0.3))
    assert (compute_mean(a, result.weights), compute_mean(np.tanh(a), result.weights)) == pytest.approx(
        (0.5, 0.3)
    )


@pytest.mark.parametrize(
    ("beliefs", "conflict", "allowed"),
    [
        (["P(b > 0) <= 1", "mean(a) = 10"], [1], (a.min(), a.max())),
        (["mean(k) = 20", "sd(k) = 1"], [0], np.sort(np.roots([1, -k.max(), 1]))),
        (["mean(k) = 1", "mean(b) = 0", "P(k >= 8) = 0.125001"], [0, 2], (0, 0.125)),
        (["mean(k) = 2.5", "sd(k) = 0.4"], [0, 1], (0.5, (2.5 * (k.max() - 2.5)) ** 0.5)),
        (["mean(k) = 2", "sd(k) = 50"], [1], (0, (2 * (k.max() - 2)) ** 0.5)),
        (["E[a | a > 2] = 1"], [0], (a[a > 2].min(), a.max())),
        (["P(k >= 4) = 0.9", "E[k | k >= 1] = 2"], [0, 1], (3.7, k.max())),
        (["P(k > 2) = 0.2", "median(k) = 4"], [0, 1], (0, 2)),
        (['P(g = "u") = 0.5', 'P(g = "v") = 0.3', 'P(g = "w") = 0.3'], [0, 1, 2], (0.2, 0.2)),
        (
            ["mean(a) = 0", "P(a > 1) = 0", "P(b > 0 | a > 2) = 0.5"],
            [1, 2],
            (0, a.min() / (a.min() - a[a > 1].min())),
        ),
        (["mean(a) = 0", "E[b | a > 20] = 0"], [1], None),
    ],
)
def test_conflict_and_allowed_range(beliefs, conflict, allowed):
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.reweight(TABLE, *beliefs)
    error = caught.value
    assert error.conflict == conflict
    assert (error.allowed and (error.allowed.lower, error.allowed.upper)) == pytest.approx(allowed, abs=1e-4)


@pytest.mark.parametrize(
    ("beliefs", "conflict", "detail"),
    [
        (["P(a > 1) = 1", "mean(a) = before"], [0, 1], "must lie between 1"),
        (["sd(a) = 50"], [0], f"can be at most {np.ptp(a) / 2:.4f}"[:-1]),
        (["cvar(a, 5%) = -10"], [0], f"must lie between {a.min():.4f}"[:-1]),
        (["P(a > 1) = 0", "P(b > 0 | a > 2) = 0.5"], [0, 1], "No row with a > 2 can have any weight"),
        (["mean(a) >= 10", "sd(a) = 1"], [0], "you stated at least 10"),
    ],
)
def test_conflict_details(beliefs, conflict, detail):
    with pytest.raises(ps.InfeasibleError, match=detail) as caught:
        ps.reweight(TABLE, *beliefs)
    assert caught.value.conflict == conflict


#: Statistics, each with a value that is attainable together with the others and one that is not.
RANGE_CASES = [
    ("mean(a)", 0.3, 9),
    ("sd(a)", 0.8, 7),
    ("P(a > 1)", 0.2, 0.99),
    ("mean(b)", -0.2, -8),
    ("median(b)", -0.1, 6),
    ("E[a | b > 0]", 0.6, 5),
    ("mean(k) - mean(a)", 2.5, 30),
    ("corr(a, b)", 0.1, None),  # Two rows can have any correlation.
]


@pytest.mark.parametrize("seed", range(9))
def test_every_value_in_allowed_range_is_feasible(seed):
    generator, table = np.random.default_rng(seed), {name: TABLE[name][:150] for name in "abk"}
    name, _, invalid = RANGE_CASES[seed % 7]
    others = [case for case in RANGE_CASES if case[0] != name and generator.random() < 0.5]
    cases = [(other, valid) for other, valid, _ in others] + [(name, invalid), ("P(a > -0.5)", 0.75)]
    beliefs = [f"{statistic} = {value}" for statistic, value in cases]
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.reweight(table, beliefs)
    allowed = caught.value.allowed

    def reweight_at(fraction):
        value = allowed.lower + fraction * (allowed.upper - allowed.lower)
        beliefs[allowed.position] = f"{cases[allowed.position][0]} = {value!r}"
        return ps.reweight(table, beliefs)

    assert all(reweight_at(fraction).report.met for fraction in (0.02, 0.5, 0.98))
    # With a free mean, the range is that of a local search.
    for fraction in () if any(name.startswith(("sd", "corr")) for name, _ in cases) else (-0.02, 1.02):
        with pytest.raises((ps.InfeasibleError, ps.InputError)):
            reweight_at(fraction)


@pytest.mark.parametrize("seed", range(4))
def test_second_conflict_is_reported(seed):
    pairs = [["P(a > 0) = 0.2", "P(a > 1) = 0.3"], ["mean(k) = 1", "P(k >= 8) = 0.2"]]
    beliefs = np.random.default_rng(seed).permutation([*pairs[0], *pairs[1], "mean(b) = 0"]).tolist()
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.reweight(TABLE, beliefs)
    first = sorted(beliefs[index] for index in caught.value.conflict)
    (second,) = [pair for pair in pairs if sorted(pair) != first]
    sentence = str(caught.value).partition("second conflict")[2]
    assert caught.value.allowed is None and all(belief in sentence for belief in second)


@pytest.mark.parametrize(
    "belief",
    [
        "mean(a) = 0.3",
        "sd(a) = 0.8",
        "P(a > 1) <= 0.1",
        "median(a) = 9e-1",
        "corr(a, b) = 0",
        "E[a | b > 0] = 1",
    ],
)
def test_final_check_rejects_inaccurate_weights(belief, monkeypatch):
    optimize_weights = constraints.RowConstraints.optimize_weights

    def optimize_inaccurately(problem, **options):
        solution, is_infeasible = optimize_weights(problem, **options)
        error = 2e-2 if "median" in belief else 1e-5
        return replace(solution, weights=(1 - error) * solution.weights + error / len(a)), is_infeasible

    monkeypatch.setattr(constraints.RowConstraints, "optimize_weights", optimize_inaccurately)
    with pytest.raises(ps.ConvergenceError, match="misses"):
        ps.reweight(TABLE, belief)


@pytest.mark.parametrize(
    ("beliefs", "support"),
    [
        (["mean(t) = 0.3", "sd(t) = 0"], k == 3),
        (["mean(t) = 0", "var(t) = 0"], k == 0),
        ([f"mean(a) = {float(a.max())!r}", "sd(a) <= 0"], a == a.max()),
        (["P(k = 2) = 1", "mean(t) = mean(k) - 1.8", "median(k) = 2"], k == 2),
    ],
)
def test_final_check_accepts_degenerate_weights(beliefs, support):
    weights = ps.reweight(TABLE | {"t": k / 10}, beliefs).weights
    assert weights == pytest.approx(support / support.sum(), rel=1e-12, abs=0)


def test_final_check_accepts_a_million_rows():
    x = 1e6 + np.random.default_rng(1).normal(size=1_000_000)
    result = ps.reweight(x, "mean = 1000000.5", "sd = 0.5", "P(x > 999998) = 1", "quantile(0.999) = 1000002")
    assert compute_moment(x - 1e6, result.weights, 2) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("event", "below", "above"),
    [
        ("-1 < a < 0.5", a <= -1, a >= 0.5),
        ("2 <= k <= 4", k < 2, k > 4),
        ("2 < k < 5", k <= 2, k >= 5),
        ("k < 2 or k >= 5", k < 2, k >= 5),
        ("abs(a) < 1", a <= -1, a >= 1),
        ("0 < a + b < 1", a + b <= 0, a + b >= 1),
    ],
)
def test_report_gives_interval_tail_masses(event, below, above):
    result = ps.reweight(TABLE, f"P({event}) = 0.6")
    expected = result.weights[below].sum(), result.weights[above].sum()
    assert result.report.rows[0].tail_masses == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("event", ["a > b", "a + b > 1", "a > 0 and b < 1", 'g = "u"', "k in {1, 3}"])
def test_other_events_have_no_tail_masses(event):
    assert ps.reweight(TABLE, f"P({event}) = 0.6").report.rows[0].tail_masses is None


def test_measure_evaluates_differences_and_offsets():
    result = ps.reweight(TABLE, "mean(a) = 0.5", "mean(b) = 0.2")
    assert [result.measure(text) for text in ("mean(a) - mean(b)", "mean(a) + 1")] == pytest.approx(
        [0.3, 1.5]
    )
    with pytest.raises(ps.InputError, match="no mode"):
        result.measure("mode(a)")


def test_comparison_with_large_constant_column():
    result = ps.reweight({"floor": np.full(3000, 1e9), "a": 1e9 + a}, "mean(floor) = mean(a) - 0.25")
    assert compute_mean(a, result.weights) == pytest.approx(0.25, abs=1e-6)


def test_na_is_label_when_stated():
    for table in ({"zone": ["NA", "EU", "EU"]}, ps.read_table(b"zone\nNA\nEU\nEU\n")):
        assert ps.reweight(table, 'P(zone = "NA") = 0.5').weights == pytest.approx([0.5, 0.25, 0.25])
    with pytest.raises(ps.InputError, match="missing values, in row 2"):
        ps.reweight(table, 'P(zone = "EU") = 0.5')


def test_balance_of_files_skips_an_index_and_takes_padded_digits_as_labels():
    table, target = (ps.read_table(text) for text in (b",zip\n0,01\n1,02\n2,03\n", b",zip\n8,01\n9,03\n"))
    assert ps.balance(table, to=target).weights.tolist() == [0.5, 0, 0.5]


def test_percent_hint():
    with pytest.raises(
        ps.InfeasibleError, match=r"between -0\.2 and 0\.3; you stated 10\.\nDid you mean 10%"
    ):
        ps.reweight({"gain": [-0.2, 0.0, 0.3]}, "mean(gain) = 10")


@pytest.mark.parametrize(
    ("table", "belief", "cause"),
    [
        ({"a": [1, np.nan, 3, np.nan], "b": [1, 2, 3, 4]}, "P(a > 2) = 0.5", r"'a'.*rows 1, 3 "),
        ({"a": [1, np.inf]}, "sd(a) = 1", "a is inf in row 1 "),
        ({"a": [1, 1]}, "skewness(a) = 1", "is 0"),
        ({"a": []}, "mean(a) = 1", "no rows"),
        (TABLE, "E[log(a)] = 0", r"log\(a\) is undefined in rows"),
        (TABLE, 'P(g = "U") = 0', "Did you mean 'u'"),
        (TABLE, "mean(g) = 1", "not a number"),
        (TABLE, "mode(a) = 1", "for fit"),
        (TABLE, [], "at least one belief"),
        (b"g,a\nu,1\nU,2\nv,3\n", 'P(g = "u") = 0.5', "'U' in row 3"),
    ],
)
def test_invalid_input(table, belief, cause):
    with pytest.raises(ps.InputError, match=cause):
        ps.reweight(ps.read_table(table) if isinstance(table, bytes) else table, belief)


def test_balance_matches_means_and_shares():
    table = pd.DataFrame(TABLE).assign(site=pd.Categorical(k % 3), unused=np.nan)
    target = table[(a > 0.2) & (g != "w")].drop(columns="unused")
    w = ps.balance(table, to=target).weights
    assert [compute_mean(x, w) for x in (a, k, g == "u", g == "w", k % 3 == 1)] == pytest.approx(
        [target.a.mean(), target.k.mean(), (target.g == "u").mean(), 0, (target.site == 1).mean()], abs=1e-10
    )
    with pytest.raises(ps.InfeasibleError, match=r'P\(g = "w"\) can only be 0'):
        ps.balance(target, to=table, columns="g")


def test_marginal_of_a_tilted_normal_is_the_shifted_normal():
    grid = stats.norm.ppf((np.arange(50_000) + 0.5) / 50_000)
    prior = ps.reweight({"a": grid, "b": -grid}, "mean(b) = -0.5").marginal("2 * a")
    assert (prior.mean(), prior.std()) == pytest.approx((1, 2), abs=0.01)


def test_marginal_preserves_thresholds_and_support():
    result = ps.reweight(TABLE | {"s": np.exp(b), "n": 9 * k + np.arange(3000) % 9}, "P(s > 2) = 0.1")
    assert result.marginal("s").sf(2) == pytest.approx(0.1) and result.marginal("s").support()[0] == 0
    assert result.marginal("k").pmf(2) == pytest.approx(result.measure("P(k = 2)"))
    assert result.marginal("n").median() == result.measure("median(n)")
    with pytest.raises(ps.InputError, match="at the one value 0"):
        result.marginal("max(a, 0)")


def test_plot_shows_each_column_in_the_beliefs():
    result = ps.reweight(TABLE, "mean(a) = 1", 'P(g = "u") = 0.5')
    histogram, bars = result.plot(figure=new_figure())
    density, edges, _ = histogram.patches[1].get_data()
    assert (density * np.diff(edges)) @ (edges[1:] + edges[:-1]) / 2 == pytest.approx(1, abs=0.02)
    assert bars.patches[3].get_height() == pytest.approx(0.5)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("id,g,weight\n01,u,60\n02,v,70\n03,v,90\n")
    return lambda *arguments: CliRunner().invoke(main, arguments)


def test_command_writes_the_weights_beside_the_columns(run):
    done = run("reweight", "in.csv", 'P(g = "u") = 50%', "--out", "out.csv", "--plot", "out.png")
    assert done.exit_code == 0 and "column 'new_weight'" in done.stdout and Path("out.png").exists()
    written = pd.read_csv("out.csv", dtype={"id": str})
    assert (written.id.tolist(), written.weight.tolist()) == (["01", "02", "03"], [60, 70, 90])
    assert written.new_weight.tolist() == pytest.approx([0.5, 0.25, 0.25])
    again = run("balance", "in.csv", "g", "--to", "out.csv", "--to-weights", "new_weight", "--json")
    assert json.loads(again.stdout)["weights"] == pytest.approx([0.5, 0.25, 0.25])


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["mean(weight) = 100", "--out", "out.csv"], 3, "between 60 and 90"),
        (["mean(wieght) = 70", "--out", "out.csv"], 2, "weight"),
        (["mean(weight) = 70", "--out", "in.csv"], 2, "overwrite"),
        (["mean(weight) = 70", "--out", "out.doc"], 2, ".xlsx"),
        (["mean(weight) = 70", "--out", "out.csv", "--column", "ID"], 2, "already has"),
        (["mean(weight) = 70", "--out", "out.csv", "--plot", "absent/out.png"], 2, "absent"),
    ],
)
def test_command_that_fails_writes_nothing(run, arguments, status, cause):
    failed = run("reweight", "in.csv", *arguments)
    assert failed.exit_code == status and cause in failed.stderr
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_solve_command(run):
    Path("A.csv").write_text("-1,0,1\n1,0,0\n")
    np.save("A.npy", np.loadtxt("A.csv", delimiter=","))
    assert json.loads(run("solve", "A.csv", "-0.5", ":0.5", "--json").stdout)["weights"] == pytest.approx(
        [0.5, 0.5, 0]
    )
    assert run("solve", "A.npy", "-1:1", "50%", "--out", "w.npy").exit_code == 0
    assert np.load("w.npy") == pytest.approx([0.5, 0.25, 0.25])
    assert run("solve", "A.csv", "0").exit_code == 2


def test_nan_in_a_list_of_labels_is_missing():
    with pytest.raises(ps.InputError, match="'g' of the table has missing values, in row 2"):
        ps.reweight({"g": ["a", "b", float("nan")]}, 'P(g = "a") = 0.2')


def test_conflict_among_many_intervals_has_a_short_message():
    table = {f"c{i}": np.roll(a, 7 * i) for i in range(12)}
    beliefs = [f"interval(c{i}, 90%) = [-1, 1]" for i in range(12)]
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.reweight(table, beliefs, f"E[{' + '.join(table)}] = 12")
    assert str(caught.value).count("\n") < 9

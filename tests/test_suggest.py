"""`suggest`, and the two commands."""

import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.elicitation.suggest.kinds import KINDS
from priorsmith.plots import new_figure

RANGE = ("median = 3", "P(2 < x < 5) = 90%")
QUARTILES = ("quantile(25%) = 25", "median = 30", "quantile(75%) = 40")


@pytest.fixture(scope="module")
def range_rows():
    return ps.suggest(*RANGE, support="positive")


@pytest.fixture(scope="module")
def quartile_rows():
    return ps.suggest(*QUARTILES, support="positive")


def test_exact_rows_meet_beliefs(range_rows):
    assert [row.name for row in range_rows[:3]] == ["LogNormal", "Gamma", "Weibull"]
    for row in range_rows:
        assert row.met
        assert row.miss == 0
        np.testing.assert_allclose([row.cdf(3), row.prior.cdf(5) - row.prior.cdf(2)], [0.5, 0.9], atol=1e-7)


def test_rows_are_sorted_by_residual(quartile_rows):
    assert [row.met for row in quartile_rows] == [True, False, False, False]
    assert quartile_rows[0].name == "smooth"
    residuals = [np.abs(row.cdf([25, 30, 40]) - [0.25, 0.5, 0.75]).max() for row in quartile_rows[1:]]
    np.testing.assert_allclose([row.miss for row in quartile_rows[1:]], residuals, rtol=1e-9)
    assert residuals == sorted(residuals)
    assert "maxent" in " ".join(quartile_rows.notes)


def test_duplicate_rows_are_merged():
    rows = ps.suggest("mean = 2", "sd = 2", support="positive")
    assert rows[0].name == "Exponential"
    assert {"Gamma", "Weibull", "maxent"} <= set(rows[0].same_as)
    assert rows["MaxEnt"] is rows[0]
    with pytest.raises(ps.InputError, match="did you mean LogNormal"):
        rows["lognorml"]


def test_row_reports_assumptions_and_statistics(range_rows):
    row = range_rows["Gamma"]
    oracle = stats.gamma(row.prior.shape, scale=1 / row.prior.rate)
    assert row.assumes == ps.Gamma.story.assumes
    implied = row.implies
    np.testing.assert_allclose(
        [implied.low, implied.high, implied.mean], [*oracle.ppf([0.01, 0.99]), oracle.mean()]
    )
    line = ps.suggest("quantile(25%) = -1", "quantile(75%) = 1")
    assert line["Normal"].implies.tail_weight == pytest.approx(1)
    assert line["Cauchy"].implies.tail_weight == pytest.approx(
        stats.cauchy.ppf(0.99) / line["Normal"].ppf(0.99)
    )


@pytest.mark.parametrize(
    ("beliefs", "support", "first"),
    [
        (["mean = 30", "sd = 10"], "[0, 100]", "Beta"),
        (["mean = 2", "var = 10"], "counts", "NegativeBinomial"),
        (["mean = 3", "var = 2.1"], "0..10", "Binomial"),
        (["mean = 4.5"], "1..6", "truncated Poisson"),
        (["mean = 3"], "{1, 2.5, 10}", "maxent"),
        (["median = 30", "quantile(0.9) = 50"], "(18, inf)", "truncated Normal"),
        (["median = -3", "quantile(0.1) = -5"], "(-inf, 0)", "truncated Normal"),
        (["mode = 2", "quantile(0.9) = 6"], "positive", "LogNormal"),
        (["mean = 0", "sd = 1", "skewness = 0.5"], None, "SkewNormal"),
    ],
)
def test_row_calls_reproduce_priors(beliefs, support, first):
    rows = ps.suggest(*beliefs, support=support)
    assert rows[0].name == first
    assert len({row.support() for row in rows}) == 1
    for row in rows:
        reproduced = eval(row.call.python())
        np.testing.assert_allclose(
            reproduced.cdf(row.ppf([0.1, 0.9])), row.cdf(row.ppf([0.1, 0.9])), atol=5e-3
        )


def test_question_targets_largest_disagreement(range_rows, quartile_rows):
    highs = [row.ppf(0.99) for row in range_rows]
    assert (
        range_rows.question
        == f"What is your 99% point? They range from {min(highs):.3g} to {max(highs):.3g}."
    )
    assert quartile_rows.question is None
    assert ps.suggest("mean = 0.5", "sd = 0.05", support="unit", only="Beta").question is None
    answered = ps.suggest("quantile(1%) = 2", "quantile(99%) = 9", support="positive")
    assert answered.disagreement.level not in (0.01, 0.99)


def test_suggest_accepts_python_function():
    rows = ps.suggest(ps.expectation(np.log, equals=1), "mean = 4", support="positive")
    assert rows["maxent"].name == "Gamma"
    assert "Exponential" in str(rows)


def test_only_selects_one_candidate(range_rows):
    (row,) = ps.suggest(*RANGE, support="positive", only="gamma")
    assert row.prior == range_rows["Gamma"].prior
    with pytest.raises(ps.InputError, match=r"candidates are .*Gamma.*smooth, maxent"):
        ps.suggest(*RANGE, support="positive", only="Beta")
    with pytest.raises(ps.InputError, match="did you mean Gamma"):
        ps.suggest(*RANGE, support="positive", only="Gama")
    with pytest.raises(ps.NoOptimumError):
        ps.suggest(*RANGE, support="positive", only="maxent")


def test_suggestions_print_plot_and_pickle(range_rows):
    assert all(row.name in str(range_rows) and row.name in range_rows._repr_html_() for row in range_rows)
    assert max(map(len, str(range_rows).splitlines())) <= 110
    figure = new_figure()
    range_rows.plot(figure=figure)
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == [*(row.name for row in range_rows), *RANGE]
    assert str(pickle.loads(pickle.dumps(range_rows))) == str(range_rows)


def test_html_escapes_belief_text(quartile_rows):
    rows = ps.suggest("P(x<25)=0.25", "P(x<30)=0.5", "P(x<40)=0.75", support="positive")
    assert "P(x&lt;30)" in rows._repr_html_()
    data = json.loads(json.dumps(quartile_rows.to_dict(), allow_nan=False))
    assert data["candidates"][1]["missed"] == "median = 30"


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_kind_examples_are_valid(kind):
    rows = ps.suggest(about=kind.name)
    for row in rows:
        assert np.isfinite(row.prior.logpdf(row.prior.rvs(3, rng=0))).all()
        assert row.why
        assert row.assumes
    assert rows[0].name in str(rows)
    assert len(json.loads(json.dumps(rows.to_dict(), allow_nan=False))["candidates"]) == len(kind.choices)


@pytest.mark.parametrize(
    ("about", "first"),
    [
        ("Scale parameter", "HalfNormal"),
        ("waiting_time", "Exponential"),
        ("an over-dispersed count", "NegativeBinomial"),
        ("outlier prone measurements", "StudentT"),
        ("shares", "Dirichlet"),
        ("correlation matrices", "LKJ"),
    ],
)
def test_kind_lookup_normalizes_name(about, first):
    assert ps.suggest(about=about)[0].name == first


def test_kind_sets_support_and_order():
    rows = ps.suggest(*RANGE, about="lifetime")
    assert (rows[0].name, rows[0].met, rows[0].support()) == ("Weibull", True, (0, np.inf))
    assert "wear" in rows[0].why


@pytest.mark.parametrize(
    ("beliefs", "options", "error", "pattern"),
    [
        ([], {}, ps.InputError, "about="),
        ([], {"about": "lifetme"}, ps.InputError, "did you mean lifetime"),
        ([], {"about": 3}, ps.InputError, "one of"),
        (["mean = 1"], {"about": "correlation matrix"}, ps.InputError, "one number"),
        (["quantile(0.1) = 3", "median = 2"], {}, ps.InfeasibleError, "median"),
        (["median = 3"], {}, ps.NoOptimumError, "spread"),
    ],
)
def test_suggest_raises_specific_error(beliefs, options, error, pattern):
    with pytest.raises(error, match=pattern):
        ps.suggest(*beliefs, **options)


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_smooth_command_saves_prior(tmp_path):
    result = run_command(
        "smooth", *QUARTILES, "--support", "positive", "--save", tmp_path / "p.json", "--json"
    )
    assert json.loads(result.stdout)["report"]["met"]
    assert ps.load(tmp_path / "p.json").ppf(0.75) == pytest.approx(40)
    assert [run_command("smooth", belief).exit_code for belief in ("median = 3", "mode = 3")] == [3, 2]


def test_suggest_command_writes_outputs(tmp_path):
    result = run_command("suggest", *RANGE, "--support", "positive", "--json", "--plot", tmp_path / "p.svg")
    assert json.loads(result.stdout)["question_level"] == 0.99
    assert (tmp_path / "p.svg").stat().st_size
    assert (
        "gamma("
        in run_command("suggest", *RANGE, "--support", "positive", "--only", "Gamma", "--to", "stan").stdout
    )
    assert "Weibull" in run_command("suggest", "--about", "lifetime").stdout


def test_suggest_command_rejects_inexact_prior(tmp_path):
    result = run_command(
        "suggest", *QUARTILES, "--support", "positive", "--only", "Gamma", "--save", tmp_path / "p.json"
    )
    assert result.exit_code == 2
    assert "--closest" in result.stderr
    assert not (tmp_path / "p.json").exists()


def test_question_formats_small_positive_quantile():
    rows = ps.suggest("quantile(5%) = 2e-9", "quantile(95%) = 9e-9", support="unit")
    assert "e-08 to 0.8." in rows.question


def test_mode_selects_only_families():
    rows = ps.suggest("mode = 3", "quantile(95%) = 10", support="positive")
    assert rows[0].met
    assert "maxent" not in str(rows) and "smooth" not in str(rows)


def test_integer_tail_weight_is_continuous():
    rows = [ps.suggest(f"mean = {mean}", support="counts", only="Poisson")[0] for mean in (8, 9, 10, 11)]
    assert [row.implies.tail_weight for row in rows] == pytest.approx([1] * 4, abs=0.03)


def test_inequalities_add_no_parameter():
    rows = ps.suggest("quantile(10%) >= 31", "median = 35", "quantile(90%) <= 39")
    assert rows[0].name == "Normal" and "SkewNormal" not in str(rows)


def test_duplicate_inexact_rows_are_merged():
    rows = ps.suggest("quantile(5%) = -2", "median = 1", "quantile(95%) = 9")
    quantiles = [tuple(row.prior.ppf([0.1, 0.5, 0.9]).round(3)) for row in rows]
    assert len(set(quantiles)) == len(quantiles)


def test_family_on_request_is_not_tried_by_default():
    beliefs = "median = 3", "quantile(75%) = 6"
    assert "LogLogistic" not in repr(ps.suggest(*beliefs, support="positive"))
    (row,) = ps.suggest(*beliefs, support="positive", only="LogLogistic")
    assert row.sf(12) == pytest.approx(1 / 10)  # The odds triple with each doubling.

"""Percentiles, intervals, formulas in statistics and link functions, against SciPy and closed forms."""

import math
import pickle

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import priorsmith as ps
from priorsmith.beliefs.breakpoints import find_nonsmooth_points, invert_expression
from priorsmith.beliefs.expressions import evaluate_compensated, evaluate_expression, evaluate_slope
from priorsmith.beliefs.functions import UNARY_FUNCTIONS
from priorsmith.beliefs.parser import parse_beliefs, parse_expression, parse_statistic
from priorsmith.beliefs.printing import format_statistic
from priorsmith.beliefs.tokens import format_spelling_hint

COLUMNS = ["a", "b", "c"]


@pytest.fixture(scope="module")
def table():
    z = np.random.default_rng(0).normal(size=(3, 1000))
    return {"a": z[0] + 1, "b": 0.5 * z[0] + z[1] + 0.5, "c": np.exp(z[2] / 2)}


def get_statements(texts, columns=None):
    return [(b.statistic, b.lower, b.upper, b.versus) for b in parse_beliefs(texts, columns)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("p90 <= 25", ["quantile(0.9) <= 25"]),
        ("P2.5 = 1", ["quantile(0.025) = 1"]),
        ("Q1(log(x)) = 1", ["quantile(log(x), 0.25) = 1"]),
        ("95% CI 2 to 50", ["quantile(0.025) = 2", "quantile(0.975) = 50"]),
        ("95%CI: -2–50", ["quantile(0.025) = -2", "quantile(0.975) = 50"]),
        ("90% CrI = (2, 50)", ["quantile(0.05) = 2", "quantile(0.95) = 50"]),
        ("90% credible interval [2%,15%]", ["quantile(0.05) = 0.02", "quantile(0.95) = 0.15"]),
        ("interval(x^2, 80% | x > 0) = [1, 2]", ["P10(x^2 | x > 0) = 1", "P90(x^2 | x > 0) = 2"]),
        ("IQR 4.8-14", ["Q1 = 4.8", "Q3 = 14"]),
        ("IQR = 14 - 4", ["iqr = 10"]),
        ("1 - 2 * mean >= 7", ["mean <= -3"]),
        ("E[(X - E[X])^2] = 4", ["var = 4"]),
        ("E[x^2] = 3 * mean + 1", ["E[x^2 - 3 * x] = 1"]),
        ("P(x = 1) >= P(x = 2) >= 10%", ["P(x = 1) >= P(x = 2)", "P(x = 2) >= 0.1"]),
        ("E[sigmoid(x)] = 0.3", ["E[expit(x)] = 0.3"]),
    ],
)
def test_equivalent_spellings(text, expected):
    assert get_statements(text) == get_statements(expected)
    assert get_statements([belief.text for belief in parse_beliefs(text)]) == get_statements(expected)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("q95 = 1", "P90"),
        ("P975 = 1", "P97.5"),
        ("P100 = 1", "support"),
        ("CI = 1 to 2", "95% CI"),
        ("95% HDI = 1 to 2", "P(2 < x < 50)"),
        ("95% CI = 2 to 15%", "both ends"),
        ("95% CI = 5 to 2", "lower comes first"),
        ("95% CI = 2 kg to 3 kg", "no units"),
        ("median = 3 (95% CI 2 to 5)", "text of its own"),
        ("mean = 2 to 4", "2 <= mean <= 4"),
        ("VaR(5%) = 1", "quantile"),
        ("CVaR = 3", "level"),
        ("cvar(50%) = 3", "either tail"),
        ("gsd = 0.5", "below 1"),
        ("E[sum(x)] = 1", "vector"),
        ("mean = mean", "about a statistic"),
        ("E[x - E[x - E[x - E[x - E[x]]]]] = 1", "limit is 4"),
    ],
)
def test_error_has_hint(text, hint):
    with pytest.raises(ps.InputError) as caught:
        parse_beliefs(text)
    assert hint in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "cv(a | b > 0)",
        "gsd(c) / iqr(a)^2",
        "-2 * cvar(a, 5%) + var(b)",
        "P(a > mean(a) + 2 * sd(a))",
        "E[b | a > median(a)]",
        "kendall(a, b)",
        "rank_corr",
        "E[Phi(a) + log10(c)]",
    ],
)
def test_statistic_prints_as_parseable_text(text):
    statistic = parse_statistic(text, COLUMNS)[0]
    assert parse_statistic(format_statistic(statistic), COLUMNS)[0] == statistic
    assert pickle.loads(pickle.dumps(statistic)) == statistic


def test_long_linear_combination():
    values = {f"c{i}": float(i) for i in range(1000)}
    text = "+".join(f"{(-1) ** (i // 3) * (i % 4 + 1)}*E[c{i}]" for i in range(1000))
    expected = sum((-1) ** (i // 3) * (i % 4 + 1) * i for i in range(1000))
    assert evaluate_expression(parse_statistic(text, list(values))[0].of, values) == expected


def test_column_named_like_statistic():
    result = ps.reweight({"cv": [1.0, 2.0, 3.0], "p1": [0.0, 1.0, 5.0]}, "mean(cv) = 2.5")
    assert result.measure("mean(p1)") == pytest.approx(result.weights @ [0, 1, 5])
    assert result.measure("cv(cv)") == pytest.approx(result.measure("sd(cv)") / 2.5)


@pytest.mark.parametrize(
    ("word", "expected"),
    [("maen", "mean"), ("medain", "median"), ("Gompretz", "Gompertz"), ("CVaR", ""), ("PERT", "")],
)
def test_spelling_hint_is_plausible(word, expected):
    hint = format_spelling_hint(word, ["mean", "median", "var", "Gompertz", "Pareto"])
    assert hint == (expected and f"; did you mean {expected}?")


class TestFunctions:
    @pytest.mark.parametrize("name", UNARY_FUNCTIONS)
    def test_derivative_and_inverse(self, name):
        node = parse_expression(f"{name}(x / 2)")
        below, value, above = evaluate_expression(node, {"x": 0.6 + np.array([-1e-5, 0, 1e-5])})
        assert evaluate_slope(node, {"x": 0.6}, "x") == pytest.approx((above - below) / 2e-5, rel=1e-7)
        if UNARY_FUNCTIONS[name].inverse:
            assert invert_expression(node, value) == pytest.approx([0.6], rel=1e-13)

    @pytest.mark.parametrize(
        ("text", "anchor", "offset", "expected"),
        [
            ("logit(x)", 1.0, -1e-60, 60 * math.log(10)),
            ("probit(x)", 1.0, -1e-60, stats.norm.isf(1e-60)),
            ("log1p(x)", -1.0, 1e-60, -60 * math.log(10)),
            ("log10(x)", 1.0, 1e-60, 1e-60 / math.log(10)),
            ("log2(1 - x)", 1.0, -(2.0**-200), -200),
            ("log(1 - expit(x))", 0.0, 100.0, -100),
            ("log(1 - Phi(x))", 0.0, 20.0, stats.norm.logsf(20)),
            ("log(1 - tanh(x))", 0.0, 50.0, float(mpmath.log(2 / (mpmath.exp(100) + 1)))),
        ],
    )
    def test_compensated_evaluation(self, text, anchor, offset, expected):
        with np.errstate(all="ignore"):
            value = evaluate_compensated(parse_expression(text), anchor, np.array([offset]))
        assert value == pytest.approx([expected], rel=1e-12, abs=0)

    def test_singular_points(self):
        assert find_nonsmooth_points(parse_expression("logit(x / 2) + log1p(x)"), -5, 5) == dict.fromkeys(
            [-1, 0, 2], True
        )


class TestMeasure:
    @pytest.mark.parametrize(
        ("text", "expected"),
        [
            ("cv", math.sqrt(math.expm1(0.25))),
            ("gsd", math.exp(0.5)),
            ("iqr", np.ptp(stats.lognorm(0.5).ppf([0.25, 0.75]))),
            ("cvar(90%)", math.exp(0.125) * special.ndtr(0.5 - special.ndtri(0.9)) / 0.1),
            ("cvar(log(x), 5%)", -0.5 * stats.norm.pdf(special.ndtri(0.05)) / 0.05),
            ("P(x > mean)", special.ndtr(-0.25)),
            ("2 * mean / median + 1", 2 * math.exp(0.125) + 1),
        ],
    )
    def test_lognormal(self, text, expected):
        assert ps.LogNormal(0, 0.5).measure(text) == pytest.approx(expected, rel=1e-9)

    def test_tail_mean_splits_atom(self):
        assert ps.DiscreteUniform(1, 6).measure("cvar(75%)") == pytest.approx((6 / 6 + 5 / 12) / 0.25)

    @pytest.mark.parametrize("seed", range(4))
    def test_dependence_matches_repeated_rows(self, seed):
        rng = np.random.default_rng(seed)
        a, counts = rng.integers(0, 5 + 20 * seed, 60), rng.integers(1, 5, 60)
        b = a // 2 + rng.integers(0, 9, 60)
        result = ps.reweight({"a": a, "b": b}, "mean(a) >= 0", weights=counts)
        a, b = np.repeat(a, counts), np.repeat(b, counts)
        assert result.measure("kendall(a, b)") == pytest.approx(stats.kendalltau(a, b).statistic)
        assert result.measure("rank_corr(a, b)") == pytest.approx(stats.spearmanr(a, b).statistic)
        above = [values > np.quantile(values, 0.5, method="inverted_cdf") for values in (a, b)]
        assert result.measure("concordance(a, b)") == pytest.approx(np.mean(above[0] == above[1]))


class TestMaxent:
    @pytest.mark.parametrize(
        ("beliefs", "support", "expected"),
        [
            (["sd = 3", "cv = 50%"], "real", stats.norm(6, 3)),
            (["E[log(x)] = 0", "gsd = 1.5"], "positive", stats.lognorm(math.log(1.5))),
            (["mean = 1", "E[abs(x - mean)] = 2"], "real", stats.laplace(1, 2)),
            (["Q1 = 0.25", "iqr = 0.5"], "unit", stats.uniform()),
            (["P90 = 0.9", "cvar(90%) = 0.95"], "unit", stats.uniform()),
        ],
    )
    def test_matches_closed_form_and_saves(self, beliefs, support, expected, tmp_path):
        prior, levels = ps.maxent(beliefs, support=support), [0.1, 0.6, 0.97]
        assert prior.cdf(expected.ppf(levels)) == pytest.approx(levels, abs=1e-7)
        prior.save(tmp_path / "prior.json")
        assert ps.load(tmp_path / "prior.json").report.rows == prior.report.rows

    def test_range_is_in_stated_statistic(self):
        with pytest.raises(ps.InfeasibleError) as caught:
            ps.maxent("mean = 0.2", "cv = 3", support="unit")
        assert caught.value.allowed.upper == pytest.approx(2)

    def test_negative_mean_conflicts_with_cv(self):
        with pytest.raises(ps.InfeasibleError):
            ps.maxent("mean = -1", "cv = 0.5")

    def test_positions_count_texts(self):
        with pytest.raises(ps.InfeasibleError, match="stands for") as caught:
            ps.maxent("90% CI 0.1 to 0.3", "mean <= 0.9", "median = 0.5", support="unit")
        assert (caught.value.conflict, caught.value.allowed.position) == ([0, 2], 2)

    @pytest.mark.parametrize("text", ["cv = 0.5", "iqr = 3", "cvar(95%) = 15"])
    def test_refusal_names_working_call(self, text):
        with pytest.raises(ps.InputError, match=r"ps\.fit"):
            ps.maxent("median = 6", text, support="positive")
        assert ps.fit("Gamma", "median = 6", text).report.met


class TestReweight:
    def test_linear_forms_hold_nothing(self, table):
        expected = ps.solve([table["a"] - 4 * table["b"]], [0.0]).weights
        for text in ("mean(a) = 4 * mean(b)", "mean(a) / mean(b) = 4"):
            assert ps.reweight(table, text).weights == pytest.approx(expected)

    def test_spreads(self, table):
        weights = ps.reweight(table, "cv(c) = 0.4", "mean(a) / sd(a) >= 1.5").weights
        ratios = {
            name: math.sqrt(np.cov(x, aweights=weights, ddof=0)) / (weights @ x) for name, x in table.items()
        }
        assert (ratios["c"], ratios["a"]) == pytest.approx((0.4, 1 / 1.5))

    def test_tail_mean(self, table):
        weights, order = ps.reweight(table, "cvar(a, 5%) = -1.5").weights, np.argsort(table["a"])
        masses = np.diff(np.minimum(np.cumsum(weights[order]), 0.05), prepend=0)
        assert masses @ table["a"][order] / 0.05 == pytest.approx(-1.5)

    def test_every_unstated_pair(self, table):
        weights = ps.reweight(table, "corr = 0.2", "corr(b, a) = 0.1").weights
        covariance = np.cov(list(table.values()), aweights=weights)
        sds = np.sqrt(np.diag(covariance))
        assert (covariance / np.outer(sds, sds))[np.triu_indices(3, 1)] == pytest.approx([0.1, 0.2, 0.2])

    def test_chain_has_one_position(self, table):
        with pytest.raises(ps.InfeasibleError) as caught:
            ps.reweight(table, "mean(a) >= mean(b) >= mean(c)", "mean(a) = -1")
        assert (caught.value.conflict, caught.value.allowed.position) == ([0, 1], 1)

    def test_rank_statistic_names_measure(self, table):
        with pytest.raises(ps.InputError, match="measure"):
            ps.reweight(table, "kendall(a, b) = 0.3")


@pytest.mark.parametrize(
    "text",
    [
        'parameter,family,belief\na,lognormal,"interval(95%) = [2,50]"\n',
        "parameter;family;belief\na;lognormal;interval(95%) = [2,50]\n",
        "parameter;family;belief\na;lognormal;P2,5 = 2,0\n;;P97,5 = 50\n",
        "parameter,family,95% CI\na,lognormal,2 to 50\n",
        "parameter,family,95% CI lower,95% CI upper\na,lognormal,2,50\n",
        f"parameter,family,median,GSD\na,lognormal,10,{5 ** (1 / stats.norm.ppf(0.975))}\n",
    ],
)
def test_sheet_forms(text, tmp_path):
    (tmp_path / "sheet.csv").write_text(text)
    assert ps.build(tmp_path / "sheet.csv")["a"].cdf([2, 50]) == pytest.approx([0.025, 0.975])

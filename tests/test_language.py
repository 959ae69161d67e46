"""The belief language: what texts mean, how mistakes are refused, and that printing reads back."""

import copy
import math
import pickle
import random

import numpy as np
import pytest

import priorsmith as ps
from priorsmith.beliefs.expressions import NumberLiteral, Variable, X, build_operation, evaluate_expression
from priorsmith.beliefs.forms import CallForm, parse_call_form, parse_support
from priorsmith.beliefs.limits import MAX_BELIEFS, MAX_DEPTH
from priorsmith.beliefs.parser import parse_belief, parse_beliefs, parse_expression
from priorsmith.beliefs.printing import format_expression, format_statistic
from priorsmith.beliefs.statistics import (
    Correlation,
    Mean,
    Mode,
    Probability,
    Quantile,
    StandardDeviation,
    Variance,
)
from priorsmith.supports import FiniteSet, IntegerRange, Interval

INF = math.inf
COLUMNS = ["a", "b", "race", "Corp HY", "mean", "e", "re.74", "odd`name"]
A, B = Variable("a"), Variable("b")


def parse_bounds(text, columns=None):
    belief = parse_belief(text, columns)
    return belief.statistic, belief.lower, belief.upper


@pytest.mark.parametrize(
    ("text", "statistic", "lower", "upper"),
    [
        ("mean = 4/3", Mean(), 4 / 3, 4 / 3),
        ("3 >= mean", Mean(), -INF, 3),
        ("-pi/2 < mode", Mode(), math.nextafter(-math.pi / 2, 0), INF),
        ("2 >= sd > 1", StandardDeviation(), 1, 2),
        ("0 <= var <= inf", Variance(), 0, INF),
        ("median = 1e3", Quantile(), 1000, 1000),
        ("quantile(90%) < 3", Quantile(level=0.9), -INF, math.nextafter(3, 0)),
        ("P(x > 3) < 0.7%", Probability(build_operation(">", X, 3)), -INF, 0.007),
        ("E[x | x > 2] = 4", Mean(X, build_operation(">", X, 2)), 4, 4),
        ("E[x * (2 + 1)] = 1_000", Mean(build_operation("*", X, 3)), 1000, 1000),
        ("E[x] >= E[x^2]", Mean(build_operation("-", X, build_operation("^", X, 2))), 0, INF),
    ],
)
def test_parsed_bounds(text, statistic, lower, upper):
    assert parse_bounds(text) == (statistic, lower, upper)


@pytest.mark.parametrize(
    "texts",
    [
        ("mean = -1", "  E[X] == −1. ", "MEAN(x)=-1e0", "e(x) = - 1", "-1 = Mean()", "mean\u00a0=\n–1"),
        ("sd <= 2", "std ≤ 2", "SD(X) =< 2", "2 ≥ StDev", "sd < sqrt(4)"),
        ("E[x^2] = 1", "E(x**2) = 1", "E[x²] = 100%", "mean(x ^ (1 + 1)) = 1"),
        ("P(x > 0) = 0.25", "Pr[0 < X] == 25 %", "p(0<x<inf)=1/4", "P{x > 0} = 25e-2", "prob(x > 0) = .25"),
        ("P(2 < x <= 5) = 0.9", "P(x > 2 and x <= 5) = 0.9", "P((x > 2) & (x ≤ 5)) = 0.9"),
        ("P(x not in {1, 3}) = 0.5", "P(NOT x IN {1,3}) = 0.5"),
    ],
)
def test_spellings_agree(texts):
    assert len({parse_bounds(text) for text in texts}) == 1


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("-x^2", lambda x: -(x**2)),
        ("2^-x^2", lambda x: 2 ** -(x**2)),
        ("x^2^0.5", lambda x: x ** (2**0.5)),
        ("1 - x - 2 / x / 3 * x", lambda x: 1 - x - 2 / x / 3 * x),
        ("max(x, 1, 2 - x) + ln(e * x)", lambda x: np.maximum(np.maximum(x, 1), 2 - x) + 1 + np.log(x)),
        ("not x < 1 or x < 0.5 and x != 0.25", lambda x: ~(x < 1) | ((x < 0.5) & (x != 0.25))),
        ("x * (3 > x >= 1)", lambda x: x * ((x >= 1) & (x < 3))),
    ],
)
def test_precedence_matches_python(text, function):
    x = np.arange(1, 16) / 4
    np.testing.assert_allclose(evaluate_expression(parse_expression(text), {"x": x}), function(x), rtol=1e-14)


def test_columns():
    assert parse_bounds("corr(`Corp HY`, A) = 0.5", COLUMNS)[0] == Correlation(Variable("Corp HY"), other=A)
    assert parse_bounds("quantile(a, 0.9 | b > 0) = 1", COLUMNS)[0] == Quantile(
        A, build_operation(">", B, 0), 0.9
    )
    assert parse_bounds("mean(mean * e) = 1", COLUMNS)[0].of == build_operation(
        "*", Variable("mean"), Variable("e")
    )
    assert parse_bounds("sd = 1", ["a"])[0] == StandardDeviation(A)
    event = parse_expression("race in {'b', “c”} and race != \"c\"", COLUMNS)
    assert evaluate_expression(event, {"race": np.array(["a", "b", "c"])}).tolist() == [False, True, False]


@pytest.mark.parametrize("text", ["mean(a) - sd(b) >= 2", "mean(a) >= sd(b) + 2", "2 <= mean(a) - sd(b)"])
def test_comparison_bounds_difference(text):
    assert parse_bounds(text, COLUMNS) == (Mean(A), 2, INF)
    assert parse_belief(text, COLUMNS).versus == StandardDeviation(B)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("P(x > 1) = 25", "did you mean 25%"),
        ("sd = -1", "negative"),
        ("3 <= mean <= 1", "reversed"),
        ("P(5 < x < 2) = 0.5", "reversed"),
        ("1 <= mean >= 0", "same way"),
        ("quantile(90) = 1", "did you mean 90%"),
        ("quantile(1) = 1", "support"),
        ("quantile = 1", "level"),
        ("kurtosis = 0", "did you mean 3"),
        ("mean(age) = 3", "reweight"),
        ("corr(x, x^2) = 0", "reweight"),
        ("mean >= x", "did you mean mean(x)"),
        ("mean = 1,5", "comma"),
        ("quantile(0,9) = 2", "comma"),
        ("P(x > 1,5) = 0.5", "comma"),
        ("E[log(1,5 + x)] = 1", "comma"),
        ("P(x in {1,5, 2,5}) = 0.5", "comma"),
        ("mean = 1 000", "thousands"),
        ("meen = 1", "did you mean mean"),
        ("E[sqr(x)] = 1", "did you mean sqrt"),
        ("E[2x] = 1", "did you mean 2 * x"),
        ("E[|x|] = 1", "abs(x)"),
        ("sd(x - mean) = 1", "put its value there"),
        ("x > 3", "did you mean mean(x)"),
        ("P(x) = 0.5", "event"),
        ("P(x in [1, 3]) = 0.5", "braces"),
        ("P(x > 1", "never closed"),
        ("mean", "ends where"),
        ("mean = 0, sd = 1", "of its own"),
        ("mean = 3 kg", "units"),
        ("mean = 3 ± 1", "range"),
        ("mean != 3", "value or a bound"),
        ("mean = inf", "finite"),
        ("mean + inf >= inf", "end of a range"),
        ("min = 0", "support"),
        ("mean <= inf", "says nothing"),
        ("mean = 1/0", "undefined"),
        ("mean = 9^9^9^9", "too large"),
        ("mean = 1e999", "out of range"),
        ("P(x > 1) = 1e-999", "out of range"),
        ("E[3] = 3", "constant"),
        ("E[__import__('os')] = 1", "unknown function"),
        ("mean = 3 +- 1", "does not say how close"),
        ("mean = 3+/-1", "does not say how close"),
        ("mean = 2-4", "2 <= mean <= 4"),
        ("median = 10 – 20%", "10% <= median <= 20%"),
    ],
)
def test_syntax_error_has_caret_and_hint(text, expected_message):
    with pytest.raises(ps.InputError) as refusal:
        parse_belief(text)
    message, line, caret = str(refusal.value).splitlines()
    assert expected_message in message
    assert line.strip() == text
    assert set(caret.strip()) == {"^"}


def test_caret_position():
    with pytest.raises(ps.InputError) as refusal:
        parse_belief("E[a  ** 2 + `corp hi`] ≥ 1", COLUMNS)
    message, line, caret = str(refusal.value).splitlines()
    assert "did you mean `Corp HY`" in message
    assert line[caret.index("^") : len(caret)] == "`corp hi`"


@pytest.mark.parametrize(
    "text",
    [
        "mean = " + "(" * 10_000 + "1" + ")" * 10_000,
        "mean = " + "(" * 5_000 + "1" + ")" * 5_000,
        "mean = " + "-" * 5_000 + "1",
        "E[" + "x^" * 5_000 + "x] = 1",
        "E[" + "abs(" * MAX_DEPTH + "x" + ")" * MAX_DEPTH + "] = 1",
        "E[max(" + "x, " * 5_000 + "x)] = 1",
        "E[x" + "²" * 5_000 + "] = 1",
        "P(" + "not " * 4_000 + "x > 1) = 1",
        "P(x" + " in {1}" * 2_000 + ") = 1",
    ],
    ids=lambda text: text[:12],
)
def test_limit_errors_are_short(text):
    with pytest.raises(ps.InputError, match="limit") as refusal:
        parse_belief(text)
    assert len(str(refusal.value)) < 400


def test_belief_count_limit():
    assert len(parse_beliefs(["mean = 1", ["sd = 1"] * (MAX_BELIEFS - 1)])) == MAX_BELIEFS
    with pytest.raises(ps.InputError, match="limit"):
        parse_beliefs([iter(lambda: "mean = 1", None)])


@pytest.mark.parametrize("item", [3, None, b"mean = 1", {"mean": 1}, np.array(1.0), ""])
def test_non_belief_raises(item):
    with pytest.raises(ps.InputError, match="mean = 3"):
        parse_beliefs([item])


@pytest.mark.parametrize("length", [24, 25, 100, 1500])
def test_long_sum_is_balanced(length):
    weights = np.random.default_rng(length).integers(-9, 10, length)
    tree = parse_expression(" ".join(f"{weight:+}*x" for weight in weights))
    assert evaluate_expression(tree, {"x": 2.0}) == 2 * weights.sum()
    assert pickle.loads(pickle.dumps(tree)) == tree == parse_expression(format_expression(tree))


def test_maximum_depth_is_traversable():
    tree = parse_expression("1 + x * (" * (MAX_DEPTH // 2 - 1) + "-x" + ")" * (MAX_DEPTH // 2 - 1))
    assert copy.deepcopy(tree) == tree == parse_expression(format_expression(tree))


def generate_formula(rng, depth):
    if depth == 0:
        return rng.choice(["a", "`Corp HY`", "`odd``name`", "e", "re.74", "2", "-1.5", "1e-7"])
    left, right = (generate_formula(rng, rng.randrange(depth)) for _ in "lr")
    shapes = [
        "({} + {})",
        "({} - {})",
        "({} * {})",
        "({} / {})",
        "(({})^{})",
        "min({}, {})",
        "(-{})",
        "cos({})",
    ]
    return rng.choice([*shapes, f"({generate_event(rng, depth - 1)})"]).format(left, right)


def generate_event(rng, depth):
    if depth and rng.random() < 0.6:
        shape = rng.choice(["({} and {})", "({} or {})", "(not {})"])
        return shape.format(generate_event(rng, depth - 1), generate_event(rng, depth - 1))
    shape = rng.choice(["b * {} < 1", "0 <= b + {} < 2", "b != {}", "race = 'it''s \"b\"'"])
    return shape.format(generate_formula(rng, depth))


def test_format_round_trip():
    rng, read = random.Random(1), 0
    for _ in range(500):
        shape = rng.choice(
            ["E[{0}]", "sd({0} | {1})", "P({1})", "quantile({0}, 0.1)", "corr(a, {0})", "median({0})"]
        )
        try:
            statistic = parse_bounds(
                shape.format(generate_formula(rng, 3), generate_event(rng, 2)) + " = 0.5", COLUMNS
            )[0]
        except ps.InputError:
            continue
        read += 1
        assert parse_bounds(format_statistic(statistic) + " = 0.5", COLUMNS)[0] == statistic
    assert read > 300


def test_fuzzed_text_parses_or_raises():
    rng = random.Random(2)
    seeds = [
        "0.1 <= P ( 2 < x < 5 and not x in { 3 , 4 } | x > 1 ) <= 90 %",
        "E [ max ( x , 1 ) ^ 2 / log ( x ) ] = - pi / 2",
        "quantile ( a , 0.9 ) >= mean ( `Corp HY` | race = 'b' ) + 1",
        "corr ( a , b ) = 0.5",
        "Mixture ( [ Normal ( mu = x , sigma = 1 ) ] , w = ( 1 , 2 ) )",
        "( 0 , inf )",
        "- 3 .. 4",
        "{ 1 , 2.5 }",
    ]
    pieces = [
        *" ".join(seeds).split(),
        *"\"'`“²½٣∞−.\\\0\ud800_",
        "",
        "1e400",
        "1e308",
        "nan",
        "e",
        "0",
        "or",
        "!=",
    ]
    readers = [
        parse_belief,
        lambda t: parse_belief(t, COLUMNS),
        parse_support,
        lambda t: parse_call_form(t, "x"),
    ]
    read = 0
    for _ in range(4000):
        words = rng.choice(seeds).split()
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(words) + 1)
            words[at : at + rng.randrange(3)] = rng.choices(pieces, k=rng.randrange(3))
        text = rng.choice([" ", " ", ""]).join(words)
        for reader in readers:
            try:
                reader(text)
                read += 1
            except ps.InputError:
                pass
    assert read > 1000


def test_expectation():
    belief = ps.expectation(np.tanh, at_least=0.1, at_most=0.3, breaks=[2, 1])
    assert (belief.text, belief.statistic.of.breaks) == ("0.1 <= E[tanh(x)] <= 0.3", (1, 2))
    assert parse_beliefs([belief]) == (belief,)
    for options in (
        {},
        {"equals": 1, "at_most": 2},
        {"equals": math.nan},
        {"equals": "1"},
        {"at_least": 2, "at_most": 1},
        {"equals": 1, "breaks": ["a"]},
    ):
        with pytest.raises(ps.InputError):
            ps.expectation(np.tanh, **options)


@pytest.mark.parametrize(
    ("spellings", "support"),
    [
        ((None, "real", " Real ", "(-inf, inf)", "(−∞,+∞)", (None, None)), Interval(-INF, INF)),
        (("positive", "[0, inf)", (0, np.inf)), Interval(0, INF)),
        (("[-pi, pi]",), Interval(-math.pi, math.pi)),
        (("unit", "(0,1]", "[0%, 100%]"), Interval(0, 1)),
        (("-1..6", "-1 ... 2*3", range(-1, 7), range(6, -2, -1)), IntegerRange(-1, 6)),
        (("counts", "0..inf"), IntegerRange(0, INF)),
        (("0..10^15", range(10**15 + 1)), IntegerRange(0, 1e15)),
        (
            ("{1, 3, 5}", "{5,3,1,1}", [5, 1, 3], np.array([1, 3, 5]), range(1, 6, 2)),
            FiniteSet(np.array([1.0, 3, 5])),
        ),
        (("{0, 1}", {0, 1}), FiniteSet(np.array([0.0, 1]))),
    ],
)
def test_supports(spellings, support):
    assert [parse_support(spelling) for spelling in (*spellings, str(support))] == [support] * (
        len(spellings) + 1
    )


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ([0, 1], "ambiguous"),
        ((1, 2, 3), "list"),
        ("[5, 0]", "did you mean [0, 5]"),
        ("6..1", "did you mean 1..6"),
        ("[1, 1]", "different"),
        ((0, math.nan), "different"),
        ("0.5..2", "range of integers"),
        ("0..10^18", "0..inf"),
        (range(10**30), "0..inf"),
        (range(0, 10**15, 2), "limit"),
        ("[1, 2, 3]", "braces"),
        ("[0, 1,000]", "comma"),
        ("{1,5, 2,5}", "comma"),
        ("{1, 2, ..., 6}", "1..6"),
        ("postive", "did you mean positive"),
        ("0, 1", "[0, 1]"),
        ("[-1e308, 1e308]", "wider"),
        ([], "no values"),
        ([1, 2, INF], "finite"),
        (["a", "b", "c"], "not a support"),
        (5, "not a support"),
    ],
)
def test_invalid_support_has_hint(value, expected_message):
    with pytest.raises(ps.InputError) as refusal:
        parse_support(value)
    assert expected_message in str(refusal.value)


def test_text_forms():
    assert parse_call_form(" inverse gamma ") == CallForm("inverse gamma")
    assert parse_call_form("Student-t(4, sigma=1/2)") == CallForm("Student-t", (4.0,), {"sigma": 0.5})
    assert parse_call_form("Normal(mu=2*X)", ["x"]).keywords == {
        "mu": build_operation("*", NumberLiteral(2), X)
    }
    assert parse_call_form("Mixture([Beta(1, 2)], (1, -inf), names=['a'])") == CallForm(
        "Mixture", ([CallForm("Beta", (1.0, 2.0))], [1.0, -INF]), {"names": ["a"]}
    )
    for text in ("Normal(x, 1)", "Normal(mu=0, 1)", "Normal(a=1, a=2)", "Normal(0,5, 1)", "", "N(" * 9_000):
        with pytest.raises(ps.InputError):
            parse_call_form(text)


def test_sums_are_not_parsed_as_ranges():
    assert parse_belief("E[abs(x+-1)] = 2").statistic == parse_belief("E[abs(x + (-1))] = 2").statistic
    assert parse_belief("P(x > 1) = 1-0.25").lower == 0.75
    assert parse_belief("mean = 2 - 4").lower == -2

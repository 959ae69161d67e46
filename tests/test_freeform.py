"""Free-form densities and expectations, against distributions that SciPy knows."""

import math

import numpy as np
import pytest
from scipy import special, stats

import priorsmith as ps
from priorsmith.beliefs.breakpoints import find_breakpoints, find_event_intervals
from priorsmith.beliefs.expressions import PythonFunction
from priorsmith.beliefs.forms import parse_support
from priorsmith.beliefs.parser import parse_expression
from priorsmith.distributions.freeform import Freeform
from priorsmith.numerics.quadrature import build_gauss_rule


def build_freeform(log_density, support):
    term = parse_expression(log_density) if isinstance(log_density, str) else log_density
    return Freeform.from_terms([(1.0, term)], parse_support(support))


REFERENCES = {
    "normal": ("-x^2 / 2", "real", stats.norm(), [-300, -37, -3, 0.1, 5, 30, 60]),
    "function": (
        PythonFunction(lambda x: -((x - 1e4) ** 2) / 2),
        "real",
        stats.norm(1e4),
        [9900, 9997, 10_005, 10_030],
    ),
    "gamma": ("-x - 0.7 * log(x)", "positive", stats.gamma(0.3), [1e-200, 1e-30, 0.1, 5, 600]),
    "beta": ("-0.9 * log(x) - 0.7 * log(1 - x)", "unit", stats.beta(0.1, 0.3), [1e-100, 0.1, 0.9, 1 - 1e-15]),
    "prior": (ps.Beta(0.1, 0.3), "unit", stats.beta(0.1, 0.3), [1e-100, 0.1, 0.9, 1 - 1e-15]),
    "pareto": ("-3.5 * log(x)", "(1, inf)", stats.pareto(2.5), [1.001, 10, 1e24, 1e80]),
    "student": ("-2 * log(1 + x^2 / 3)", "real", stats.t(3), [-1e20, -1, 10, 1e24]),
    "geometric": ("x * log(0.999)", "1..inf", stats.geom(0.001), [1, 2, 50, 1000, 9000]),
    "poisson": (ps.Poisson(5000), "counts", stats.poisson(5000), [4700, 5000, 5100, 5300]),
}


@pytest.mark.parametrize(("log_density", "support", "reference", "x"), REFERENCES.values(), ids=REFERENCES)
def test_interface_matches_scipy(log_density, support, reference, x):
    prior, levels = build_freeform(log_density, support), np.array([1e-9, 0.01, 0.5, 0.9])
    tolerances = {"rel": 1e-9, "abs": 1e-300}
    assert prior.logpdf(x) == pytest.approx(
        reference.logpmf(x) if prior.discrete else reference.logpdf(x), **tolerances
    )
    for method, at in [("cdf", x), ("sf", x), ("logcdf", x), ("logsf", x)]:
        assert getattr(prior, method)(at) == pytest.approx(getattr(reference, method)(at), **tolerances), (
            method
        )
    for method in ("ppf", "isf"):
        assert getattr(prior, method)(levels) == pytest.approx(
            getattr(reference, method)(levels), rel=1e-9, abs=1e-13
        )
    assert (prior.mean(), prior.var()) == pytest.approx(
        (reference.mean(), reference.var()), rel=1e-9, abs=1e-13
    )
    assert prior.expect("x > 0.7") == pytest.approx(reference.sf(0.7), rel=1e-9)


@pytest.mark.parametrize("name", ["normal", "gamma", "pareto", "student"])
def test_batched_quantile_accuracy(name):
    log_density, support, reference, _ = REFERENCES[name]
    prior, levels = (
        build_freeform(log_density, support),
        np.append(1e-30, np.random.default_rng(0).random(40_000)),
    )
    np.testing.assert_allclose(prior.ppf(levels), reference.ppf(levels), rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(prior.isf(levels), reference.isf(levels), rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(prior.cdf(reference.ppf(levels[1:])), levels[1:], rtol=1e-10)


@pytest.mark.parametrize("name", ["normal", "gamma", "pareto", "student"])
def test_interpolated_quantile_accuracy(name):
    log_density, support, reference, _ = REFERENCES[name]
    prior, levels = build_freeform(log_density, support), np.random.default_rng(0).random((400, 300)).T
    levels[0, :2] = 1e-30, 1e-6
    original = levels.copy()
    for method, tail in ((prior.ppf, reference.cdf), (prior.isf, reference.sf)):
        error = np.abs(tail(method(levels)) - original)
        assert error.max() < 1e-12
        assert name == "pareto" or (error < 1e-9 * original).all()
    np.testing.assert_array_equal(levels, original)


def test_interpolated_quantiles_at_jumps_and_invalid_levels():
    prior = build_freeform(ps.Mixture([ps.Uniform(0, 1), ps.Uniform(2, 4)], [0.3, 0.7]), "[0, 4]")
    levels = np.append([0, 1, -0.1, 1.1, np.nan, np.inf], np.random.default_rng(0).random(200_000))
    expected = np.where(levels <= 0.3, levels / 0.3, 2 + 2 * (levels - 0.3) / 0.7)
    expected[2:6] = np.nan
    np.testing.assert_allclose(prior.ppf(levels), expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(prior.isf(1 - levels), expected, rtol=0, atol=1e-12)


def test_discrete_tail_underflow():
    assert build_freeform("-x", "counts").logsf(2000) == pytest.approx(-2001)
    assert build_freeform("-x", "{0, 1, 900, 1000}").logsf(1) == pytest.approx(
        -900 - math.log1p(math.exp(-1))
    )


def test_integer_power_law_normalizer():
    prior = build_freeform("-1.5 * log(x)", "1..inf")
    k = np.array([1, 30, 1e3, 1e7, 1e15])
    assert prior.sf(k) == pytest.approx(special.zeta(1.5, k + 1) / special.zeta(1.5), rel=1e-10)


def test_improper_density_is_rejected():
    with pytest.raises(ps.ConvergenceError, match="no finite total"):
        build_freeform("-log(x)", "(1, inf)")


@pytest.mark.parametrize(
    ("prior", "formula", "expected"),
    [
        (ps.Gamma(3, rate=2), "exp(x)", 8),
        (ps.Gamma(3, rate=2), "log(x)", special.digamma(3) - math.log(2)),
        (ps.Gamma(0.001, rate=1), "x^2", 0.001 * 1.001),
        (ps.Gamma(1, rate=1), "1 / x", math.inf),
        (ps.Normal(1e6, 1e-3), "abs(x - 1e6)", 1e-3 * math.sqrt(2 / math.pi)),
        (ps.Normal(0, 1), "log(x)", math.nan),
        (ps.Cauchy(0, 1), "x", math.nan),
        (ps.Cauchy(0, 1), "x^2", math.inf),
        (ps.StudentT(2.05, 0, 1), "x^2", 41),
        (ps.Pareto(1.01, 1), "x", 101),
        (ps.Poisson(4), "abs(x - 1)", 3 + 2 * math.exp(-4)),
        (ps.Geometric(1e-9), "x", 1e9),
        (
            ps.Mixture([ps.Normal(0, 1), ps.Normal(1e5, 1e-2)], weights=[1 - 1e-6, 1e-6]),
            "x^2",
            1 - 1e-6 + 1e4,
        ),
        (build_freeform("-1.125 * log(x)", "(1, inf)"), "x", math.inf),
    ],
)
def test_finite_and_divergent_expectations(prior, formula, expected):
    assert prior.expect(formula) == pytest.approx(expected, rel=1e-7, nan_ok=True)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("abs(x - 1) + max(2 * x, 7)", [1, 3.5]),
        ("(x - 3)^2 > 4", [1, 5]),
        ("x * x - x > 6", [-2, 3]),
        ("(x - 2) * (x - 2.001) + 1e-9 < 0", 2.0005 + np.array([-1, 1]) * math.sqrt(0.0005**2 - 1e-9)),
        ("sin(x) > 0", math.pi * np.arange(-3, 4)),
    ],
)
def test_breakpoints(formula, expected):
    assert find_breakpoints(parse_expression(formula), -10, 10) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("event", "support", "intervals"),
    [
        ("2 < x < 5", "real", [(2, 5)]),
        ("2 < x < 5", "counts", [(2, 4)]),
        ("x >= 2 and x != 4", "1..6", [(1, 3), (4, math.inf)]),
        ("x < 3", "{1, 2.5, 10}", [(-math.inf, 2.5)]),
        ("x = 3", "real", []),
    ],
)
def test_event_intervals(event, support, intervals):
    assert find_event_intervals(parse_expression(event), parse_support(support)) == intervals


def test_gauss_rule_is_exact_for_high_powers():
    nodes, weights = build_gauss_rule([0, 0.3, 1])
    assert (weights * nodes**47).sum() == pytest.approx(1 / 48, rel=1e-13)

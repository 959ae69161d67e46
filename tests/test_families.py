"""The conformance suite: every family, ordinary and extreme members alike, against mpmath and SciPy."""

import math
import pickle
import re

import numpy as np
import pytest

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from priorsmith.distributions.families.parameters import RangeCondition
from priorsmith.distributions.registry import as_prior
from tests.family_oracles import ORACLES, compute_exact_values
from tests.scipy_twins import SCIPY

TOLERANCE = 1e-10
#: Declared values of members that stress the formulas. A new family needs a line here and an oracle.
EXTREME = {
    "Uniform": [(-1e9, 1e-9), (1e-9, 3e-9)],
    "Normal": [(1e9, 1e3), (0.0, 1e-9)],
    "HalfNormal": [(1e-9,), (1e9,)],
    "LogNormal": [(-20.0, 8.0), (20.0, 1e-3)],
    "LogitNormal": [(-20.0, 1e-2), (3.0, 10.0)],
    "SkewNormal": [(0.0, 1e9, -1e6), (0.0, 1e-9, 1e-3), (2.0, 3.0, -0.7), (0.0, 1.0, 30.0)],
    "GeneralizedNormal": [(0.0, 1e-9, 0.05), (0.0, 1e9, 1e3), (1.0, 2.0, 1.0)],
    "Laplace": [(1e9, 1e5), (0.0, 1e-9)],
    "Logistic": [(-1e9, 1e5), (0.0, 1e-9)],
    "StudentT": [(1e-3, 0.0, 1.0), (0.4, 0.0, 1e-9), (1e9, 5.0, 2.0), (1.0, 0.0, 1.0), (150.0, 0.0, 1e9)],
    "HalfStudentT": [(1e-3, 1.0), (0.4, 1e-9), (1e9, 1e9)],
    "Cauchy": [(1e9, 1e5), (0.0, 1e-9)],
    "HalfCauchy": [(1e-9,), (1e9,)],
    "Gamma": [(1e-3, 1.0), (0.05, 1e-9), (1.0, 1e9), (9e3, 1.0), (1e5, 3.0), (1e9, 1.0)],
    "InverseGamma": [(1e-3, 1.0), (0.5, 1e9), (1e9, 1e9)],
    "ChiSquared": [(1e-2,), (1e9,)],
    "Exponential": [(1e-9,), (1e9,)],
    "Weibull": [(1e-2, 1.0), (0.3, 1e9), (1.0, 1.0), (1e4, 1e-9)],
    "Gompertz": [(1e-9, 1e-9), (1e9, 1.0)],
    "Gumbel": [(1e9, 1e5), (0.0, 1e-9)],
    "Pareto": [(1e-3, 1.0), (0.125, 1e-9), (1e9, 1e9)],
    "InverseGaussian": [(1.0, 1e-3), (1e9, 1.0), (1.0, 1e9), (1e-9, 1e-9)],
    "Beta": [
        (1e-3, 1e-3, 0.0, 1.0),
        (0.5, 1e9, 0.0, 1.0),
        (1e9, 3e9, 0.0, 1.0),
        (40.0, 0.3, -1e9, 0.0),
        (1.0, 1.0, 2.0, 7.0),
        (900.0, 5e3, 0.0, 1e-9),
    ],
    "Triangular": [(0.0, 0.0, 1e9), (-1e-9, 0.0, 0.0), (0.0, 1e-9, 1.0)],
    "PERT": [(0.0, 0.0, 1e9, 4.0), (-1e-9, 0.0, 0.0, 0.01), (2.0, 5.0, 14.0, 1e4)],
    "VonMises": [(0.0, 0.0), (1.0, 1e-3), (-2.0, 25.0), (0.0, 700.0), (0.0, 1e9)],
    "LogLogistic": [(1e-2, 1.0), (1.0, 1e9), (1e4, 1e-9)],
    "Frechet": [(1e-2, 1.0), (1.0, 1e9), (1e4, 1e-9)],
    "LogUniform": [(1e-200, 1e200), (1e9, 1.001e9), (1e-9, 2e-9)],
    "Kumaraswamy": [(1e-2, 1e-2), (0.5, 1e9), (1e3, 0.3), (1.0, 1.0), (60.0, 1e18)],
    "GeneralizedExtremeValue": [
        (0.0, 1e-9, 0.0),
        (1.0, 2.0, 1e-12),
        (1.0, 2.0, -1e-12),
        (0.0, 1e9, -0.3),
        (2.0, 1.0, 0.5),
        (0.0, 1.0, -1.0),
        (-4.0, 8.0, -2.0),
        (0.0, 1e-9, 4.0),
    ],
    "GeneralizedPareto": [
        (0.0, 1e-9, 0.0),
        (0.0, 2.0, 1e-12),
        (1.0, 2.0, -1e-12),
        (0.0, 1e9, -0.3),
        (0.0, 1.0, -1.0),
        (-4.0, 8.0, -2.0),
        (0.0, 1e-9, 50.0),
    ],
    "ExGaussian": [(0.0, 1e-9, 1.0), (0.0, 1e9, 1e3), (1e3, 1.0, 900.0), (0.0, 1.0, 2e3), (0.0, 1.0, 0.1)],
    "AsymmetricLaplace": [(0.0, 1e-9, 1e-6), (0.0, 1e9, 1e3), (1.0, 2.0, 1.0)],
    "Hypergeometric": [(10**9, 3 * 10**8, 400), (10**12, 1, 10**6), (900, 850, 800), (3, 1, 2), (2, 1, 1)],
    "Bernoulli": [(1e-120,), (1 - 1e-12,)],
    "Binomial": [(10**9, 0.3), (10**9, 1e-9), (2000, 0.999), (1, 0.5)],
    "BetaBinomial": [(300, 1e-3, 1e-3), (300, 1e9, 2e9), (600, 700.0, 0.5)],
    "NegativeBinomial": [(5.0, 1e-3), (5.0, 1e9), (1e9, 2.5), (1e9, 1e9), (1e-9, 1.0)],
    "Geometric": [(1e-9, 0), (1 - 1e-9, 1)],
    "Poisson": [(1e-9,), (700.0,), (1e9,)],
    "DiscreteUniform": [(-(10**9), 10**9), (-3, -1)],
    "Categorical": [([1e-120, 0.5, 0.0, 0.5, 1e-150],)],
}


def build_member(family, values):
    return family(**{p.name: value for p, value in zip(family.declared, values, strict=True)})


MEMBERS = [build_member(f, values) for name, f in FAMILIES.items() for values in [f.typical, *EXTREME[name]]]
parametrize_members = pytest.mark.parametrize("member", MEMBERS, ids=repr)
parametrize_families = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
SCALAR_FAMILIES = [family for family in FAMILIES.values() if family is not ps.Categorical]
TAILS = np.array([1e-100, 1e-7, 0.3])
SUMMARIES = ("mean", "var", "skewness", "kurtosis", "mode", "entropy")


def test_suite_coverage():
    assert len(FAMILIES) == 43
    assert set(FAMILIES) == set(EXTREME) == set(ORACLES) <= set(ps.__all__)


def select_interior(member, x):
    lower, upper = member.support()
    x = np.unique(x[np.isfinite(x)])
    if member.discrete:
        return x[(x >= lower) & (x < upper)]
    return x[(x > lower) & (x < upper) & ((abs(x) > 1e-300) | (x == 0)) & (abs(x) < 1e290)]


@parametrize_members
def test_density_and_tails_match_mpmath(member):
    lows, highs = member.ppf(TAILS), member.isf(TAILS)
    with np.errstate(all="ignore"):
        far = np.array([member.ppf(1e-300), member.isf(1e-300)])
        # Beyond these, the tail itself underflows and only its log is left.
        further = np.append(far + 0.6 * (far - [lows[0], highs[0]]), far[0] / 1e3 if far[0] > 0 else [])
    points = np.concatenate([lows, highs, np.floor(further) if member.discrete else further])
    for x in select_interior(member, points):
        # A formula cannot do better than its answer changes when x moves by a rounding error.
        step = 0.0 if member.discrete else 2 * np.spacing(x)
        for name, expected in compute_exact_values(member, x).items():
            method = getattr(member, name)
            with np.errstate(invalid="ignore"):
                rounding_bound = np.nan_to_num(abs(method(x + step) - method(x - step)), posinf=0)
            floor = TOLERANCE if name == "logpdf" else 1e-300
            assert method(x) == pytest.approx(expected, rel=TOLERANCE, abs=max(floor, rounding_bound)), (
                name,
                x,
            )
            assert method([x, x])[1] == pytest.approx(method(x), rel=1e-12, abs=floor), (name, x)


@parametrize_members
def test_quantile_round_trip(member):
    levels = np.array([1e-300, 1e-100, 1e-20, 1e-7, 1e-3, 0.3, 0.5, 0.8, 1 - 1e-7])
    for quantile, tail, other, sign in (
        (member.ppf, member.cdf, member.sf, 1),
        (member.isf, member.sf, member.cdf, -1),
    ):
        batched = quantile(levels)
        for p, x in zip(levels, batched, strict=True):
            assert quantile(p) == pytest.approx(x, rel=TOLERANCE, abs=1e-300)
            if not np.isfinite(x):
                assert tail(np.copysign(1e290, x)) >= p if sign * x < 0 else tail(np.copysign(1e290, x)) <= p
                continue
            step = max(abs(x) * TOLERANCE, 1e-300)
            before, after = (x - max(1, step), x) if member.discrete else (x - step, x + step)
            reached = sorted([tail(before), tail(after)] if p < 0.9 else [other(before), other(after)])
            expected = p if p < 0.9 else 1 - p
            tolerance = 1e-13 if not member.discrete else 1e-9 if p < 0.9 else 1e-8
            assert reached[0] <= expected * (1 + tolerance) and reached[1] >= expected * (1 - tolerance), (
                sign,
                p,
                x,
            )


@parametrize_members
def test_boundary_and_nonfinite_arguments(member):
    lower, upper = member.support()
    edges = np.array([-np.inf, np.nextafter(lower, -np.inf), upper, np.inf, np.nan])
    np.testing.assert_equal(member.cdf(edges), [0, 0, 1, 1, np.nan])
    np.testing.assert_equal(member.logsf(edges), [0, 0, -np.inf, -np.inf, np.nan])
    np.testing.assert_equal(member.pdf(edges[[0, 1, 3, 4]]), [0, 0, 0, np.nan])
    np.testing.assert_equal(member.ppf([0, 1, -0.1, 1.1, np.nan]), [lower, upper, np.nan, np.nan, np.nan])
    assert member.cdf(np.empty((0, 3))).shape == (0, 3)
    assert isinstance(member.cdf(1), float)
    powers = 10.0 ** np.arange(-296, 309, 4)
    x = np.concatenate([-powers[::-1], [0], powers])
    cdf, sf = member.cdf(x), member.sf(x)
    np.testing.assert_allclose(cdf + sf, 1, rtol=TOLERANCE)
    np.testing.assert_allclose(np.exp(member.logcdf(x)), cdf, rtol=TOLERANCE, atol=1e-290)
    np.testing.assert_allclose(np.exp(member.logsf(x)), sf, rtol=TOLERANCE, atol=1e-290)
    assert (np.diff(cdf) >= -1e-14).all()


@pytest.mark.parametrize("name", SCIPY)
def test_typical_member_matches_scipy(name):
    actual = FAMILIES[name].build_example()
    reference = SCIPY[name](*actual.values)
    p = np.random.default_rng(0).random((2, 5))
    x = reference.ppf(p)
    np.testing.assert_allclose(actual.ppf(p), x, rtol=TOLERANCE)
    np.testing.assert_allclose(actual.isf(p), reference.isf(p), rtol=TOLERANCE)
    np.testing.assert_allclose(
        actual.pdf(x), reference.pmf(x) if actual.discrete else reference.pdf(x), rtol=TOLERANCE
    )
    expected = reference.cdf(x if actual.discrete else x + 0.25).clip(0, 1)
    np.testing.assert_allclose(actual.cdf(x + 0.25), expected, rtol=TOLERANCE)


def integrate_summaries(member):
    """Return the summaries from the masses, or from the quantile function on a tanh-sinh rule."""
    if member.discrete:
        x = np.arange(member.ppf(1e-40), member.isf(1e-40) + 1)
        weights = member.pmf(x)
    else:
        t = np.arange(-5.9, 5.9, 0.02)
        share = 1 / (1 + np.exp(np.pi * np.sinh(t)))
        split_level = member.cdf(member.mode()) if 0.01 < member.cdf(member.mode()) < 0.99 else 0.5
        density = 0.02 * np.pi * np.cosh(t) / (2 + 2 * np.cosh(np.pi * np.sinh(t)))
        x = np.concatenate([member.ppf(split_level * share), member.isf((1 - split_level) * share)])
        weights = np.concatenate([split_level * density, (1 - split_level) * density])
    x, weights = x[weights > 0], weights[weights > 0]
    offsets = x - member.median()
    shift = weights @ offsets
    mean, var = member.median() + shift, weights @ (offsets - shift) ** 2
    z = (offsets - shift) / math.sqrt(var)
    log_density = member.logpdf(x)
    entropy = -weights @ np.where(np.isfinite(log_density), log_density, 0)
    return mean, var, (weights * z * z) @ z, (weights * z * z) @ (z * z), entropy


WITH_MOMENTS = [
    "Uniform(-2, 5)",
    "Normal(3, 2)",
    "HalfNormal(2)",
    "LogNormal(1, 0.7)",
    "LogNormal(0, 0.001)",
    "LogitNormal(1, 2.5)",
    "LogitNormal(-30, 1.5)",
    "LogitNormal(0.5, 0.001)",
    "SkewNormal(1, 2, -5)",
    "SkewNormal(0, 1, 300)",
    "GeneralizedNormal(1, 2, 0.7)",
    "GeneralizedNormal(0, 1, 6)",
    "Laplace(1, 2)",
    "Logistic(1, 2)",
    "StudentT(7, 1, 2)",
    "StudentT(1e9, 0, 1)",
    "HalfStudentT(7, 2)",
    "HalfStudentT(1e9, 1)",
    "Gamma(0.6, rate=3)",
    "Gamma(1e9, rate=1)",
    "InverseGamma(7, 2)",
    "InverseGamma(1e7, 2)",
    "ChiSquared(3)",
    "Exponential(rate=3)",
    "Weibull(0.6, 2)",
    "Weibull(3.9, 2)",
    "Weibull(4.1, 2)",
    "Weibull(1e4, 2)",
    "Gompertz(1e-6, rate=2)",
    "Gompertz(1e6, rate=2)",
    "Gompertz(0.7, rate=1)",
    "Gumbel(1, 2)",
    "Pareto(7, 2)",
    "Pareto(1e4, 1)",
    "InverseGaussian(2, 0.3)",
    "InverseGaussian(1, 1e6)",
    "Beta(2, 3, -1, 4)",
    "Beta(0.7, 1e9)",
    "Beta(1e8, 3e8)",
    "Triangular(1, 2, 7)",
    "Triangular(0, 0, 1)",
    "VonMises(1, 0.3)",
    "VonMises(0, 20)",
    "VonMises(0, 1e9)",
    "LogLogistic(7, 2)",
    "LogLogistic(9.9, 2)",
    "LogLogistic(10.1, 2)",
    "LogLogistic(1e4, 2)",
    "Frechet(7, 2)",
    "Frechet(19, 2)",
    "Frechet(21, 2)",
    "Frechet(1e4, 2)",
    "LogUniform(1e-3, 1e6)",
    "LogUniform(1, 2.1)",
    "LogUniform(1, 2.2)",
    "LogUniform(1000, 1002)",
    "Kumaraswamy(0.7, 3)",
    "Kumaraswamy(3, 1e9)",
    "Kumaraswamy(60, 1e18)",
    "Kumaraswamy(500, 2)",
    "GeneralizedExtremeValue(1, 2, 0)",
    "GeneralizedExtremeValue(1, 2, 1e-9)",
    "GeneralizedExtremeValue(1, 2, 0.049)",
    "GeneralizedExtremeValue(1, 2, 0.15)",
    "GeneralizedExtremeValue(1, 2, -0.3)",
    "GeneralizedPareto(1, 2, 0)",
    "GeneralizedPareto(1, 2, 0.15)",
    "GeneralizedPareto(1, 2, -0.3)",
    "ExGaussian(1, 2, 3)",
    "ExGaussian(0, 1, 1e4)",
    "ExGaussian(0, 1, 0.01)",
    "ExGaussian(0, 1, 1e-6)",
    "AsymmetricLaplace(1, 2, 0.4)",
    "AsymmetricLaplace(1, 2, 3)",
    "Hypergeometric(50, 18, 40)",
    "Hypergeometric(1e9, 3e8, 5000)",
    "Hypergeometric(3, 1, 2)",
    "Hypergeometric(2, 1, 1)",
    "Bernoulli(0.2)",
    "Binomial(20, 0.9)",
    "Binomial(1e7, 0.3)",
    "Binomial(300, 0.5)",
    "Binomial(1e9, 1e-9)",
    "BetaBinomial(30, 0.4, 0.7)",
    "BetaBinomial(500, 1e9, 3e9)",
    "NegativeBinomial(mean=5, dispersion=0.01)",
    "Geometric(0.01, start=0)",
    "NegativeBinomial(mean=3000, dispersion=40)",
    "NegativeBinomial(mean=100, dispersion=1e9)",
    "Poisson(1e-6)",
    "Poisson(110)",
    "Poisson(1e7)",
    "DiscreteUniform(-3, 9)",
    "Categorical([0.1, 0, 0.6, 0.3])",
]


@pytest.mark.parametrize("text", WITH_MOMENTS)
def test_summaries_match_quadrature(text):
    member = as_prior(text)
    mean, var, skewness, kurtosis, entropy = integrate_summaries(member)
    assert member.mean() == pytest.approx(mean, rel=TOLERANCE, abs=TOLERANCE * math.sqrt(var))
    assert member.var() == pytest.approx(var, rel=TOLERANCE, abs=0)
    assert member.skewness() == pytest.approx(skewness, rel=TOLERANCE, abs=TOLERANCE)
    assert member.kurtosis() == pytest.approx(kurtosis, rel=TOLERANCE)
    assert member.entropy() == pytest.approx(entropy, rel=TOLERANCE, abs=0)
    grid = member.ppf(np.linspace(0.001, 0.999, 200))
    assert member.logpdf(member.mode()) >= member.logpdf(grid).max() - 1e-12


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cauchy(0, 1)", [np.nan] * 4),
        ("HalfCauchy(1)", [np.inf, np.inf, np.nan, np.nan]),
        ("StudentT(1.5, 2, 1)", [2, np.inf, np.nan, np.nan]),
        ("StudentT(3, 2, 1)", [2, 3, np.nan, np.inf]),
        ("HalfStudentT(0.5, 1)", [np.inf, np.inf, np.nan, np.nan]),
        ("Pareto(3, 1)", [1.5, 0.75, np.inf, np.inf]),
        ("InverseGamma(2, 1)", [1, np.inf, np.nan, np.nan]),
        ("LogNormal(0, 50)", [np.inf] * 4),
        ("LogLogistic(2, 2)", [math.pi, np.inf, np.nan, np.nan]),
        ("Frechet(1, 1)", [np.inf, np.inf, np.nan, np.nan]),
        ("GeneralizedExtremeValue(0, 1, 0.5)", [2 * math.sqrt(math.pi) - 2, np.inf, np.nan, np.nan]),
        ("GeneralizedPareto(0, 1, 1)", [np.inf, np.inf, np.nan, np.nan]),
        ("GeneralizedPareto(0, 3, 0.25)", [4, 32, 50**0.5, np.inf]),
        ("Binomial(5, 1)", [5, 0, np.nan, np.nan]),
    ],
)
def test_divergent_and_undefined_moments(text, expected):
    member = as_prior(text)
    np.testing.assert_allclose([getattr(member, name)() for name in SUMMARIES[:4]], expected)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Bernoulli(0)", 0),
        ("Bernoulli(1)", 1),
        ("Binomial(0, 0.4)", 0),
        ("Binomial(7, 0)", 0),
        ("Binomial(7, 1)", 7),
        ("BetaBinomial(0, 1, 2)", 0),
        ("Geometric(1)", 1),
        ("Hypergeometric(0, 0, 0)", 0),
        ("Hypergeometric(9, 4, 9)", 4),
        ("Hypergeometric(9, 9, 5)", 5),
        ("DiscreteUniform(4, 4)", 4),
        ("Categorical([1])", 0),
    ],
)
def test_degenerate_members(text, value):
    member = as_prior(text)
    np.testing.assert_allclose(member.pmf(value + np.array([-1, 0, 1])), [0, 1, 0])
    np.testing.assert_equal(member.logcdf([value - 1, value]), [-np.inf, 0])
    assert {member.mean(), member.mode(), member.ppf(0.01), member.isf(0.01), *member.rvs(5, 0)} == {value}
    assert member.entropy() == member.var() == 0
    assert member.hdi() == (value, value)


@parametrize_members
def test_draws_match_cdf(member):
    draws = member.rvs((2, 2000), rng=1)
    np.testing.assert_equal(draws, member.rvs((2, 2000), rng=np.random.default_rng(1)))
    assert draws.dtype.kind == ("i" if member.discrete else "f")
    for x in select_interior(member, member.ppf([0.05, 0.3, 0.5, 0.7, 0.95])):
        assert (draws <= x).mean() == pytest.approx(member.cdf(x), abs=0.03)


@parametrize_members
def test_serialization_round_trips(member):
    for copy in (
        as_prior(repr(member)),
        type(member).from_state(member.state()),
        pickle.loads(pickle.dumps(member)),
    ):
        assert copy == member
        assert hash(copy) == hash(member)
        np.testing.assert_equal(copy.values, member.values)
    with pytest.raises(AttributeError, match="immutable"):
        member.values = ()


@pytest.mark.parametrize("family", SCALAR_FAMILIES, ids=lambda family: family.__name__)
def test_formulas_broadcast_over_parameters(family):
    members = [member for member in MEMBERS if type(member) is family]
    batch = family.from_unchecked_values(
        *np.array([member.values for member in members], dtype=float).T[..., None]
    )
    p = np.array([0.2, 0.7])
    x = np.array([member.ppf(p) for member in members])
    is_interior = np.array(
        [np.isin(row, select_interior(member, row)) for member, row in zip(members, x, strict=True)]
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(batch._ppf(p)[is_interior], x[is_interior], rtol=TOLERANCE)
        for name in "logpdf", "cdf", "sf", "logcdf", "logsf":
            each = np.array([getattr(member, name)(row) for member, row in zip(members, x, strict=True)])
            batched = np.broadcast_to(getattr(batch, f"_{name}")(x), x.shape)
            np.testing.assert_allclose(batched[is_interior], each[is_interior], rtol=TOLERANCE, err_msg=name)
        for name in SUMMARIES:
            batched = np.broadcast_to(getattr(batch, f"_{name}")(), (len(members), 1))
            each = [getattr(member, name)() for member in members]
            np.testing.assert_allclose(batched[:, 0], each, rtol=TOLERANCE, err_msg=name)
        assert batch._rvs((len(members), 3), np.random.default_rng(0)).shape == (len(members), 3)


@parametrize_families
def test_invalid_parameter_message(family):
    valid = family.build_example().parameters
    for parameter in family.declared:
        condition = parameter.condition
        invalid = [math.nan, math.inf, "two", [1.5, 2.5], 1j]
        if isinstance(condition, RangeCondition):
            invalid += [end + side for end, side in [(condition.lower, -2), (condition.upper, 2)]]
            invalid += [2.5] * condition.integer_only
        for value in invalid:
            message = f"{parameter.name} must be {condition.description}, but it is {value!r}"
            with pytest.raises(ps.InputError, match=re.escape(message)):
                family(**{**valid, parameter.name: value})


@pytest.mark.parametrize("family", SCALAR_FAMILIES, ids=lambda family: family.__name__)
def test_start_matches_moments(family):
    example = family.build_example()
    center, spread = example.median() + 0.1, max(np.diff(example.interval(0.68))[0] / 2, 0.4)
    assert abs(build_member(family, family.start(center, spread, {})).median() - center) <= spread
    for mean in [1e-9, 0.3] if family.widest.upper == 1 else [1.5, 1e9]:
        for ratio in 1e-6, 1, 1e3:
            assert build_member(family, family.start(mean, mean * ratio, {})).support()[1] >= min(mean, 1)


@pytest.mark.parametrize(
    "family", [f for f in SCALAR_FAMILIES if "sd" in f._parameters_by_name], ids=lambda f: f.__name__
)
def test_mean_sd_round_trip(family):
    required = next((a.parameters for a in family.alternatives if "sd" in [p.name for p in a.parameters]), ())
    for member in (family.build_example(), *(m for m in map(as_prior, WITH_MOMENTS) if type(m) is family)):
        others = {p.name: member.parameters[p.name] for p in required if p.name not in ("mean", "sd")}
        if family is ps.Binomial and member.n > 1e6:
            continue  # Its variance rounds to that of its neighbours.
        copy = family(mean=member.mean(), sd=member.std(), **others)
        assert (copy.mean(), copy.std()) == pytest.approx((member.mean(), member.std()), rel=TOLERANCE, abs=0)


def test_two_parameter_families_accept_mean_sd():
    pairs = [f for f in FAMILIES.values() if sum(p.default is None for p in f.declared) == 2]
    assert [family for family in pairs if "sd=" not in family.format_usage()] == [ps.Cauchy]


@parametrize_families
def test_blocked_evaluation_matches_scalars(family):
    member = family.build_example()
    x = member.rvs(40_000, rng=0).astype(float)
    x[[5, 20_000, 39_999]] = np.nan, -1e300, 0.5
    indices = [0, 5, 15_999, 16_000, 20_000, 39_999]
    for method in member.logpdf, member.cdf:
        np.testing.assert_allclose(method(x)[indices], [method(x[i]) for i in indices], rtol=1e-11)
    p = np.random.default_rng(0).random(300)
    for method in member.ppf, member.isf:
        np.testing.assert_allclose(method(p)[:8], [method(level) for level in p[:8]], rtol=1e-11)
    if member.discrete:
        k = np.unique(member.ppf(p))[:-1]
        np.testing.assert_equal(member.ppf(member.cdf(k)), k)
        np.testing.assert_equal(member.isf(member.sf(k)), k)


@pytest.mark.parametrize("kappa", [0, 0.3, 2.05, 3, 8, 60, 1e9])
def test_von_mises_series_matches_quadrature(kappa):
    member = ps.VonMises(0, kappa)
    x = np.linspace(member.ppf(1e-12), 0, 1000)
    np.testing.assert_allclose(member.cdf(x)[::9], member.cdf(x[::9]), rtol=TOLERANCE / 10)


@pytest.mark.parametrize("nu", [1e-3, 1, 2, 4, 6, 1e9])
def test_student_central_quantile_precision(nu):
    member, step = ps.StudentT(nu, 0, 1), 2.0**-40
    assert member.ppf(0.5 + step) == pytest.approx(step / member.pdf(0), rel=TOLERANCE, abs=0)
    half = ps.HalfStudentT(nu, 1)
    assert compute_exact_values(half, half.ppf(2e-4))["cdf"] == pytest.approx(2e-4, rel=TOLERANCE, abs=0)

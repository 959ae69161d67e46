"""Truncated, Mixture and ZeroInflated, against SciPy, mpmath and plain sums."""

import math
import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from priorsmith.distributions.registry import as_prior

LEVELS = np.array([1e-9, 1e-4, 0.01, 0.3, 0.5, 0.8, 0.999])
TEXTS = [
    "Truncated(Normal(0, 1), lower=-1, upper=2)",
    "Truncated(Normal(0, 1), lower=50)",
    "Truncated(Normal(0, 1), upper=-50)",
    "Truncated(Cauchy(0, 1e9), lower=0, upper=1)",
    "Truncated(Gamma(0.5, rate=1), upper=3)",
    "Truncated(Poisson(3), lower=1)",
    "Truncated(Poisson(3), lower=400)",
    "Truncated(Binomial(40, 0.3), lower=2.5, upper=9.5)",
    "Truncated(Mixture([Normal(-20, 1), Normal(20, 1)]), lower=-1, upper=2)",
    "Mixture([Normal(0, 1), Gamma(30, rate=2)], weights=[0.2, 0.8])",
    "Mixture([Uniform(0, 1), Uniform(5, 7)], weights=[0.4, 0.6])",
    "Mixture([Poisson(1), Binomial(50, 0.9)])",
    "ZeroInflated(NegativeBinomial(mean=6, dispersion=2), zero=0.25)",
    "ZeroInflated(Truncated(Poisson(2), lower=3), zero=0.25)",
]


@pytest.mark.parametrize("text", TEXTS)
def test_methods_are_consistent(text):
    prior = as_prior(text)
    x = prior.ppf(LEVELS)
    assert_allclose(prior.cdf(x) + prior.sf(x), 1, rtol=1e-11)
    assert_allclose(np.exp(prior.logcdf(x)), prior.cdf(x), rtol=1e-12)
    assert_allclose(np.exp(prior.logsf(x)), prior.sf(x), rtol=1e-12)
    if prior.discrete:
        assert (prior.cdf(x) >= LEVELS * (1 - 1e-14) - 1e-9 * np.minimum(LEVELS, 1 - LEVELS)).all()
        assert (prior.cdf(x - 1) < LEVELS).all()
        inner = x[prior.cdf(x) < 1]
        assert_array_equal(prior.ppf(prior.cdf(inner)), inner)
        assert_array_equal(prior.isf(prior.sf(inner)), inner)
        values = np.arange(1000)
        assert_allclose(prior.cdf(values), np.cumsum(prior.pmf(values)), rtol=1e-10)
        assert prior.mode() == prior.pmf(values).argmax()
    else:
        resolution = 2 * prior.pdf(x) * np.spacing(np.abs(x))
        assert (np.abs(prior.cdf(x) - LEVELS) <= 1e-10 * LEVELS + resolution).all()
        assert_allclose(prior.isf(1 - LEVELS[2:]), x[2:], rtol=1e-10)
        area = integrate.quad(prior.pdf, x[2], x[-2], points=prior.breaks() or None, epsabs=1e-12)[0]
        assert area == pytest.approx(0.79, rel=1e-9)
    assert np.isnan([prior.cdf(np.nan), prior.logpdf(np.nan), prior.ppf(np.nan)]).all()
    assert prior.ppf(np.full((2, 3), 0.5)).shape == (2, 3) and prior.cdf([]).shape == (0,)


@pytest.mark.parametrize("text", TEXTS)
def test_draws_match_cdf(text):
    prior = as_prior(text)
    draws = prior.rvs((100, 200), rng=1)
    x = prior.ppf([0.05, 0.3, 0.6, 0.95])
    assert_allclose((draws[..., None] <= x).mean(axis=(0, 1)), prior.cdf(x), atol=0.015)
    assert draws[:10].mean() == pytest.approx(prior.mean(), abs=0.1 * prior.std())
    assert draws.std() == pytest.approx(prior.std(), rel=0.15)
    assert -prior.logpdf(draws).mean() == pytest.approx(prior.entropy(), abs=0.04)
    assert np.ndim(prior.rvs(rng=1)) == 0 and prior.rvs(0).shape == (0,)


@pytest.mark.parametrize("text", TEXTS)
def test_text_state_and_pickle_round_trip(text):
    prior = as_prior(text)
    assert as_prior(repr(prior)) == type(prior).from_state(prior.state()) == prior
    assert pickle.loads(pickle.dumps(prior)) == prior


@pytest.mark.parametrize("family", FAMILIES.values())
def test_truncate_every_family(family):
    base = family.build_example()
    lower, upper = base.ppf([0.2, 0.9])
    prior = ps.Truncated(base, lower, upper)
    reference_cdf = base.cdf(lower - base.discrete)
    mass = base.cdf(upper) - reference_cdf
    x = prior.ppf([0.1, 0.6])
    assert_allclose(prior.cdf(x), (base.cdf(x) - reference_cdf) / mass, rtol=1e-10)
    assert_allclose(prior.pdf(x), base.pdf(x) / mass, rtol=1e-12)
    assert prior.pdf(upper + 1) == 0


@pytest.mark.parametrize(
    ("lower", "upper"),
    [(-1, 2), (0, math.inf), (8, 9), (40, math.inf), (-math.inf, -200), (-1e-9, 2e-9), (30, 30 + 1e-7)],
)
def test_truncated_normal_extreme_ranges(lower, upper):
    prior = ps.Truncated(ps.Normal(0, 1), lower, upper)

    def compute_mass(a, b):
        return mpmath.ncdf(b) - mpmath.ncdf(a) if a < 0 else mpmath.ncdf(-a) - mpmath.ncdf(-b)

    with mpmath.workdps(60):
        mass = compute_mass(lower, upper)
        for x in [*prior.ppf([1e-7, 1e-3, 0.4]), *prior.isf([1e-7, 1e-3])]:
            assert prior.pdf(x) == pytest.approx(float(mpmath.npdf(x) / mass), rel=1e-10, abs=0)
            assert prior.cdf(x) == pytest.approx(float(compute_mass(lower, x) / mass), rel=1e-10, abs=0)
            assert prior.sf(x) == pytest.approx(float(compute_mass(x, upper) / mass), rel=1e-10, abs=0)
        mean = float((mpmath.npdf(lower) - mpmath.npdf(upper)) / mass)
    assert prior.mean() == pytest.approx(mean, rel=1e-10, abs=0)


def test_tails_at_1e_minus_100():
    half = ps.Truncated(ps.Normal(0, 1), lower=0)
    assert half.isf(1e-100) == pytest.approx(stats.halfnorm.isf(1e-100), rel=1e-12)
    assert half.ppf(1e-100) == pytest.approx(1e-100 * math.sqrt(math.pi / 2), rel=1e-10, abs=0)
    assert half.logcdf(20) == pytest.approx(-2 * stats.norm.sf(20), rel=1e-10, abs=0)
    mixture = ps.Mixture([ps.Normal(0, 1), ps.Laplace(0, 1)], [0.999, 0.001])
    assert mixture.isf(1e-100) == pytest.approx(stats.laplace.isf(1e-97), rel=1e-12)
    assert mixture.logsf(5000) == pytest.approx(math.log(0.0005) - 5000, rel=1e-12)


def test_narrow_truncation_of_wide_count():
    prior = ps.Truncated(ps.Poisson(1e12), 1e12, 1e12 + 2)
    assert_allclose(prior.pmf(1e12 + np.arange(3)), 1 / 3, rtol=1e-10)
    assert ps.Truncated(ps.Categorical([0.5, 1e-30, 0.5]), 1, 1).pmf(1) == pytest.approx(1)


def test_nested_truncations_merge():
    assert ps.Truncated(ps.Truncated("Normal(0, 1)", lower=0), upper=2) == ps.Truncated("Normal(0, 1)", 0, 2)


def test_mixture_matches_scipy():
    actual = ps.Mixture([ps.Normal(-1, 0.5), ps.Normal(3, 2)], weights=[0.3, 0.7])
    reference = stats.Mixture(
        [stats.Normal(mu=-1, sigma=0.5), stats.Normal(mu=3, sigma=2)], weights=[0.3, 0.7]
    )
    x = np.linspace(-20, 40, 31)
    assert_allclose(
        [actual.pdf(x), actual.cdf(x), actual.sf(x)],
        [reference.pdf(x), reference.cdf(x), reference.ccdf(x)],
        1e-10,
    )
    assert_allclose(
        [actual.mean(), actual.var(), actual.skewness(), actual.kurtosis(), actual.entropy()],
        [
            reference.mean(),
            reference.variance(),
            reference.skewness(),
            reference.kurtosis(),
            reference.entropy(),
        ],
        rtol=1e-9,
    )


def test_narrow_low_weight_component():
    spike, slab = ps.Normal(3.3, 1e-9), ps.Normal(0, 10)
    prior = ps.Mixture([spike, slab], [1e-4, 1 - 1e-4])
    assert prior.mode() == pytest.approx(3.3, abs=1e-12)
    assert prior.expect("x") == pytest.approx(3.3e-4, rel=1e-8)
    assert ps.Truncated(prior, lower=0).mean() == pytest.approx(
        (3.3e-4 + (1 - 1e-4) * 10 / math.sqrt(2 * math.pi)) / (1e-4 + (1 - 1e-4) / 2), rel=1e-9
    )


def test_quantile_at_gap_is_lower_end():
    assert ps.Mixture([ps.Uniform(0, 1), ps.Uniform(5, 6)]).median() == pytest.approx(1)


def test_quantile_between_distant_components():
    prior = ps.Mixture([ps.Normal(100, 3), ps.Normal(-100, 1)])
    assert_allclose([prior.median(), prior.isf(0.5), prior.ppf([0.1, 0.5])[1]], -50, rtol=1e-12)


def test_entropy_of_many_separate_components():
    prior = ps.Mixture([ps.Normal(i, 0.01) for i in range(40)])
    assert prior.entropy() == pytest.approx(math.log(40) + stats.norm(0, 0.01).entropy(), rel=1e-10)


def test_zero_weight_component_is_ignored():
    prior = ps.Mixture([ps.Exponential(rate=1), ps.Cauchy(0, 1)], [1, 0])
    assert (prior.mean(), prior.support()) == (1, (0, math.inf))


def test_zero_inflated_matches_direct_sum():
    prior, k = ps.ZeroInflated(ps.Poisson(4), zero=0.3), np.arange(150)
    mass = 0.3 * (k == 0) + 0.7 * stats.poisson.pmf(k, 4)
    assert_allclose(prior.pmf(k), mass, rtol=1e-10)
    assert_allclose(prior.sf(k[:100]), 0.7 * stats.poisson.sf(k[:100], 4), rtol=1e-10)
    assert_allclose(
        [prior.mean(), prior.var(), prior.entropy()], [2.8, mass @ (k - 2.8) ** 2, stats.entropy(mass)]
    )


def test_freeform_components():
    die = ps.maxent("mean = 4.5", support="1..6")
    assert ps.Truncated(die, upper=2).pmf(1) == pytest.approx(die.pmf(1) / die.cdf(2))
    assert ps.ZeroInflated(die, zero=0.5).mean() == pytest.approx(2.25)
    enumerated = ps.maxent("mean = 2", support="{0.5, 2.5, 10}")
    assert ps.Mixture([die, enumerated]).cdf(2.5) == pytest.approx((die.cdf(2) + enumerated.cdf(2.5)) / 2)
    assert ps.Mixture([die, enumerated]).ppf(0.01) == 0.5
    assert ps.Truncated(enumerated, lower=1).median() == 2.5
    stepped = ps.maxent("P(x > 0) = 0.25", support="[-5, 5]")
    assert ps.Truncated(stepped, -1e-6, 1e-6).sf(0) == pytest.approx(0.25, rel=1e-9)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ps.Truncated(ps.Normal(0, 1), 2, 1), "lower < upper, but lower = 2 and upper = 1"),
        (lambda: ps.Truncated(ps.Normal(0, 1), math.nan), "lower = nan"),
        (lambda: ps.Truncated(ps.Normal(0, 1), 1e7), "too little probability"),
        (lambda: ps.Truncated(ps.Exponential(rate=1), upper=-1), "nothing is left"),
        (lambda: ps.Truncated(ps.Poisson(1), 0.2, 0.8), "nothing is left"),
        (lambda: ps.Truncated("Mixture([Uniform(0, 1), Uniform(5, 6)])", 2, 3), "no probability"),
        (lambda: ps.Truncated(ps.Normal, 0), "without parameters"),
        (lambda: ps.Truncated(ps.Dirichlet([1, 1]), 0), "in one variable"),
        (lambda: ps.Mixture([]), "at least one"),
        (lambda: ps.Mixture(ps.Normal(0, 1)), "a list"),
        (lambda: ps.Mixture([ps.Normal(0, 1), ps.Poisson(1)]), "all continuous or all discrete"),
        (lambda: ps.Mixture([ps.Poisson(1)] * 2, [0.5, 0.6]), "add up to 1.1"),
        (lambda: ps.Mixture([ps.Poisson(1)] * 2, [1.5, -0.5]), "weights >= 0"),
        (lambda: ps.Mixture([ps.Poisson(1)] * 2, [1]), "one weight for each"),
        (lambda: ps.ZeroInflated(ps.Normal(0, 1), 0.5), "counts"),
        (lambda: ps.ZeroInflated(ps.Poisson(1), 30), "0 <= zero < 1, but zero = 30"),
    ],
)
def test_invalid_input_messages(build, message):
    with pytest.raises(ps.InputError, match=message):
        build()


@pytest.mark.parametrize("family", [f for f in FAMILIES.values() if not f.widest.discrete])
def test_stacked_mixture_matches_components(family):
    first = family.build_example()
    fixed = [p.role in ("end", "bound") for p in family.declared]
    second = family.from_unchecked_values(
        *(v if same else 1.2 * v for v, same in zip(first.values, fixed, strict=True))
    )
    mixture, levels = ps.Mixture([first, second], [0.3, 0.7]), np.array([0.05, 0.3, 0.95])
    x = np.array([*first.ppf([0, 1e-9, 0.4, 0.99, 1]), np.nan])
    for method in ("pdf", "cdf", "sf"):
        expected = 0.3 * getattr(first, method)(x) + 0.7 * getattr(second, method)(x)
        assert getattr(mixture, method)(x) == pytest.approx(expected, rel=1e-12, abs=0, nan_ok=True)
        assert getattr(mixture, method)(x[2]) == pytest.approx(expected[2], rel=1e-12)
    assert mixture.cdf(mixture.ppf(levels)) == pytest.approx(levels, rel=1e-11)
    assert mixture.sf(mixture.isf(1e-4)) == pytest.approx(1e-4, rel=1e-9)

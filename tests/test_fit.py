"""`fit` in one variable: reference cases, and properties over every family."""

import math
import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

import priorsmith as ps
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.distributions.families import FAMILIES
from priorsmith.distributions.families.family import Family
from priorsmith.distributions.families.parameters import FINITE, Parameter
from priorsmith.methods.fit import solve_fit
from priorsmith.supports import POSITIVE, REAL_LINE
from tests.reference import assert_right, cases

SCALAR_FAMILIES = [name for name in FAMILIES if name != "Categorical"]
#: Families whose members cannot be rescaled.
UNITLESS = ("VonMises", "LogitNormal", "ChiSquared")
LEVELS = np.array([0.05, 0.3, 0.5, 0.7, 0.95])


@pytest.mark.parametrize("case", cases("fit"))
def test_reference_case(case):
    assert_right(case)


def build_random_member(family, rng, unit):
    """Return a member in these units, and the parameters to fix."""
    unit = 1.0 if family.widest.discrete or family.__name__ in UNITLESS else unit
    values, fixed = {}, {}
    for parameter, typical in zip(family.declared, family.typical, strict=True):
        factor = math.exp(rng.uniform(-0.6, 0.6))
        values[parameter.name] = {
            "location": typical * unit,
            "end": typical * unit,
            "bound": typical * unit,
            "scale": typical * unit * factor,
            "rate": typical / unit * factor,
            "log-scale": typical + math.log(unit),
            "mean": typical * unit * factor,
            "shape": typical * factor,
            "probability": rng.uniform(0.15, 0.85),
            "whole": typical,
        }[parameter.role]
        if parameter.default is not None or parameter.role == "whole":
            fixed[parameter.name] = values[parameter.name]
    return family(**values), fixed


def build_identifying_beliefs(member, count):
    """Return quantiles, or on integers values of the cdf, that identify `member`."""
    if member.discrete:
        points = sorted({*member.ppf([0.2, 0.5, 0.8])} - {member.support()[1]}) or [0]
        return [f"P(x <= {k}) = {float(member.cdf(k))!r}" for k in points]
    return [f"quantile({p}) = {float(member.ppf(p))!r}" for p in (0.1, 0.8, 0.45, 0.97)[:count]]


def assert_same_cdf(prior, member, tolerance=1e-6):
    points = member.ppf(LEVELS)
    np.testing.assert_allclose(prior.cdf(points), member.cdf(points), rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", SCALAR_FAMILIES)
def test_recovers_random_member_at_any_scale(name):
    family, rng = FAMILIES[name], np.random.default_rng(SCALAR_FAMILIES.index(name))
    for unit in (1e-9, 10 ** rng.uniform(-6, 6), 1e9):
        member, fixed = build_random_member(family, rng, unit)
        free = len(family.declared) - len(fixed)
        assert_same_cdf(
            ps.fit(family, build_identifying_beliefs(member, free + (free == 3)), **fixed), member
        )
        if free <= 2 and math.isfinite(member.var()):
            moments = [f"mean = {member.mean()!r}", f"sd = {member.std()!r}"][:free]
            assert_same_cdf(ps.fit(family, moments, **fixed), member)


@pytest.mark.parametrize("name", ["Normal", "Gumbel", "Gamma", "Weibull", "InverseGamma", "InverseGaussian"])
def test_fit_is_scale_equivariant(name):
    def fit_quantiles(unit):
        return ps.fit(name, f"P({2 * unit!r} < x < {9 * unit!r}) = 0.9").ppf(LEVELS) / unit

    for unit in (1e-9, 1e9):
        np.testing.assert_allclose(fit_quantiles(unit), fit_quantiles(1.0), rtol=1e-6)


@pytest.mark.parametrize("name", ["Normal", "Logistic", "Gamma", "LogNormal"])
def test_large_location(name):
    prior = ps.fit(name, "P(999999990 < x < 1000000010) = 0.9")
    np.testing.assert_allclose(prior.cdf([999999990, 1000000010]), [0.05, 0.95], atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_entropy_is_maximal_on_feasible_curve(seed):
    rng = np.random.default_rng(seed)
    lower, mass = rng.uniform(0.02, 0.7), rng.choice([0.3, 0.6, 0.9, 0.99])
    prior = ps.fit(ps.Weibull, f"P({lower} < x < 1) = {mass}")
    # The tail below the interval fixes the shape and the scale in closed form.
    below = (1 - mass) * special.expit(np.linspace(-12, 12, 20001))
    low, high = np.log(-np.log1p(-below)), np.log(-np.log1p(-below - mass))
    shape = (high - low) / -math.log(lower)
    best = (stats.weibull_min.entropy(shape) - high / shape).max()
    assert prior.entropy() == pytest.approx(best, abs=1e-6)


def test_selects_root_with_more_entropy():
    prior = ps.fit(ps.LogNormal, "mean = 1", "quantile(0.99) = 5")
    z = special.ndtri(0.99)
    gap = math.sqrt(z * z - 2 * math.log(5))
    assert prior.sigma == pytest.approx(z - gap)
    assert f"sigma={z + gap:.6g}" in prior.report.notes[0]


def test_finds_wide_member_for_close_points():
    prior = ps.fit(ps.LogNormal, "mean = 1", "P(x < 1.0001) = 0.9")
    z = special.ndtri(0.9)
    assert prior.sigma == pytest.approx(z + math.sqrt(z * z - 2 * math.log(1.0001)))


@pytest.mark.parametrize(
    ("family", "beliefs", "slack"),
    [
        ("normal", ["quantile(0.25) = -1e-5", "quantile(0.1) >= -4e-4"], ["sd <= 14", "quantile(0.6) <= 20"]),
        ("lognormal", ["mean = 1", "P(x > 2) = 0.1"], ["P(x > 1e9) <= 0.5", "sd >= 1e-6"]),
        ("gumbel", ["P(-463 < x < -437) >= 0.9"], ["mean >= -5e9"]),
    ],
)
def test_slack_inequalities_have_no_effect(family, beliefs, slack):
    assert_same_cdf(ps.fit(family, beliefs, slack), ps.fit(family, beliefs))


def test_narrow_interval_inequality_binds():
    interval = "P(3744.770654317865 < x <= 4266.130347391695)"
    bound, exact = (ps.fit(ps.Weibull, f"{interval} {sign} 0.896351952814077") for sign in (">=", "="))
    assert_same_cdf(bound, exact)


def test_finds_both_roots_for_narrow_member():
    prior = ps.fit(ps.Poisson, "P(1000 <= x <= 100000000) = 0.9")
    assert prior.mean() == pytest.approx(special.gammainccinv(1e8 + 1, 0.9))
    assert f"{special.gammaincinv(1000, 0.9):.6g}" in prior.report.notes[0]


def test_selects_wider_of_close_roots():
    prior = ps.fit(ps.Uniform, "P(1 < x < 341) = 0.99", lower=0)
    assert prior.upper == pytest.approx(340 / 0.99)


def test_tie_selects_lower_median():
    prior = ps.fit(ps.SkewNormal, "P(0 < x < 1) = 0.9")
    assert prior.median() < 0.5
    assert "same entropy" in prior.report.notes[0]


@pytest.mark.parametrize(
    ("family", "beliefs", "expected"),
    [
        ("beta", [], ps.Beta(1, 1)),
        ("gamma", ["mean = 2"], ps.Gamma(1, rate=0.5)),
        ("gamma", ["mode = 0", "mean = 2"], ps.Gamma(1, rate=0.5)),
        ("gamma", ["mode = 3", "sd = 2"], ps.Gamma(4, rate=1)),
        ("gamma", ["mean = 3", f"E[log(x)] = {float(special.digamma(3))!r}"], ps.Gamma(3, rate=1)),
        ("gamma", ["mode = 0.001", "mean = 20.001"], ps.Gamma(1.00005, rate=0.05)),
        ("normal", ["mean = 1", "sd <= 2"], ps.Normal(1, 2)),
        ("normal", ["median = 0", "P(x > 1) = 1e-200"], ps.Normal(0, -1 / special.ndtri(1e-200))),
        ("skew normal", ["mean = 0", "sd = 1"], ps.SkewNormal(0, 1, 0)),
        ("student t", ["mean = 0", "var = 1.25", "kurtosis = 4"], ps.StudentT(10, 0, 1)),
        ("exponential", ["E[x | x > 2] = 5"], ps.Exponential(scale=3)),
        ("exponential", ["P(x > 3 | x > 1) = 0.25"], ps.Exponential(rate=math.log(2))),
        ("uniform", ["P(2 < x < 5) = 1"], ps.Uniform(2, 5)),
        ("triangular", ["P(2 < x < 5) = 1", "mode = 3"], ps.Triangular(2, 3, 5)),
        ("discrete uniform", ["P(2 <= x <= 5) = 1"], ps.DiscreteUniform(2, 5)),
        ("binomial", ["mean = 5", "var = 2.5"], ps.Binomial(10, 0.5)),
        ("bernoulli", ["P(x = 1) = 1"], ps.Bernoulli(1)),
        ("poisson", ["mode = 11"], ps.Poisson(12)),
        ("poisson", ["E[x^2] = 12"], ps.Poisson(3)),
    ],
)
def test_closed_form_solutions(family, beliefs, expected):
    prior = ps.fit(family, *beliefs)
    assert type(prior) is type(expected)
    np.testing.assert_allclose(prior.values, expected.values, rtol=1e-6, atol=1e-9)
    assert prior.report.met


def test_python_function_belief():
    prior = ps.fit(ps.Exponential, ps.expectation(lambda x: np.exp(-x), equals=0.75))
    assert prior.rate == pytest.approx(3)


@pytest.mark.parametrize(
    ("family", "fixed", "predicate"),
    [
        ("Gamma(scale=2)", {}, lambda prior: prior.rate == 0.5),
        (ps.Gamma, {"shape": 1e6}, lambda prior: prior.shape == 1e6),
        (ps.Gamma, {"mean": 3.5}, lambda prior: prior.mean() == pytest.approx(3.5, rel=1e-12)),
        (ps.Weibull, {"sd": 0.7}, lambda prior: prior.std() == pytest.approx(0.7, rel=1e-12)),
        (ps.StudentT, {"df": 4, "loc": 1}, lambda prior: (prior.nu, prior.mu) == (4, 1)),
        (ps.Normal, {"mean": -40}, lambda prior: prior.mu == -40),
        ("StudentT(nu=4)", {"sigma": 2}, lambda prior: (prior.nu, prior.sigma) == (4, 2)),
        (ps.NegativeBinomial, {"p": 0.3}, lambda prior: prior.p == pytest.approx(0.3, rel=1e-12)),
        (ps.Beta, {"lower": 1, "upper": 9, "alpha": 2}, lambda prior: prior.support() == (1, 9)),
    ],
)
def test_fixed_parameters_in_any_parameterization(family, fixed, predicate):
    prior = ps.fit(family, "P(x <= 4) = 0.7", **fixed)
    assert prior.cdf(4) == pytest.approx(0.7, abs=1e-9)
    assert predicate(prior)


def test_beliefs_apply_after_truncation():
    prior = ps.fit(ps.Normal, "mean = 2", "sd = 1.5", support="positive")
    mu, sigma = prior.base.values
    oracle = stats.truncnorm(-mu / sigma, np.inf, mu, sigma)
    assert (oracle.mean(), oracle.std()) == pytest.approx((2, 1.5))
    assert pickle.loads(pickle.dumps(prior)).report.met


@pytest.mark.parametrize(
    ("member", "support"),
    [
        (ps.Truncated(ps.Laplace(2, 5), -4, 20), (-4, 20)),
        (ps.Truncated(ps.Gamma(3, rate=1e-6), 1e6), (1e6, None)),
        (ps.Truncated(ps.NegativeBinomial(mean=4, dispersion=2), 1), "1..inf"),
        (ps.Truncated(ps.NegativeBinomial(mean=900, dispersion=6), 300, 2000), "300..2000"),
    ],
)
def test_recovers_truncated_member_from_moments(member, support):
    prior = ps.fit(type(member.base), f"mean = {member.mean()!r}", f"sd = {member.std()!r}", support=support)
    assert_same_cdf(prior, member)


def test_superset_support_does_not_truncate():
    assert type(ps.fit(ps.Gamma, "mean = 2", "sd = 1", support="(-1, inf)")) is ps.Gamma


def test_closest_minimizes_squared_probability_residuals():
    points, levels = np.array([1, 3, 4, 20]), np.array([0.1, 0.4, 0.6, 0.9])
    prior = ps.fit(
        "gamma", [f"quantile({p}) = {x}" for p, x in zip(levels, points, strict=True)], closest=True
    )
    best = optimize.least_squares(
        lambda v: stats.gamma.cdf(points, v[0], scale=1 / v[1]) - levels, [2, 0.5], xtol=1e-14, ftol=1e-14
    )
    np.testing.assert_allclose(prior.values, best.x, rtol=1e-5)
    assert prior.report.figures["squared misses"] == pytest.approx(2 * best.cost)
    assert not prior.report.met


def test_closest_ignores_outlying_quantile():
    points, levels = np.array([5, 8, 22, 34, 4e16]), np.array([0.1, 0.25, 0.5, 0.75, 0.9])
    beliefs = [f"quantile({p}) = {x}" for p, x in zip(levels, points, strict=True)]
    best = optimize.least_squares(
        lambda v: stats.cauchy.cdf(points, *v) - levels, [20, 10], xtol=1e-14, ftol=1e-14
    )
    np.testing.assert_allclose(ps.fit("cauchy", beliefs, closest=True).values, best.x, rtol=1e-5)


def test_closest_scales_moments_and_keeps_fixed_values():
    def compute_residuals(v):
        return [(v[0] - 1) / v[1], *(stats.norm.cdf([0, 3], *v) - [0.4, 0.9])]

    beliefs = ["quantile(0.4) = 0", "quantile(0.9) = 3"]
    best = optimize.least_squares(compute_residuals, [1, 1], xtol=1e-14, ftol=1e-14)
    np.testing.assert_allclose(ps.fit("normal", "mean = 1", beliefs, closest=True).values, best.x, rtol=1e-5)
    assert ps.fit("gumbel", beliefs, mean=2, closest=True).mean() == pytest.approx(2, rel=1e-12)


def test_closest_returns_exact_solution():
    assert ps.fit("gamma", "P(2 < x < 9) = 0.9", closest=True) == ps.fit("gamma", "P(2 < x < 9) = 0.9")


def test_closest_notes_limit():
    prior = ps.fit(ps.NegativeBinomial, "P(4 <= x <= 8) = 0.95", closest=True)
    # A Poisson gives 4..8 the most probability where its masses at 3 and at 8 are equal.
    assert prior.mean() == pytest.approx((math.factorial(8) / 6) ** 0.2, rel=1e-4)
    assert "dispersion grows" in prior.report.notes[0]


def test_solve_fit_returns_no_value_instead_of_raising():
    def solve_closest(family, beliefs, support=None):
        return solve_fit(family, {}, beliefs, support, closest=True, approximate=True).value

    beliefs = parse_beliefs(["quantile(0.1) = -1", "median = 3", "quantile(0.9) = 9"])
    assert solve_closest(ps.Gamma, beliefs) is None
    assert solve_closest(ps.Normal, beliefs[1:2]) is None
    assert solve_closest(ps.Normal, beliefs[1:], POSITIVE).report.met
    nearest = solve_closest(ps.Normal, beliefs)
    np.testing.assert_allclose(nearest.values, ps.fit("normal", beliefs, closest=True).values, rtol=1e-3)


def test_custom_family_needs_only_declarations():
    class Secant(Family):
        declared = (Parameter("mu", "the centre", "location", FINITE), Parameter("scale", "the sd", "scale"))
        widest, typical = REAL_LINE, (0.0, 1.0)

        @classmethod
        def start(cls, mean, sd, fixed):
            return mean, sd

        def _logpdf(self, x):
            return -np.log(2 * self.scale * np.cosh(np.pi / 2 * (x - self.mu) / self.scale))

        def _cdf(self, x):
            return 2 / np.pi * np.arctan(np.exp(np.pi / 2 * (x - self.mu) / self.scale))

        def _sf(self, x):
            return self._cdf(2 * self.mu - x)

        def _ppf(self, p):
            return self.mu + self.scale * 2 / np.pi * np.log(np.tan(np.pi / 2 * p))

        def _isf(self, p):
            return 2 * self.mu - self._ppf(p)

        def _mean(self):
            return self.mu

        def _var(self):
            return self.scale**2

        def _skewness(self):
            return 0.0

        def _kurtosis(self):
            return 5.0

        _mode = _mean

        def _entropy(self):
            return np.log(4 * self.scale)

    del FAMILIES["Secant"]
    prior = ps.fit(Secant, "P(10 < x < 30) = 0.9")
    assert prior.values == pytest.approx((20, 10 / stats.hypsecant(scale=2 / np.pi).ppf(0.95)))

"""Each family's kernels, Fisher information and sample reduction, against its own log density."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from priorsmith.distributions.families.exponential_family import BetaKernel, GammaKernel, GaussianKernel
from priorsmith.distributions.multivariate import MULTIVARIATE_FAMILIES

MEMBERS = [family.build_example() for family in FAMILIES.values() if family is not ps.Categorical]
PARAMETERS = [(m, p.name) for m in MEMBERS for p in m.declared if not p.moves_support]
REDUCIBLE = [member for member in MEMBERS if member.reduce_sample(member.rvs(50, 0).astype(float))]


def replace_parameter(member, name, value):
    return type(member)(**member.parameters | {name: value})


def evaluate_log_kernel(kernel, t):
    match kernel:
        case BetaKernel(successes, failures):
            return successes * np.log(t) + failures * np.log1p(-t)
        case GammaKernel(events, exposure, power):
            return events * power * np.log(t) - exposure * t**power
        case GaussianKernel(center, sd):
            return -(((t - center) / sd) ** 2) / 2


@pytest.mark.parametrize(
    ("member", "name"), [(m, name) for m, name in PARAMETERS if m.get_likelihood_kernel(name, 0.5)], ids=str
)
def test_kernel_matches_log_density(member, name):
    y, t = member.rvs(20, 0).astype(float), member.parameters[name]
    kernel = member.get_likelihood_kernel(name, y)
    expected = replace_parameter(member, name, t + 0.3).logpdf(y) - member.logpdf(y)
    assert evaluate_log_kernel(kernel, t + 0.3) - evaluate_log_kernel(kernel, t) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("member", "name"),
    [(m, name) for m, name in PARAMETERS if not isinstance(m, ps.Triangular | ps.PERT | ps.VonMises)],
    ids=str,
)
def test_fisher_information_matches_score_variance(member, name):
    above, below = (replace_parameter(member, name, member.parameters[name] + h) for h in (1e-6, -1e-6))

    def evaluate_squared_score(y):
        return ((above.logpdf(y) - below.logpdf(y)) / 2e-6) ** 2

    if member.discrete:
        y = np.arange(member.ppf(1e-15), member.isf(1e-15) + 1)
        expected = member.pmf(y) @ evaluate_squared_score(y)
    else:
        split = member.cdf(member.breaks()[0]) if member.breaks() else 0.5  # The score jumps at a kink.
        levels = [1e-12, split], [split, 1 - 1e-12]
        halves = integrate.tanhsinh(lambda p: evaluate_squared_score(member.ppf(p)), *levels, maxlevel=7)
        expected = halves.integral.sum()
    batch = member.from_unchecked_values(*np.array([member.values], dtype=float).T)
    slopes = np.array([[float(p.name == name)] for p in member.declared])
    with np.errstate(all="ignore"):
        assert batch.compute_fisher_information(slopes) == pytest.approx([expected], rel=1e-5)


@pytest.mark.parametrize("member", REDUCIBLE, ids=repr)
@pytest.mark.parametrize("weights", [None, np.linspace(1, 3, 200)], ids=["equal", "weighted"])
def test_reduction_preserves_log_likelihood(member, weights):
    y = member.rvs(200, 1)
    reduced, offset = member.reduce_sample(y, weights)
    assert reduced.size <= 2
    for other in (member, member.from_unchecked_values(*member.start(0.4, 0.1, {}))):
        expected = np.average(other.logpdf(y), weights=weights)
        assert other.logpdf(reduced).mean() + offset == pytest.approx(expected, rel=1e-12)


def test_reduction_respects_bounds():
    member = ps.Beta(2, 5, lower=-3, upper=7)
    y = member.rvs(200, 1)
    reduced, _ = ps.Beta.reduce_sample(y, bounds=(-3, 7))
    assert member.logpdf(reduced).mean() == pytest.approx(member.logpdf(y).mean(), rel=1e-12)
    assert ps.Beta.reduce_sample(np.array([0.2, 0.5, 1 - 1e-15])) is None
    assert ps.Gamma.reduce_sample(np.array([0.0, 1.0, 2.0])) is None


@pytest.mark.parametrize(
    ("prior", "likelihood", "member"),
    [
        (ps.Normal(0, 1), "LogitNormal(x, 0.8)", ps.LogitNormal(-0.5, 0.8)),
        (ps.Gamma(2, rate=1), "InverseGaussian(x, 3)", ps.InverseGaussian(1, 3)),
        (ps.Gamma(2, rate=1), "Beta(x, 5)", ps.Beta(2, 5)),
    ],
)
def test_reduction_preserves_evidence(prior, likelihood, member):
    y, x = member.rvs(30, 2), np.linspace(*prior.interval(1 - 1e-9), 1001)
    log_joint = prior.logpdf(x) + [
        replace_parameter(member, member.declared[0].name, t).logpdf(y).sum() for t in x
    ]
    expected = np.log(integrate.trapezoid(np.exp(log_joint), x))
    assert prior.update(likelihood, y).log_evidence == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    "family", [ps.Categorical, *(f for f in MULTIVARIATE_FAMILIES.values() if f is not ps.LKJCovariance)]
)
def test_estimate_recovers_parameters(family):
    member = family.build_example()
    draws = member.rvs(4000, 0).astype(float)
    estimate = family.estimate_from_draws(draws)
    assert draws.ndim == 1 + family.draw_ndim
    assert estimate.logpdf(draws).sum() >= member.logpdf(draws).sum()
    for actual, expected in zip(estimate.values, member.values, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0.06, atol=0.06)


def test_parametric_module_imports_first():
    assert not subprocess.run(
        [sys.executable, "-c", "import priorsmith.distributions.parametric"], check=False
    ).returncode

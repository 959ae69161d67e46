"""The distribution methods of a free-form prior, beside SciPy's generic ones on the same density."""

import numpy as np
from scipy import special

import priorsmith as ps
from benchmarks.harness import Case, Peer


class StepProblem:
    """A maximum-entropy prior with a jump, its density as a formula, and its cdf in closed form."""

    def __init__(self, rng, size):
        self.prior = ps.maxent(
            "mean = 0", "var = 1", f"P(x > 0) = {rng.uniform(0.25, 0.35)}", support="[-5, 5]"
        )
        self.a, self.b, self.c = self.prior.report.multipliers
        self.constant = self.prior.report.figures["nu"] + 1
        self.x, self.p = rng.uniform(-5, 5, size), rng.random(size)

    def pdf(self, x):
        return np.exp(-self.a * x - self.b * x * x - self.c * (x > 0) - self.constant)

    def exact(self, x):
        def integrate_gaussian(low, high):
            ends = [special.erf(np.sqrt(self.b) * (at + self.a / self.b / 2)) for at in (low, high)]
            return (
                (ends[1] - ends[0])
                * np.sqrt(np.pi / self.b)
                / 2
                * np.exp(self.a**2 / self.b / 4 - self.constant)
            )

        return integrate_gaussian(-5, np.minimum(x, 0)) + np.exp(-self.c) * integrate_gaussian(
            0, np.maximum(x, 0)
        )


def build_rv_continuous(step):
    from scipy import stats

    class Density(stats.rv_continuous):
        def _pdf(self, x):
            return step.pdf(x)

    return Density(a=-5, b=5)


def build_polynomial_inverse(step):
    from scipy.stats.sampling import NumericalInversePolynomial

    return NumericalInversePolynomial(step, center=-0.5, domain=(-5, 5), u_resolution=1e-12)


def cases():
    for size, name, build, target in (
        (10, "a subclass of `rv_continuous`", build_rv_continuous, None),
        (1_000_000, "`NumericalInversePolynomial`, with its set-up", build_polynomial_inverse, 0.5),
    ):

        def build_problem(rng, size=size):
            return StepProblem(rng, size)

        def compute_cdf_error(step, values):
            return np.abs(values - step.exact(step.x)).max()

        def compute_ppf_error(step, values):
            return np.abs(step.exact(values) - step.p).max()

        yield Case(
            f"free-form `cdf` at {size:,} points",
            build_problem,
            lambda step: step.prior.cdf(step.x),
            compute_cdf_error,
            [Peer(name, lambda step, build=build: build(step).cdf(step.x), error=compute_cdf_error)],
            tolerance=1e-12,
        )
        yield Case(
            f"free-form `ppf` at {size:,} levels",
            build_problem,
            lambda step: step.prior.ppf(step.p),
            compute_ppf_error,
            [Peer(name, lambda step, build=build: build(step).ppf(step.p), target, compute_ppf_error)],
            tolerance=1e-12,
        )

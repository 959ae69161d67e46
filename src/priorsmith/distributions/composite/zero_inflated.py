"""Counts with extra zeros: p(k) = zero * [k = 0] + (1 - zero) * base(k)."""

import math
from numbers import Real
from typing import ClassVar

import numpy as np

from ...beliefs.expressions import Expression, evaluate_expression
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...supports import FiniteSet, IntegerRange, format_exact_number
from ..base import Distribution
from ..families.story import Story
from .base import CompositeDistribution, as_univariate


class ZeroInflated(CompositeDistribution):
    """A count that is 0 with probability `zero`, and otherwise a draw from `base`, which may be 0 too.

    For a hurdle, in which `zero` is the whole probability of 0, pass `Truncated(base, lower=1)`.

    Args:
        base: A prior on non-negative integers, or its text form.
        zero: The probability of an extra zero, from 0 up to but not including 1.
    """

    story = Story(
        assumes="Some cases can only give 0, and the others give an ordinary count, which may be 0 too.",
        origin="With probability zero, record 0. Otherwise draw from the base.",
        use="For counts with two kinds of zero, such as fish caught by visitors of whom some did not fish.",
        avoid="If the zeros come from rates that vary; use NegativeBinomial. If every 0 has one cause, make "
        "a hurdle by passing Truncated(base, lower=1).",
        tails="Those of the base.",
        relatives="A Mixture of the base and a point at 0.",
        traits=("overdispersed",),
    )
    arguments: ClassVar = {"base": "a prior on counts", "zero": "the probability of an extra zero"}
    example = "ZeroInflated(Poisson(4), zero=0.25)"
    base: Distribution
    zero: float

    def __init__(self, base: Distribution | str, zero: float) -> None:
        base = as_univariate("ZeroInflated", base)
        domain = base.domain
        points = domain.values if isinstance(domain, FiniteSet) else None
        if not domain.discrete or domain.lower < 0 or (points is not None and (points % 1).any()):
            raise InputError(f"ZeroInflated needs a prior on counts, but the support of {base!r} is {domain}")
        if not (isinstance(zero, Real) and 0 <= zero < 1):
            raise InputError(f"ZeroInflated needs 0 <= zero < 1, but zero = {zero!r}")
        if zero:
            domain = IntegerRange(0.0, domain.upper) if points is None else FiniteSet(np.union1d(0.0, points))
        self._set_attributes(base=base, zero=float(zero), _domain=domain)

    def __repr__(self) -> str:
        return f"ZeroInflated({self.base!r}, zero={format_exact_number(self.zero)})"

    def _logpdf(self, x: Array) -> Values:
        log_mass = math.log1p(-self.zero) + self.base.logpdf(x)
        return np.where(x == 0, np.logaddexp(np.log(self.zero), log_mass), log_mass)

    def _cdf(self, x: Array) -> Values:
        return self.zero + (1 - self.zero) * self.base.cdf(x)

    def _sf(self, x: Array) -> Values:
        return (1 - self.zero) * self.base.sf(x)

    def _logcdf(self, x: Array) -> Values:
        sf = self._sf(x)
        direct = np.logaddexp(np.log(self.zero), math.log1p(-self.zero) + self.base.logcdf(x))
        return np.where(sf < 0.5, np.log1p(-sf), direct)

    def _logsf(self, x: Array) -> Values:
        return math.log1p(-self.zero) + self.base.logsf(x)

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        return self.base.isf((p if upper else 1 - p) / (1 - self.zero))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return np.where(rng.random(size) < self.zero, 0, self.base.rvs(size, rng))

    def _compute_expectation(self, expression: Expression) -> float:
        at_zero = np.ravel(evaluate_expression(expression, {"x": np.zeros(1)}))[0] if self.zero else 0.0
        return self.zero * float(at_zero) + (1 - self.zero) * self.base._compute_expectation(expression)

    def mean(self) -> float:
        return (1 - self.zero) * self.base.mean()

    def var(self) -> float:
        return (1 - self.zero) * (self.base.var() + (self.zero * self.base.mean() ** 2 if self.zero else 0))

    def mode(self) -> float:
        mode = self.base.mode()
        return 0.0 if self.logpdf(0) >= self.logpdf(mode) else mode

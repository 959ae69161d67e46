"""The vocabulary in which a family states its exponential-family structure.

As a function of x, a log density is a weighted sum of `Feature` terms. As a function of one
parameter t, the density of an observation may be a `Kernel`, which determines both the conjugate
prior of t and its Fisher information.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Array, Values


class Feature(StrEnum):
    """A sufficient statistic: a function of x, up to its center c and its constant k."""

    LINEAR = "x"
    SQUARE = "(x - c)^2"
    POWER = "abs(x - c)^k"
    LOG = "log(x - c)"
    LOG_TO_END = "log(c - x)"
    LOG_SQUARED = "log(x - c)^2"
    LOG_TO_END_SQUARED = "log(c - x)^2"
    LOG_PRODUCT = "log(x - a) * log(b - x)"
    LOG_QUADRATIC = "log(k + (x - c)^2)"
    EXP = "exp(k * (x - c))"
    SOFTPLUS = "log(1 + exp(k * (x - c)))"
    COS = "cos(x)"
    SIN = "sin(x)"


class NaturalTerm(NamedTuple):
    """A statistic's weight in a log density, with its c and k."""

    weight: Values
    center: Values = 0.0
    constant: Values = 0.0


#: A log density. A statistic that does not occur in it is there with no weight.
NaturalTerms = dict[Feature, NaturalTerm]


#: Computes the mean, weighted or not, of a function of the observations.
type SampleMean = Callable[[Array], Values]


class BetaKernel(NamedTuple):
    """t^successes (1 - t)^failures."""

    successes: Values
    failures: Values


class GammaKernel(NamedTuple):
    """r^events exp(-exposure r), with r = t^power."""

    events: Values
    exposure: Values
    power: Values = 1.0


class GaussianKernel(NamedTuple):
    """exp(-((t - center) / sd)² / 2)."""

    center: Values
    sd: Values


class ParetoKernel(NamedTuple):
    """1 / t for t >= minimum, and 0 below it."""

    minimum: Values


type Kernel = BetaKernel | GammaKernel | GaussianKernel | ParetoKernel


def get_common_value(values: Values) -> Values:
    """Return the value that all entries of `values` equal, or NaN if they differ."""
    first, *others = values.tolist()
    return first if all(other == first for other in others) else np.nan

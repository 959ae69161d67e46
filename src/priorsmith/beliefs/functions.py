"""The functions of one argument, each with what the parser, the quadrature and transforms need of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..numerics.arrays import Values

#: The large and the small part of a sum; None if there is no small part.
type CompensatedValue = tuple[Values, Values | None]
type Elementwise = Callable[[Any], Any]

_POSITIVE, _UNIT = (0.0, math.inf), (0.0, 1.0)


@dataclass(frozen=True)
class UnaryFunction:
    """An elementwise function.

    Attributes:
        inverse: Its inverse on `image` if it is strictly increasing, else None.
        domain: The interval on which it is defined. It is singular at each finite end.
        image: The closure of its set of values.
        compensated: Its value at `large + small`, where rounding that sum or the result loses accuracy.
    """

    evaluate: Elementwise
    derivative: Elementwise
    inverse: Elementwise | None = None
    domain: tuple[float, float] = (-math.inf, math.inf)
    image: tuple[float, float] = (-math.inf, math.inf)
    compensated: Callable[[Values, Values], CompensatedValue] | None = None


def _load_special(name: str) -> Elementwise:
    """Return a function of `scipy.special` that is imported on its first call, for a fast start."""

    def evaluate(x: Values) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return evaluate


_expit, _logit, _ndtr, _ndtri = map(_load_special, ("expit", "logit", "ndtr", "ndtri"))


def _compute_normal_density(x: Values) -> Values:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _build_logarithm(log: Elementwise, inverse: Elementwise, factor: float) -> UnaryFunction:
    """Return the logarithm that is `factor` times the natural one."""

    def compensate(large: Values, small: Values) -> CompensatedValue:
        return np.where(large == 1, factor * np.log1p(small), log(large + small)), None

    return UnaryFunction(log, lambda x: factor / x, inverse, _POSITIVE, compensated=compensate)


def _build_link(ppf: Elementwise, cdf: Elementwise, derivative: Elementwise) -> UnaryFunction:
    """Return the quantile function of a symmetric distribution, which uses the distance to 1 above 1/2."""

    def compensate(large: Values, small: Values) -> CompensatedValue:
        return np.where(large + small > 0.5, -ppf((1 - large) - small), ppf(large + small)), None

    return UnaryFunction(ppf, derivative, cdf, _UNIT, compensated=compensate)


def _build_inverse_link(cdf: Elementwise, ppf: Elementwise, density: Elementwise) -> UnaryFunction:
    """Return the cdf of a symmetric distribution, whose upper tail is carried as 1 minus a small part."""

    def compensate(large: Values, small: Values) -> CompensatedValue:
        is_upper, tail = large + small > 0, cdf(-np.abs(large + small))
        return 1.0 * is_upper, np.where(is_upper, -tail, tail)

    return UnaryFunction(cdf, density, ppf, image=_UNIT, compensated=compensate)


def _compensate_log1p(large: Values, small: Values) -> CompensatedValue:
    return np.where(large < -0.5, np.log((1 + large) + small), np.log1p(large + small)), None


def _compensate_tanh(large: Values, small: Values) -> CompensatedValue:
    x = large + small
    limit = np.sign(x) * (np.abs(x) > 1)
    return limit, np.where(limit == 0, np.tanh(x), -2 * limit * _expit(-2 * np.abs(x)))


UNARY_FUNCTIONS = {
    "log": _build_logarithm(np.log, np.exp, 1.0),
    "log10": _build_logarithm(np.log10, lambda y: np.power(10.0, y), 1 / math.log(10)),
    "log2": _build_logarithm(np.log2, np.exp2, 1 / math.log(2)),
    "log1p": UnaryFunction(
        np.log1p, lambda x: 1 / (1 + x), np.expm1, (-1.0, math.inf), compensated=_compensate_log1p
    ),
    "exp": UnaryFunction(np.exp, np.exp, np.log, image=_POSITIVE),
    "sqrt": UnaryFunction(np.sqrt, lambda x: 0.5 / np.sqrt(x), np.square, _POSITIVE, _POSITIVE),
    "logit": _build_link(_logit, _expit, lambda x: 1 / (x * (1 - x))),
    "expit": _build_inverse_link(_expit, _logit, lambda x: _expit(x) * _expit(-x)),
    "probit": _build_link(_ndtri, _ndtr, lambda x: 1 / _compute_normal_density(_ndtri(x))),
    "Phi": _build_inverse_link(_ndtr, _ndtri, _compute_normal_density),
    "tanh": UnaryFunction(
        np.tanh, lambda x: np.cosh(x) ** -2.0, np.arctanh, image=(-1.0, 1.0), compensated=_compensate_tanh
    ),
    "abs": UnaryFunction(np.abs, np.sign, image=_POSITIVE),
    "sin": UnaryFunction(np.sin, np.cos, image=(-1.0, 1.0)),
    "cos": UnaryFunction(np.cos, lambda x: -np.sin(x), image=(-1.0, 1.0)),
}

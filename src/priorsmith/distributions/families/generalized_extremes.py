"""The limits of maxima and of excesses over a threshold, with a shape that selects the kind of tail."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import REAL_LINE
from ..native import Draw, Native, Target
from .bases import HazardFamily, Moments, MomentsFamily, compute_power_moments, mask_divergent_moment
from .bounded import Beta
from .extremes import Gumbel, MaximumFamily, Pareto
from .lifetimes import Exponential
from .parameters import FINITE, Parameter
from .special import EPSILON, replace_where, scale_log, select_where
from .story import Story

_SHAPE = Parameter(
    "shape",
    "ξ: the tail is heavy above 0, exponential at 0, and bounded below 0",
    "shape",
    FINITE,
    fit_minimum=-1.0,
    is_support_bound=True,
)
#: Below this shape, `end` is so far from the mass that an export shifted by it is poorly conditioned.
MIN_SHIFTED_SHAPE = 0.01


class TailIndexFamily(MomentsFamily):
    """x = mu + scale (exp(shape y) - 1) / shape for a standard y, which at shape 0 is mu + scale y."""

    prefers_construction = True
    standard = (("mu", 0.0), ("scale", 1.0))
    parameter_aliases = (("xi", "shape"), ("sigma", "scale"))
    mu: float
    scale: float
    shape: float

    @property
    def _end(self) -> Values:
        """The limit of x as shape * y falls to -inf."""
        return self.mu - np.divide(self.scale, select_where(self.shape == 0, np.nan, self.shape))

    def _to_standard(self, x: Array) -> Values:
        def evaluate_from_end(offset: Values, scale: Values, shape: Values) -> Values:
            return (np.log(np.maximum(np.sign(shape) * offset, 0.0)) + np.log(abs(shape) / scale)) / shape

        z = (x - self.mu) / self.scale
        product = scale_log(self.shape, z)
        y = select_where(abs(product) < EPSILON, z, np.log1p(product) / self.shape)
        is_far = (product < -0.5) | (product == math.inf)
        return replace_where(y, is_far, evaluate_from_end, x - self._end, self.scale, self.shape)

    def _from_standard(self, y: Values) -> Values:
        product = self.shape * y
        near_end = self._end + np.exp(product) / self.shape * self.scale
        return select_where(product < -1, near_end, self.mu + self.scale * y * special.exprel(product))

    def _log_jacobian(self, y: Values) -> Values:
        """Return log(exp(-y) dy/dx)."""
        return -scale_log(1 + self.shape, y) - np.log(self.scale)

    def construct(self, draw: Draw) -> Values:
        y = draw("Gumbel", 0, 1) if isinstance(self, MaximumFamily) else draw("Exponential", 1)
        return self.mu + self.scale * (y if self.shape == 0 else np.expm1(self.shape * y) / self.shape)


class GeneralizedExtremeValue(TailIndexFamily, MaximumFamily):
    """F(x) = exp(-(1 + shape z)^(-1 / shape)), with z = (x - mu) / scale. SciPy's `c` is -shape."""

    declared = (
        Parameter("mu", "the value that 63.2% exceed", "location", FINITE, is_support_bound=True),
        Parameter("scale", "the spread around mu", "scale", is_support_bound=True),
        _SHAPE,
    )
    aliases = ("gev", "genextreme", "generalised extreme value")
    widest = REAL_LINE
    typical = (3.0, 1.5, 0.2)
    _to_gumbel = TailIndexFamily._to_standard
    _from_gumbel = TailIndexFamily._from_standard
    story = Story(
        assumes="The quantity is the largest of many similar values, whatever the tail of each.",
        origin="The only possible limit of rescaled maxima, such as a year's highest flood or wind speed.",
        use="For block maxima and return levels. Three quantiles determine it.",
        avoid="A shape other than 0 puts a hard end at mu - scale / shape, and few data determine it poorly. "
        "For all excesses over a threshold, use GeneralizedPareto.",
        tails="Above shape 0 a power law, with moments only below 1 / shape. Below 0 it is bounded above.",
        relatives="Gumbel at shape 0, a shifted Frechet above 0, and a mirrored Weibull below 0.",
        traits=("skewed", "heavy-tailed"),
    )

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return *Gumbel.start(mean, sd, {}), fixed.get("shape", 0.0)

    def _get_support_bounds(self) -> tuple[Values, Values]:
        end = self._end
        return select_where(self.shape > 0, end, -math.inf), select_where(self.shape < 0, end, math.inf)

    def _logpdf(self, x: Array) -> Values:
        y = self._to_standard(x)
        return self._log_jacobian(y) - np.exp(-y)

    def _compute_moments(self) -> Moments:
        return compute_power_moments(self.shape, self.mu, self.scale)

    def _mode(self) -> Values:
        return self._from_standard(-np.log1p(np.maximum(self.shape, -1.0)))

    def _entropy(self) -> Values:
        return 1 + np.euler_gamma * (1 + self.shape) + np.log(self.scale)

    def natives(self) -> dict[Target, Native]:
        natives = Gumbel(self.mu, self.scale).natives() if self.shape == 0 else {}
        if self.shape >= MIN_SHIFTED_SHAPE:
            frechet = Native("frechet", alpha=1 / self.shape, sigma=self.scale / self.shape)
            natives["stan"] = frechet.with_affine_transform(float(self._end))
        return natives | {"scipy": Native("genextreme", c=0.0 - self.shape, loc=self.mu, scale=self.scale)}


class GeneralizedPareto(TailIndexFamily, HazardFamily):
    """P(X > x) = (1 + shape z)^(-1 / shape), for z = (x - mu) / scale >= 0."""

    declared = (
        Parameter(
            "mu", "the threshold, which is the smallest value", "location", FINITE, is_support_bound=True
        ),
        Parameter("scale", "1 / the density at the threshold", "scale", is_support_bound=True),
        _SHAPE,
    )
    aliases = ("gpd", "genpareto", "generalised pareto")
    widest = REAL_LINE
    typical = (1.0, 1.5, 0.2)
    _cumulative_hazard = TailIndexFamily._to_standard
    story = Story(
        assumes="The quantity has passed a high threshold, and its mean excess is linear in that threshold.",
        origin="The only possible limit of rescaled excesses over a rising threshold.",
        use="For peaks over a threshold, such as large losses or floods. Fix mu if you know the threshold.",
        avoid="It describes a tail, not a hump. For each year's maximum, use GeneralizedExtremeValue.",
        tails="Above shape 0 a power law, with moments only below 1 / shape. Below 0 it is bounded above.",
        relatives="From mu, it is Exponential at shape 0, a shifted Pareto above 0, and Uniform at -1.",
        traits=("skewed", "heavy-tailed"),
    )

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        mu, shape = fixed.get("mu", mean - sd), fixed.get("shape", 0.0)
        return mu, (mean - mu if mean > mu else sd) * max(1 - shape, 0.5), shape

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return self.mu, select_where(self.shape < 0, self._end, math.inf)

    def _inverse_cumulative_hazard(self, hazard: Values) -> Values:
        return self._from_standard(hazard)

    def _logpdf(self, x: Array) -> Values:
        return self._log_jacobian(self._to_standard(x)) + 0.0 * x

    def _compute_moments(self) -> Moments:
        xi = self.shape
        excess, factor = np.divide(self.scale, 1 - xi), np.subtract(1, 2 * xi)
        skewness = 2 * (1 + xi) * np.sqrt(factor) / (1 - 3 * xi)
        kurtosis = 3 * factor * (3 + xi + 2 * xi * xi) / (1 - 3 * xi) / (1 - 4 * xi)
        moments, index = (self.mu + excess, excess**2 / factor, skewness, kurtosis), 1 / np.maximum(xi, 0.0)
        return Moments(*(mask_divergent_moment(index, k, value) for k, value in enumerate(moments, 1)))

    def _mode(self) -> Values:
        return select_where(self.shape < -1, self._end, self.mu)

    def _entropy(self) -> Values:
        return 1 + self.shape + np.log(self.scale)

    def natives(self) -> dict[Target, Native]:
        natives: dict[Target, Native] = {}
        xi, end = self.shape, float(self._end)
        if xi <= -MIN_SHIFTED_SHAPE:
            natives = Beta.from_unchecked_values(1.0, -1 / xi, self.mu, end).natives()
        elif xi == 0 or xi >= MIN_SHIFTED_SHAPE:
            base = Pareto(1 / xi, self.scale / xi) if xi else Exponential(scale=self.scale)
            natives = {t: n.with_affine_transform(end if xi else self.mu) for t, n in base.natives().items()}
        if xi > 0:
            natives["stan"] = Native("pareto_type_2", mu=self.mu, scale=self.scale / xi, alpha=1 / xi)
        return natives | {"scipy": Native("genpareto", c=xi, loc=self.mu, scale=self.scale)}

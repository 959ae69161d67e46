"""Skewed families on the whole line: an Exponential plus a Normal, or minus another Exponential."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...numerics.roots import find_roots
from ...supports import REAL_LINE
from ..native import Draw, Native, Target
from .bases import Moments, MomentsFamily, TailFamily, add_node_axis, build_composite_rule
from .normal import HALF_NORMAL_MEAN, SQRT_2
from .parameters import FINITE, Parameter
from .special import NARROW_RELATIVE_GAP, compute_erfcx_difference, replace_where, select_where
from .story import Story, format_shifted

#: Beyond this many sigma, the Normal's tail is too small to cancel digits of an ExGaussian's cdf.
MAX_ERFCX_SCORE = 6.0
#: Above this sigma / tau, the mode is mu + tau to twelve digits of sigma, which its equation cannot resolve.
MAX_MODE_RATIO = 1e4
#: At or below this tau / sigma, PyMC replaces the density by that of the Normal part alone.
PYMC_MIN_RATIO = 0.05
#: Panels in units of sigma from mu, and in units of tau from 4 sigma above it.
_NORMAL_EDGES = np.array([-14, -7, -4, -1.2, 1.2, 4, 7, 14])
_EXPONENTIAL_EDGES = np.array([1.5, 5, 14, 30, 60])


class ExGaussian(TailFamily, MomentsFamily):
    """The sum of Normal(mu, sigma) and an independent Exponential with mean tau."""

    declared = (
        Parameter("mu", "the mean of the Normal part", "location", FINITE),
        Parameter("sigma", "the sd of the Normal part", "scale"),
        Parameter("tau", "the mean of the Exponential part", "scale"),
    )
    aliases = ("exgauss", "exponnorm", "emg", "exp mod normal", "exponentially modified gaussian")
    widest = REAL_LINE
    typical = (3.0, 0.8, 2.0)
    prefers_construction = True
    story = Story(
        assumes="The quantity is a Normal amount plus an independent delay that has no memory.",
        origin="A Normal draw plus an Exponential one, such as a movement time plus a decision time.",
        use="For reaction times and chromatography peaks: a Normal's left side and a long right tail.",
        avoid="It allows negative values, and its skewness lies between 0 and 2. For more, use LogNormal.",
        tails="Exponential on the right, and a Normal's on the left.",
        relatives="Normal in the limit of small tau, and a shifted Exponential in that of small sigma.",
        traits=("skewed", "light-tailed", "waiting-time"),
    )
    mu: float
    sigma: float
    tau: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return mean - fixed.get("tau", 0.8 * sd), 0.6 * sd, 0.8 * sd

    def _standardize(self, x: Array) -> tuple[Values, Values]:
        """Return z = (x - mu) / sigma, and the rate k = sigma / tau in those units."""
        return (x - self.mu) / self.sigma, self.sigma / self.tau

    def _log_excess(self, x: Array) -> Values:
        """Return log(tau f(x)). This is also the log of the mass that the Exponential part moves past x."""
        z, k = self._standardize(x)
        left = np.log(special.erfcx((k - z) / SQRT_2) / 2) - z * z / 2
        return select_where(z < k, left, k * k / 2 - (x - self.mu) / self.tau + special.log_ndtr(z - k))

    def _logpdf(self, x: Array) -> Values:
        return self._log_excess(x) - np.log(self.tau)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        (z, k), log_excess = self._standardize(x), self._log_excess(x)
        log_sf = np.logaddexp(special.log_ndtr(-z), log_excess)
        a, gap = -z / SQRT_2, k / SQRT_2
        is_narrow = gap < NARROW_RELATIVE_GAP * np.maximum(a, 1)
        difference = special.erfcx(a) - special.erfcx(a + gap)
        difference = replace_where(difference, is_narrow, compute_erfcx_difference, a, gap)
        right = np.log(-np.expm1(log_excess) - special.ndtr(-z))
        log_cdf = select_where(z < MAX_ERFCX_SCORE, np.log(difference / 2) - a * a, right)
        own, other = (log_sf, log_cdf) if upper else (log_cdf, log_sf)
        return select_where(own < other, own, np.log1p(-np.exp(other)))

    def _tail(self, x: Array, upper: bool) -> Values:
        return np.exp(self._log_tail(x, upper))

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        # Combining the parts' deviations from their medians is exact if either part dominates.
        z = -special.ndtri(p) if upper else special.ndtri(p)
        delay = -np.log(2 * p) if upper else -np.log(2 - 2 * p)
        return self.mu + self.tau * math.log(2) + np.sign(z) * np.hypot(self.sigma * z, self.tau * delay)

    def _get_quadrature_edges(self) -> Array:
        parts = self.sigma * _NORMAL_EDGES, 4 * self.sigma + self.tau * _EXPONENTIAL_EDGES
        edges = [self.mu + part + 0 * self.tau for part in parts]
        return np.sort(np.concatenate(edges, axis=-1))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.normal(self.mu, self.sigma, size) + rng.exponential(self.tau, size)

    def _compute_moments(self) -> Moments:
        sd = np.hypot(self.sigma, self.tau)
        return Moments(self.mu + self.tau, sd * sd, 2 * (self.tau / sd) ** 3, 3 + 6 * (self.tau / sd) ** 4)

    def _mode(self) -> Values:
        k = np.minimum(self.sigma / self.tau, MAX_MODE_RATIO)

        def evaluate_gradient(z: Array) -> tuple[Array, Array]:
            hazard = HALF_NORMAL_MEAN / special.erfcx((k - z) / SQRT_2)
            return np.log(k / hazard), hazard - (k - z)

        z = find_roots(evaluate_gradient, 0.0, 40.0, 1 / (0.5 + k))
        return self.mu + select_where(k < MAX_MODE_RATIO, self.sigma * z, self.tau)

    def _entropy(self) -> Values:
        unit = self.from_unchecked_values(0.0, 1.0, add_node_axis(self.tau / self.sigma))
        z, weights = build_composite_rule(unit._get_quadrature_edges())
        log_density = unit._logpdf(z)
        return np.log(self.sigma) - (weights * np.exp(log_density) * log_density).sum(-1)

    def natives(self) -> dict[Target, Native]:
        natives: dict[Target, Native] = {
            "scipy": Native("exponnorm", K=self.tau / self.sigma, loc=self.mu, scale=self.sigma),
            "stan": Native("exp_mod_normal", mu=self.mu, sigma=self.sigma, rate=1 / self.tau),
        }
        if self.tau > PYMC_MIN_RATIO * self.sigma:
            natives["pymc"] = Native("ExGaussian", mu=self.mu, sigma=self.sigma, nu=self.tau)
        return natives

    def construct(self, draw: Draw) -> Values:
        return self.mu + self.sigma * draw("Normal", 0, 1) + self.tau * draw("Exponential", 1)


class AsymmetricLaplace(TailFamily, MomentsFamily):
    """f(x) is proportional to exp(-kappa z) for z = (x - mu) / scale >= 0, and to exp(z / kappa) below."""

    declared = (
        Parameter("mu", "the mode", "location", FINITE),
        Parameter("scale", "the geometric mean of the two tails' scales", "scale"),
        Parameter("kappa", "the asymmetry: below 1 the long tail is on the right", "shape"),
    )
    aliases = ("laplace asymmetric", "skew laplace", "ald")
    widest = REAL_LINE
    typical = (1.0, 1.5, 0.6)
    standard = (("mu", 0.0), ("scale", 1.0))
    story = Story(
        assumes="Only the mean, and the mean distance from the most likely value, are known.",
        origin="The difference of two Exponential waits with different means.",
        use="For returns and growth rates with a sharp peak, or as the likelihood of quantile regression.",
        avoid="Its peak is a kink. For a smooth skewed density, use SkewNormal or ExGaussian.",
        tails="Exponential, with scale * kappa on the left and scale / kappa on the right.",
        relatives="Laplace when kappa is 1. The mass below mu is kappa² / (1 + kappa²).",
        traits=("skewed", "light-tailed", "maximum-entropy"),
    )
    mu: float
    scale: float
    kappa: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        kappa = fixed.get("kappa", 1.0)
        scale = sd / math.hypot(kappa, 1 / kappa)
        return mean - scale * (1 / kappa - kappa), scale, kappa

    def breaks(self) -> tuple[float, ...]:
        return (self.mu,)

    def _get_tail_scales(self, upper: bool = False) -> tuple[Values, Values]:
        """Return the scale of the lower tail, or of the upper one if `upper`, and then that of the other."""
        left, right = self.scale * self.kappa, self.scale / self.kappa
        return (right, left) if upper else (left, right)

    def _logpdf(self, x: Array) -> Values:
        left, right = self._get_tail_scales()
        return np.minimum((x - self.mu) / left, (self.mu - x) / right) - np.log(left + right)

    def _tail(self, x: Array, upper: bool) -> Values:
        (own, other), depth = self._get_tail_scales(upper), x - self.mu if upper else self.mu - x
        area = select_where(depth > 0, own * np.exp(-depth / own), own - other * np.expm1(depth / other))
        return area / (own + other)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        (own, other), depth = self._get_tail_scales(upper), x - self.mu if upper else self.mu - x
        return select_where(depth > 0, -depth / own - np.log1p(other / own), super()._log_tail(x, upper))

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        own, other = self._get_tail_scales(upper)
        outer = -own * (np.log(p) + np.log1p(other / own))
        depth = select_where(outer > 0, outer, other * (np.log1p(-p) + np.log1p(own / other)))
        return self.mu + depth if upper else self.mu - depth

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        left, right = self._get_tail_scales()
        return self.mu + rng.exponential(right, size) - rng.exponential(left, size)

    def _compute_moments(self) -> Moments:
        left, right = self._get_tail_scales()
        sd = np.hypot(left, right)
        a, b = left / sd, right / sd
        return Moments(self.mu + (right - left), sd * sd, 2 * (b**3 - a**3), 3 + 6 * (a**4 + b**4))

    def _mode(self) -> Values:
        return self.mu

    def _entropy(self) -> Values:
        return 1 + np.log(sum(self._get_tail_scales()))

    def _get_maxent_expectations(self) -> dict[str, Values]:
        distance = self._var() / sum(self._get_tail_scales())
        return {"mean": self._mean(), f"E[abs({format_shifted(self.mu)})]": distance}

    def _get_fisher_entry(self, first: str, second: str) -> Values | None:
        # The distance from mu, in units of its tail's scale, is a standard Exponential on either side.
        above, scale, kappa = 1 / (1 + self.kappa**2), self.scale, self.kappa
        entries = {
            ("kappa", "kappa"): (2 - (1 - 2 * above) ** 2) / kappa**2,
            ("kappa", "mu"): -2 * above / scale,
            ("kappa", "scale"): (1 - 2 * above) / kappa / scale,
            ("mu", "scale"): 0.0,
        }
        return entries.get((min(first, second), max(first, second)), scale**-2)

    def natives(self) -> dict[Target, Native]:
        mu, scale, kappa = self.values
        sigma = 2 * scale / (kappa + 1 / kappa)
        return {
            "scipy": Native("laplace_asymmetric", kappa=kappa, loc=mu, scale=scale),
            "pymc": Native("AsymmetricLaplace", kappa=kappa, mu=mu, b=1 / scale),
            "numpyro": Native("AsymmetricLaplace", loc=mu, scale=scale, asymmetry=kappa),
            "stan": Native("skew_double_exponential", mu=mu, sigma=sigma, tau=kappa / (kappa + 1 / kappa)),
        }

    def construct(self, draw: Draw) -> Values:
        return self.mu + self.scale * (draw("Exponential", self.kappa) - draw("Exponential", 1 / self.kappa))

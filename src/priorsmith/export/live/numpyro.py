"""NumPyro distributions."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy import special
from numpyro.distributions import constraints, transforms

from ...distributions.composite import Transformed
from ...distributions.multivariate import LKJCovariance
from ...distributions.prior import Prior
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...numerics.bijectors import ArrayBackend
from ...supports import POSITIVE, IntegerRange
from ..constructs import has_separated_modes, require_univariate
from ..formulas import as_transformed, build_inverse, evaluate_formula
from ..syntax import evaluate_node
from ..tables import compute_category_probabilities
from ..targets.numpyro import build_native_call
from .tabulated import INITIAL_VALUE_LEVELS, TabulatedPrior


def _to_jax_array(values: Array) -> Values:
    """Convert `values` to JAX's current precision, clipping finite values that would overflow."""
    largest = float(jnp.finfo(jnp.result_type(float)).max)
    return jnp.asarray(np.where(np.isinf(values), values, np.clip(values, -largest, largest)))


JAX = ArrayBackend(jnp, _to_jax_array, jnp.equal, special.ndtr, special.ndtri)
MODULES = {"jnp": jnp, "jsp": special, "dist": dist}


def build_distribution(prior: Prior) -> Any:
    if (call := build_native_call(prior)) and not has_separated_modes(prior):
        return evaluate_node(call, MODULES)
    if (transformed := as_transformed(prior)) and build_inverse(transformed):
        return dist.TransformedDistribution(
            build_distribution(transformed.base), FormulaTransform(transformed)
        )
    if isinstance(prior, LKJCovariance):
        if any(scale.domain != POSITIVE for scale in prior.scales):
            raise InputError(
                "one NumPyro distribution cannot keep the scales of a covariance matrix within bounds; "
                'prior.code("numpyro") samples them separately'
            )
        scales = [build_distribution(scale) for scale in prior.scales]
        return CovarianceDistribution(build_distribution(prior.correlation), scales)
    prior = require_univariate(prior, "NumPyro")
    if (p := compute_category_probabilities(prior)) is not None:
        return dist.Categorical(probs=p)
    return TabulatedDistribution(TabulatedPrior.from_prior(prior))


class StaticNode[T]:
    """A pytree node with no leaves, so that JAX treats `source` as a constant."""

    def __init__(self, source: T) -> None:
        self.source = source

    def tree_flatten(self) -> tuple[tuple[()], T]:
        return (), self.source

    @classmethod
    def tree_unflatten(cls, source: T, arrays: object) -> Self:
        return cls(source)

    def eq(self, other: object, static: bool = False) -> bool:
        return isinstance(other, type(self)) and other.source is self.source


class TableSupport(StaticNode[TabulatedPrior], constraints.Constraint):
    """The support of a tabulated prior, from which `biject_to` finds the transform."""

    @property
    def is_discrete(self) -> bool:
        return self.source.prior.discrete

    def __call__(self, x: Values) -> Values:
        if self.is_discrete:
            return self.source.logpdf(jnp.asarray(x), JAX) > -np.inf
        lower, upper = self.source.prior.support()
        return (x >= lower) & (x <= upper)

    def feasible_like(self, prototype: Values) -> Values:
        return jnp.full_like(prototype, self.source.find_initial_value())


class NumpyroQuantileTransform(StaticNode[TabulatedPrior], transforms.Transform):
    """The map from z to x. In z, the prior is exactly the smooth reference distribution."""

    @property
    def codomain(self) -> TableSupport:
        return TableSupport(self.source)

    def __call__(self, z: Values) -> Values:
        return self.source.from_score(z, JAX)

    def _inverse(self, x: Values) -> Values:
        return self.source.quantiles.to_score(x, JAX)

    def log_abs_det_jacobian(self, z: Values, x: Values, intermediates: object = None) -> Values:
        return build_distribution(self.source.reference).log_prob(z) - self.source.logpdf(x, JAX)


transforms.biject_to.register(TableSupport, lambda support: NumpyroQuantileTransform(support.source))


class FormulaSupport(StaticNode[Transformed], constraints.Constraint):
    """The support of a transformed prior. Its `biject_to` makes a sampler move on the base's scale."""

    def __call__(self, y: Values) -> Values:
        lower, upper = self.source.support()
        return (y >= lower) & (y <= upper)

    def feasible_like(self, prototype: Values) -> Values:
        return jnp.full_like(prototype, self.source.ppf(INITIAL_VALUE_LEVELS[1]))


class FormulaTransform(StaticNode[Transformed], transforms.Transform):
    """The formula of a transformed prior, which must have a closed-form inverse."""

    @property
    def domain(self) -> constraints.Constraint:
        return build_distribution(self.source.base).support

    @property
    def codomain(self) -> FormulaSupport:
        return FormulaSupport(self.source)

    @property
    def sign(self) -> int:
        return 1 if self.source.is_increasing else -1

    def _evaluate_inverse(self, index: int, y: Values) -> Values:
        formulas = build_inverse(self.source)
        assert formulas is not None
        return evaluate_formula(formulas[index], {"x": jnp.asarray(y, dtype=float)}, "numpyro", MODULES)

    def __call__(self, x: Values) -> Values:
        return evaluate_formula(self.source.expression, {"x": x}, "numpyro", MODULES)

    def _inverse(self, y: Values) -> Values:
        return self._evaluate_inverse(0, y)

    def log_abs_det_jacobian(self, x: Values, y: Values, intermediates: object = None) -> Values:
        return jnp.broadcast_to(-jnp.log(jnp.abs(self._evaluate_inverse(1, y))), jnp.shape(y))


def _build_formula_bijection(support: FormulaSupport) -> transforms.Transform:
    formula = FormulaTransform(support.source)
    return transforms.ComposeTransform([transforms.biject_to(formula.domain), formula])


transforms.biject_to.register(FormulaSupport, _build_formula_bijection)


class TabulatedDistribution(dist.Distribution):
    """A prior that NumPyro has no distribution for."""

    pytree_aux_fields = ("table",)

    def __init__(self, table: TabulatedPrior) -> None:
        self.table = table
        super().__init__()

    @property
    def support(self) -> TableSupport:
        return TableSupport(self.table)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> Values:
        x = self.table.from_score(build_distribution(self.table.reference).sample(key, sample_shape), JAX)
        return x.astype(int) if isinstance(self.table.prior.domain, IntegerRange) else x

    def log_prob(self, value: Values) -> Values:
        return self.table.logpdf(jnp.asarray(value, dtype=float), JAX)

    def cdf(self, value: Values) -> Values:
        return special.ndtr(self.table.compute_cdf_score(jnp.asarray(value, dtype=float), JAX))

    def icdf(self, q: Values) -> Values:
        q, (lower, upper) = jnp.asarray(q, dtype=float), self.table.prior.support()
        x = self.table.normal_quantiles.from_score(special.ndtri(jnp.where((q == 0) | (q == 1), 0.5, q)), JAX)
        return jnp.where(q == 0, lower, jnp.where(q == 1, upper, jnp.where((q > 0) & (q < 1), x, jnp.nan)))

    @property
    def mean(self) -> Values:
        return jnp.asarray(self.table.prior.mean())

    @property
    def variance(self) -> Values:
        return jnp.asarray(self.table.prior.var())


class CovarianceDistribution(dist.Distribution):
    """The matrix s[i] R[i, j] s[j], for a correlation matrix R and independent scales s."""

    pytree_data_fields = ("correlation", "scales")
    support = constraints.positive_definite

    def __init__(self, correlation: dist.Distribution, scales: list[dist.Distribution]) -> None:
        self.correlation, self.scales = correlation, scales
        super().__init__(event_shape=correlation.event_shape)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> Values:
        correlation_key, *keys = jax.random.split(key, len(self.scales) + 1)
        sd = jnp.stack([each.sample(k, sample_shape) for each, k in zip(self.scales, keys, strict=True)], -1)
        return self.correlation.sample(correlation_key, sample_shape) * sd[..., None] * sd[..., None, :]

    def log_prob(self, value: Values) -> Values:
        sd = jnp.sqrt(jnp.diagonal(value, axis1=-2, axis2=-1))
        log_jacobian = len(self.scales) * (math.log(2) + jnp.log(sd).sum(axis=-1))
        log_scales = sum(scale.log_prob(sd[..., i]) for i, scale in enumerate(self.scales))
        correlation = value / (sd[..., None] * sd[..., None, :])
        return self.correlation.log_prob(correlation) + log_scales - log_jacobian

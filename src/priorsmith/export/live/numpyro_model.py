"""A model or a joint prior as a NumPyro model function."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from ...numerics.arrays import Values
from ..declarations import ConditionalVariable, Declaration, FixedVariable
from ..syntax import evaluate_node
from ..targets.numpyro import build_conditional_call
from .density import LiveDensity
from .model import LiveModel
from .numpyro import JAX, MODULES, StaticNode, build_distribution


class DensitySupport(StaticNode[LiveDensity], constraints.Constraint):
    event_dim = 1

    def __call__(self, x: Values) -> Values:
        lower, upper = np.array([(axis.link.lower, axis.link.upper) for axis in self.source.axes]).T
        return ((x >= lower) & (x <= upper)).all(axis=-1)

    def feasible_like(self, prototype: Values) -> Values:
        return self.source.from_unconstrained(jnp.zeros_like(prototype), JAX)


class NumpyroDensityTransform(StaticNode[LiveDensity], transforms.Transform):
    domain = constraints.real_vector

    @property
    def codomain(self) -> DensitySupport:
        return DensitySupport(self.source)

    def __call__(self, z: Values) -> Values:
        return self.source.from_unconstrained(z, JAX)

    def _inverse(self, x: Values) -> Values:
        return self.source.to_unconstrained(x, JAX)

    def log_abs_det_jacobian(self, z: Values, x: Values, intermediates: object = None) -> Values:
        return self.source.compute_log_jacobian(z)


transforms.biject_to.register(DensitySupport, lambda support: NumpyroDensityTransform(support.source))


class DensityDistribution(dist.Distribution):
    """The continuous variables of a joint density. Draws call back into NumPy, also under `jit`."""

    pytree_aux_fields = ("density",)

    def __init__(self, density: LiveDensity) -> None:
        self.density = density
        super().__init__(event_shape=(len(density.axes),))

    @property
    def support(self) -> DensitySupport:
        return DensitySupport(self.density)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> Values:
        uniforms = jax.random.uniform(key, (*sample_shape, self.density.density.joint.dimension))
        return jax.pure_callback(
            lambda u: self.density.transform_uniforms(np.asarray(u)).astype(u.dtype),
            jax.ShapeDtypeStruct(self.shape(sample_shape), uniforms.dtype),
            uniforms,
            vmap_method="broadcast_all",
        )

    def log_prob(self, value: Values) -> Values:
        return jax.nn.logsumexp(
            self.density.compute_log_weights(jnp.asarray(value), "numpyro", JAX, MODULES), axis=-1
        )


class NumpyroModel(LiveModel):
    target, backend, modules = "numpyro", JAX, MODULES

    def __init__(self, declarations: Sequence[Declaration]) -> None:
        super().__init__(declarations)
        fixed = (each for each in declarations if isinstance(each, FixedVariable))
        self._distributions = {each.name: build_distribution(each.prior) for each in fixed}
        for each in declarations:
            if isinstance(each, ConditionalVariable):
                build_conditional_call(
                    each, {}
                )  # An unsupported truncation raises here, and not in a sampler.

    def create_deterministic(self, label: str, value: Values) -> Values:
        return numpyro.deterministic(label, value)

    def create_categorical(self, label: str, probabilities: Values) -> Values:
        return numpyro.sample(label, dist.Categorical(probs=probabilities))

    def create_density_variable(self, label: str, density: LiveDensity) -> Values:
        return numpyro.sample(label, DensityDistribution(density))

    def _sample(self, variable: Declaration, distribution: Any) -> None:
        if variable.shape:
            distribution = distribution.expand(variable.shape).to_event(len(variable.shape))
        self.values[variable.name] = numpyro.sample(self.names.get_label(variable.name), distribution)

    def add_fixed(self, variable: FixedVariable) -> None:
        self._sample(variable, self._distributions[variable.name])

    def add_conditional(self, variable: ConditionalVariable) -> None:
        call = build_conditional_call(variable, self.evaluate_arguments(variable))
        self._sample(variable, evaluate_node(call, MODULES))

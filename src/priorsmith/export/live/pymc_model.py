"""A model or a joint prior as variables in the current PyMC model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from ...errors import InputError
from ...numerics.arrays import Values
from ...numerics.bijectors import NUMPY
from ..declarations import ConditionalVariable, FixedVariable, list_names
from ..targets.pymc import build_conditional_call
from .density import LiveDensity
from .model import LiveModel
from .pymc import (
    MODULES,
    PYTENSOR,
    create_variable,
    evaluate_call,
    require_model_context,
    use_double_precision,
)


class PymcDensityTransform(Transform):
    name, ndim_supp = "link", 1

    def __init__(self, density: LiveDensity) -> None:
        self.density = density

    def forward(self, value: Values, *inputs: Values) -> Values:
        return self.density.to_unconstrained(value, PYTENSOR)

    def backward(self, value: Values, *inputs: Values) -> Values:
        return self.density.from_unconstrained(value, PYTENSOR)

    def log_jac_det(self, value: Values, *inputs: Values) -> Values:
        return self.density.compute_log_jacobian(value)


class PymcModel(LiveModel):
    target, backend, modules = "pymc", PYTENSOR, MODULES

    def __call__(self) -> dict[str, Values]:
        existing = require_model_context()
        for name in map(self.names.get_label, list_names(self.declarations)):
            if existing.name_for(name) in existing.named_vars:
                raise InputError(f"the PyMC model already has a variable named {name}")
        with use_double_precision():
            return super().__call__()

    def create_deterministic(self, label: str, value: Values) -> Values:
        return pm.Deterministic(label, value)

    def create_categorical(self, label: str, probabilities: Values) -> Values:
        return pm.Categorical(label, p=probabilities)

    def create_density_variable(self, label: str, density: LiveDensity) -> Values:
        def draw(center: Values, rng: np.random.Generator, size: tuple[int, ...] | None) -> Values:
            return density.transform_uniforms(rng.random((*(size or ()), density.density.joint.dimension)))

        def compute_log_density(value: Values, center: Values) -> Values:
            return pt.logsumexp(density.compute_log_weights(value, "pymc", PYTENSOR, MODULES), axis=-1)

        return pm.CustomDist(
            label,
            density.from_unconstrained(np.zeros(len(density.axes)), NUMPY),
            signature="(n)->(n)",
            random=draw,
            logp=compute_log_density,
            support_point=lambda rv, size, center: pt.zeros_like(rv) + center,
            default_transform=PymcDensityTransform(density),
        )

    def add_fixed(self, variable: FixedVariable) -> None:
        keywords = {"shape": variable.shape} if variable.shape else {}
        self.values[variable.name] = create_variable(
            variable.prior, self.names.get_label(variable.name), **keywords
        )

    def add_conditional(self, variable: ConditionalVariable) -> None:
        call, label = (
            build_conditional_call(variable, self.evaluate_arguments(variable)),
            self.names.get_label(variable.name),
        )
        self.values[variable.name] = evaluate_call(call, label, shape=variable.shape or None)

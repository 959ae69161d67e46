"""A joint density that PyMC and NumPyro can evaluate and differentiate."""

import math
from functools import cached_property

import numpy as np

from ...distributions.native import Target
from ...numerics.arrays import Array, Values
from ...numerics.bijectors import ArrayBackend, normal_logpdf
from ..formulas import evaluate_formula
from ..joint_density import JointDensity
from ..syntax import Modules
from .tabulated import TabulatedPrior


class LiveDensity:
    """The continuous variables lie on the last axis of `x`, and the sampler's ones on that of `z`."""

    def __init__(self, density: JointDensity) -> None:
        self.density, self.axes = density, list(density.continuous.values())
        self._bases = {n: TabulatedPrior.from_prior(a.base) for n, a in density.continuous.items() if a.base}
        indices = np.indices(density.cell_shape, sparse=True)
        pairs = list(zip(density.discrete.items(), indices, strict=True))
        #: Each discrete variable's value in each cell.
        self.cells = {
            n: np.broadcast_to(axis.values[i], density.cell_shape).ravel() for (n, axis), i in pairs
        }
        self._log_base = np.ravel(sum(axis.log_base[i] for (_, axis), i in pairs)).astype(float)

    @cached_property
    def cell_probabilities(self) -> Array:
        """The probability of each cell, if there is no continuous variable."""
        masses = self.density.joint.pdf(np.stack(list(self.cells.values()), axis=-1))
        return np.asarray(masses / masses.sum())

    def compute_log_weights(
        self, x: Values, target: Target, backend: ArrayBackend, modules: Modules
    ) -> Values:
        """Return the joint log density, with the cells on the last axis."""
        xp, region = backend.xp, self.density.joint.region
        columns = {name: backend.asarray(values) for name, values in self.cells.items()}
        total, is_inside = backend.asarray(self._log_base), np.array(True)
        for index, (name, axis) in enumerate(self.density.continuous.items()):
            column = columns[name] = x[..., index, None]
            is_inside = is_inside & (column >= axis.link.lower) & (column <= axis.link.upper)
            total = total + self._bases[name].logpdf(column, backend) if axis.base else total
        total = total + evaluate_formula(self.density.tilt, columns, target, modules)
        if region:
            is_inside = is_inside & (evaluate_formula(region, columns, target, modules) > 0)
        return xp.where(is_inside & ~xp.isnan(total), total, -np.inf)

    def transform_uniforms(self, uniforms: Array) -> Array:
        """Return the continuous variables, for `joint.dimension` uniform numbers on the last axis."""
        levels = np.clip(np.reshape(uniforms, (-1, uniforms.shape[-1])).astype(float), 2**-53, 1 - 2**-53)
        draws = self.density.joint.transform_uniforms(levels)
        return np.stack([draws[name] for name in self.density.continuous], -1).reshape(
            *uniforms.shape[:-1], -1
        )

    def from_unconstrained(self, z: Values, backend: ArrayBackend) -> Values:
        columns = [
            a.link.from_unconstrained(a.center + a.scale * z[..., i], backend)
            for i, a in enumerate(self.axes)
        ]
        return backend.xp.stack(columns, axis=-1)

    def to_unconstrained(self, x: Values, backend: ArrayBackend) -> Values:
        columns = [
            (a.link.to_unconstrained(x[..., i], backend) - a.center) / a.scale
            for i, a in enumerate(self.axes)
        ]
        return backend.xp.stack(columns, axis=-1)

    def compute_log_jacobian(self, z: Values) -> Values:
        total = 0.0
        for index, axis in enumerate(self.axes):
            y, lower, upper = axis.center + axis.scale * z[..., index], axis.link.lower, axis.link.upper
            if math.isfinite(upper - lower):
                total = total + normal_logpdf(y) + math.log(axis.scale * (upper - lower))
            else:
                total = total + (math.isfinite(lower) - math.isfinite(upper)) * y + math.log(axis.scale)
        return total

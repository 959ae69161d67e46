"""Variables in the current PyMC model.

Wishart and LKJ are custom, since PyMC's `Wishart` needs an integer `nu` and its `LKJCorr` is only the factor.
"""

import math
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.gradient import undefined_grad

from ...distributions.base import Distribution
from ...distributions.composite import Transformed
from ...distributions.multivariate import LKJ, LKJCholesky, LKJCovariance, Wishart
from ...distributions.prior import Prior
from ...errors import InputError
from ...numerics.arrays import Values
from ...numerics.bijectors import ArrayBackend
from ...supports import IntegerRange
from ..constructs import get_part_names, has_separated_modes, require_univariate
from ..formulas import as_transformed, evaluate_formula
from ..syntax import CallNode, evaluate_node
from ..tables import compute_category_probabilities
from ..targets.pymc import build_native_call, to_dist_call
from .tabulated import TabulatedPrior

#: The rounding error allowed in the unit diagonal of a correlation matrix.
DIAGONAL_TOLERANCE = 1e-8

PYTENSOR = ArrayBackend(
    xp=pt,
    asarray=lambda values: pt.constant(np.array(values)),
    equal=pt.eq,
    ndtr=lambda y: pt.erfc(-y / math.sqrt(2)) / 2,
    ndtri=lambda p: -math.sqrt(2) * pt.erfcinv(2 * p),
)


MODULES = {"pm": pm, "pt": pt}


def use_double_precision() -> Any:
    """Return a context in which PyTensor does not store a constant such as 19.0 as float32."""
    return pytensor.config.change_flags(cast_policy="numpy+floatX")


def evaluate_call(call: CallNode, name: str | None, **kwargs: Any) -> Any:
    """Return the variable with the distribution `call`. Without a `name` it is not added to a model."""
    if call.function == "pm.CustomDist" and (draw := call.keywords.get("dist")) and name is not None:
        draw, shape = evaluate_node(draw, MODULES), _get_static_shape(kwargs)
        kwargs["dist"] = lambda size: _specify_last_axes(draw(size), shape)
    with use_double_precision():
        return evaluate_node(
            to_dist_call(call, **kwargs) if name is None else call.with_name(name, **kwargs), MODULES
        )


def _get_static_shape(kwargs: dict[str, Any]) -> list[int | None]:
    """Return the constant lengths in `shape` or `size`, which a `CustomDist` does not pass on to its type."""
    shape = kwargs.get("size") if kwargs.get("shape") is None else kwargs["shape"]
    lengths = shape if isinstance(shape, tuple | list | np.ndarray) else [shape]
    return [int(n) if isinstance(n, Integral) else None for n in lengths]


def _specify_last_axes(x: Values, shape: list[int | None]) -> Values:
    # PyMC first calls `dist` without a size.
    return pt.specify_shape(x, [None] * (x.ndim - len(shape)) + shape) if x.ndim >= len(shape) > 0 else x


def require_model_context() -> Any:
    if (model := pm.Model.get_context(error_if_none=False)) is None:
        raise InputError("to_pymc adds a variable to a model, so call it inside `with pm.Model():`")
    return model


def create_variable(prior: Prior, name: str | None, **kwargs: Any) -> Any:
    if name is not None:
        if not isinstance(name, str):
            raise InputError(f'to_pymc needs the variable\'s name, as in to_pymc("theta"), not {name!r}')
        model = require_model_context()
        if (parts := get_part_names(prior)) and not kwargs.keys() & {"shape", "size", "dims", "observed"}:
            model.add_coord(kwargs.setdefault("dims", f"{name}_part"), parts)
    if (call := build_native_call(prior)) and not has_separated_modes(prior):
        return evaluate_call(call, name, **kwargs)
    if name is not None and (transformed := as_transformed(prior)):
        return _create_transformed_variable(transformed, name, **kwargs)
    if isinstance(prior, LKJ | LKJCholesky | LKJCovariance | Wishart) and name is None:
        raise InputError(f'a {type(prior).__name__} needs a name in PyMC, as in to_pymc("sigma")')
    if isinstance(prior, LKJCovariance):
        return _create_covariance_variable(prior, str(name), **kwargs)
    if isinstance(prior, LKJ | LKJCholesky | Wishart) and prior.natives():
        return _create_matrix_variable(prior, str(name), **kwargs)
    prior = require_univariate(prior, "PyMC")
    if (p := compute_category_probabilities(prior)) is not None:
        return evaluate_call(CallNode("pm.Categorical", p=p), name, **kwargs)
    return evaluate_call(_build_tabulated_call(prior), name, **kwargs)


class PymcQuantileTransform(Transform):
    """The map between x and z, in which the prior is exactly the smooth reference distribution."""

    name = "quantile"
    ndim_supp = 0

    def __init__(self, table: TabulatedPrior) -> None:
        self.table = table

    def forward(self, value: Values, *inputs: Values) -> Values:
        return self.table.quantiles.to_score(value, PYTENSOR)

    def backward(self, value: Values, *inputs: Values) -> Values:
        return self.table.from_score(value, PYTENSOR)

    def log_jac_det(self, value: Values, *inputs: Values) -> Values:
        # A step function has no gradient. Declaring that makes PyMC assign a gradient-free sampler.
        z = undefined_grad(value) if self.table.prior.discrete else value
        return pm.logp(_build_reference(self.table), z) - self.table.logpdf(self.backward(value), PYTENSOR)


def _build_reference(table: TabulatedPrior, **keywords: Any) -> Values:
    call = build_native_call(table.reference)
    assert call is not None
    return evaluate_call(call, None, **keywords)


def _build_tabulated_call(prior: Distribution) -> CallNode:
    table = TabulatedPrior.from_prior(prior)
    is_integer = isinstance(prior.domain, IntegerRange)
    dtype, transform = ("int64", None) if is_integer else ("float64", PymcQuantileTransform(table))
    initial_value = np.array(table.find_initial_value(), dtype=dtype)
    return CallNode(
        "pm.CustomDist",
        dist=lambda size: table.from_score(_build_reference(table, size=size), PYTENSOR).astype(dtype),
        logp=lambda value: table.logpdf(value, PYTENSOR),
        logcdf=lambda value: pm.logcdf(pm.Normal.dist(), table.compute_cdf_score(value, PYTENSOR)),
        support_point=lambda rv, size: pt.full_like(rv, initial_value),
        dtype=dtype,
        default_transform=transform,
    )


def _require_shape_keywords(prior: Prior, kwargs: dict[str, Any]) -> None:
    if others := ", ".join(sorted(kwargs.keys() - {"shape", "size", "dims"})):
        raise InputError(
            f"{type(prior).__name__} is a deterministic, so it takes shape and dims but not {others}"
        )


def _create_transformed_variable(prior: Transformed, name: str, **kwargs: Any) -> Any:
    _require_shape_keywords(prior, kwargs)
    raw = create_variable(prior.base, f"{name}_raw", **kwargs)
    with use_double_precision():
        value = evaluate_formula(prior.expression, {"x": raw}, "pymc", MODULES)
    is_integer = isinstance(prior.domain, IntegerRange)
    return pm.Deterministic(name, value.astype("int64") if is_integer else value, dims=kwargs.get("dims"))


def _create_covariance_variable(prior: LKJCovariance, name: str, **kwargs: Any) -> Any:
    _require_shape_keywords(prior, kwargs)
    correlation = _create_matrix_variable(prior.correlation, f"{name}_correlation", **kwargs)
    # Each matrix of a batch has scales of its own. `size` holds the batch's axes alone.
    batch = {
        key: value if key == "size" else tuple(value)[:-2]
        for key, value in kwargs.items()
        if value is not None
    }
    sd = pt.stack(
        [create_variable(scale, f"{name}_sd{i}", **batch) for i, scale in enumerate(prior.scales)], -1
    )
    return pm.Deterministic(name, correlation * sd[..., None] * sd[..., None, :], dims=kwargs.get("dims"))


def _get_diagonal(matrix: Values) -> Values:
    return pt.diagonal(matrix, axis1=-2, axis2=-1)


class _TriangularTransform(Transform):
    """A matrix as a function of unconstrained values that fill a lower triangle."""

    name = "cholesky"
    ndim_supp = 2

    def __init__(self, dim: int, offset: int) -> None:
        self.dim = dim
        self.rows, self.columns = np.tril_indices(dim, offset)

    def _fill_triangle(self, free: Values) -> Values:
        zeros = pt.zeros((*tuple(free.shape)[:-1], self.dim, self.dim))
        return pt.set_subtensor(zeros[..., self.rows, self.columns], free)


class CovarianceTransform(_TriangularTransform):
    """X = (C L)(C L)ᵀ for a constant C. The unconstrained values are L, with logs on its diagonal."""

    def __init__(self, center: Values) -> None:
        super().__init__(len(center), 0)
        self.root = np.linalg.cholesky(center)
        self.on_diagonal = self.rows == self.columns

    def forward(self, value: Values, *inputs: Values) -> Values:
        free = (np.linalg.inv(self.root) @ pt.linalg.cholesky(value))[..., self.rows, self.columns]
        return pt.where(self.on_diagonal, pt.log(abs(free)), free)

    def backward(self, value: Values, *inputs: Values) -> Values:
        lower = self._fill_triangle(pt.where(self.on_diagonal, pt.exp(value), value))
        factor = pt.as_tensor(self.root) @ lower
        return factor @ factor.mT

    def log_jac_det(self, value: Values, *inputs: Values) -> Values:
        constant = self.dim * math.log(2) + (self.dim + 1) * np.log(np.diag(self.root)).sum()
        return constant + (value * self.on_diagonal * (self.dim + 1 - self.rows)).sum(axis=-1)


class CorrelationTransform(_TriangularTransform):
    """L, or L Lᵀ if `squared`, from partial correlations that are the tanh of the unconstrained values."""

    def __init__(self, dim: int, squared: bool) -> None:
        super().__init__(dim, -1)
        self.squared = squared

    def forward(self, value: Values, *inputs: Values) -> Values:
        factor = pt.linalg.cholesky(value) if self.squared else value
        remainder = 1 - pt.cumsum(factor**2, axis=-1) + factor**2
        return pt.arctanh((factor / pt.sqrt(abs(remainder)))[..., self.rows, self.columns])

    def _compute_log_norms(self, value: Values) -> Values:
        """Return the log norm of each row of L from each column onwards."""
        log_factors = self._fill_triangle(-pt.log(pt.cosh(value)))
        return pt.cumsum(log_factors, axis=-1) - log_factors

    def backward(self, value: Values, *inputs: Values) -> Values:
        norms = pt.exp(self._compute_log_norms(value))
        factor = (self._fill_triangle(pt.tanh(value)) + np.eye(self.dim)) * norms
        return factor @ factor.mT if self.squared else factor

    def log_jac_det(self, value: Values, *inputs: Values) -> Values:
        log_norms = self._compute_log_norms(value)
        to_factor = (log_norms[..., self.rows, self.columns] - 2 * pt.log(pt.cosh(value))).sum(axis=-1)
        to_square = (_get_diagonal(log_norms) * np.arange(self.dim)[::-1]).sum(axis=-1)
        return to_factor + to_square if self.squared else to_factor


def _compute_log_kernel(prior: LKJ | LKJCholesky | Wishart, x: Values) -> Values:
    """Return the log density without its constant, and NaN outside the support."""
    factor = x if isinstance(prior, LKJCholesky) else pt.linalg.cholesky(x)
    log_diagonal = pt.log(_get_diagonal(factor))
    if isinstance(prior, Wishart):
        trace = (x * np.linalg.inv(prior.scale)).sum(axis=(-2, -1))
        return (prior.nu - prior.dim - 1) * log_diagonal.sum(axis=-1) - trace / 2
    powers = 2 * (prior.eta - 1) + np.arange(prior.dim)[::-1] * isinstance(prior, LKJCholesky)
    unit_rows = pt.all(abs((factor**2).sum(axis=-1) - 1) < DIAGONAL_TOLERANCE, axis=-1)
    return pt.where(unit_rows, (log_diagonal * powers).sum(axis=-1), np.nan)


def _create_matrix_variable(prior: LKJ | LKJCholesky | Wishart, name: str, **kwargs: Any) -> Any:
    dim = prior.dim
    transform: Transform
    if isinstance(prior, Wishart):
        center, transform = prior.mean(), CovarianceTransform(prior.mean())
        log_determinant = np.linalg.slogdet(center)[1]
        kernel = ((prior.nu - dim - 1) * log_determinant - prior.nu * dim) / 2
    else:
        center, transform, kernel = np.eye(dim), CorrelationTransform(dim, isinstance(prior, LKJ)), 0.0
    constant = prior.logpdf(center) - kernel

    def logp(value: Values, center: Values) -> Values:
        log_density = constant + _compute_log_kernel(prior, value)
        return pt.where(pt.isnan(log_density), -np.inf, log_density)

    return pm.CustomDist(
        name,
        center,
        signature="(n,n)->(n,n)",
        random=lambda center, rng, size: prior.rvs(size, rng),
        logp=logp,
        support_point=lambda rv, size, center: pt.zeros_like(rv) + center,
        **{"default_transform": transform, **kwargs},
    )

"""Stan's literals, types, densities and helper functions, as source."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..distributions import multivariate
from ..distributions.base import Distribution
from ..distributions.composite import Mixture, Truncated, ZeroInflated
from ..distributions.families import Binomial
from ..distributions.native import Native
from ..distributions.prior import Prior
from ..errors import InputError
from . import constructs, syntax
from .constructs import MAX_STAN_INT
from .declarations import Shape
from .syntax import format_bracketed

RESERVED_NAMES = frozenset(
    """for in while repeat until if then else true false target functions model data parameters quantities
    transformed generated profile return break continue int real complex vector simplex unit_vector ordered
    positive_ordered row_vector matrix cholesky_factor_corr cholesky_factor_cov corr_matrix cov_matrix array
    tuple complex_vector complex_row_vector complex_matrix sum_to_zero_vector sum_to_zero_matrix
    column_stochastic_matrix row_stochastic_matrix void print reject fatal_error lower upper offset multiplier
    jacobian var fvar auto export extern static struct typedef spline interpolate log_density
    step_value urn_rng""".split()  # noqa: SIM905
)
#: The declared type of each multivariate family.
MULTIVARIATE_TYPES: dict[type[Prior], str] = {
    multivariate.Dirichlet: "simplex[{}]",
    multivariate.Multinomial: "array[{}] int<lower=0>",
    multivariate.MultivariateNormal: "vector[{}]",
    multivariate.Wishart: "cov_matrix[{}]",
    multivariate.LKJ: "corr_matrix[{}]",
    multivariate.LKJCholesky: "cholesky_factor_corr[{}]",
}
#: The relative distance by which a truncation point avoids a singularity. It is a few rounding errors.
TRUNCATION_MARGIN = 1e-14

SPLINE_SOURCE = """\
// The increasing rational quadratic curve through the points (z, y), with the given slopes.
real spline(real at, data matrix table) {
  int i = 2;
  while (i < cols(table) && table[1, i] < at) i += 1;
  vector[3] left = table[:, i - 1];
  vector[3] right = table[:, i];
  real t = (at - left[1]) / (right[1] - left[1]);
  real chord = (right[2] - left[2]) / (right[1] - left[1]);
  real a = t * (chord * t + left[3] * (1 - t));
  real b = (1 - t) * (chord * (1 - t) + right[3] * t);
  return left[2] + (right[2] - left[2]) * a / (a + b);
}"""

INTERPOLATE_SOURCE = """\
// The straight line between the nearest points: places in the first row, heights in the second.
real interpolate(real at, data matrix table) {
  int i = 2;
  while (i < cols(table) && table[1, i] < at) i += 1;
  real t = (at - table[1, i - 1]) / (table[1, i] - table[1, i - 1]);
  return (1 - t) * table[2, i - 1] + t * table[2, i];
}"""

LOG_DENSITY_SOURCE = """\
// Each row holds an interval, and the coefficients of a polynomial that runs from -1 to 1 across it.
real log_density(real at, data matrix pieces) {
  int i = 1;
  while (i < rows(pieces) && pieces[i, 2] < at) i += 1;
  real t = fmin(fmax(2 * (at - pieces[i, 1]) / (pieces[i, 2] - pieces[i, 1]) - 1, -1), 1);
  real value = 0;
  for (column in 3:cols(pieces)) value = value * t + pieces[i, column];
  return value;
}"""

STEP_VALUE_SOURCE = """\
// The entry of the second row at the first column whose first row reaches `at`.
real step_value(real at, data matrix table) {
  int i = 1;
  while (i < cols(table) && table[1, i] < at) i += 1;
  return table[2, i];
}"""

#: Stan's `hypergeometric_rng` never returns 0, and fails where there are fewer draws than successes.
URN_SOURCE = """\
// The number of successes among draws without replacement.
int urn_rng(int draws, int successes, int failures) {
  int count = 0;
  for (i in 1:draws) count += bernoulli_rng(1.0 * (successes - count) / (successes + failures - i + 1));
  return count;
}"""


def format_literal(value: ArrayLike) -> str:
    """Return a number, vector or matrix as Stan source."""
    array = np.asarray(value)
    if array.ndim == 2:
        return format_bracketed("[", (format_literal(row).removesuffix("'") for row in array), "]")
    if array.ndim == 1:
        return format_bracketed("[", map(format_literal, array), "]'", fill=True)
    text = syntax.format_float_literal(array.item())
    return text.removesuffix(".0") if abs(array.item()) <= MAX_STAN_INT else text


def _format_standardized(native: Native, x: str) -> str:
    """Return the built-in distribution's variable in terms of `x`."""
    if native.shift:
        x = f"{x} {'-' if native.shift > 0 else '+'} {format_literal(abs(native.shift))}"
    if native.scale_factor == 1:
        return x
    return f"{f'({x})' if native.shift else x} / {format_literal(native.scale_factor)}"


def _format_arguments(native: Native) -> str:
    return ", ".join(map(format_literal, native.arguments.values()))


def format_sampling_statement(native: Native, x: str) -> str:
    return f"{_format_standardized(native, x)} ~ {native.name}({_format_arguments(native)});"


def format_truncation(native: Native, lower: float, upper: float) -> str:
    """Return the `T[,]` that normalizes a sampling statement, if the parameters can change the mass."""
    # The cdf of `student_t` has a NaN gradient at its location.
    if native.name == "student_t" and (mu := native.arguments["mu"]) in (lower, upper):
        if math.isinf(upper - lower):
            return ""
        margin = max(TRUNCATION_MARGIN * abs(lower if mu == lower else upper), TRUNCATION_MARGIN**2)
        lower, upper = (lower - margin, upper) if mu == lower else (lower, upper + margin)
    return format_truncation_bounds(lower, upper)


def format_truncation_bounds(lower: float, upper: float) -> str:
    return f" T[{', '.join(format_literal(x) if math.isfinite(x) else '' for x in (lower, upper))}]"


def format_log_density(prior: Distribution, x: str) -> tuple[str, float] | None:
    """Return the source of the log density inside the support, and the constant that it omits."""
    if native := constructs.get_native(prior, "stan"):
        function = f"{native.name}_{'lpmf' if prior.discrete else 'lpdf'}"
        call = f"{function}({_format_standardized(native, x)} | {_format_arguments(native)})"
        if native.is_logit_scale:
            return f"{function}(logit({x}) | {_format_arguments(native)}) - log({x}) - log1m({x})", 0.0
        return call, math.log((2 if native.needs_truncation else 1) / native.scale_factor)
    if isinstance(prior, Binomial) and 0 < prior.p < 1:  # `n` is too large for an int.
        n, p = map(format_literal, prior.values)
        return f"lchoose({n}, {x}) + {x} * log({p}) + ({n} - {x}) * log1m({p})", 0.0
    if isinstance(prior, Truncated) and (base := format_log_density(prior.base, x)):
        return base[0], base[1] - prior.log_mass
    if isinstance(prior, ZeroInflated) and prior.base.domain.lower == 0:
        term = _format_mixture_term(1 - prior.zero, prior.base, x)
        return (f"({x} == 0 ? log({format_literal(prior.pmf(0))}) : {term})", 0.0) if term else None
    if isinstance(prior, Mixture) and (mixture := constructs.get_same_support_components(prior)):
        terms = [_format_mixture_term(weight, each, x) for weight, each in zip(*mixture, strict=True)]
        return (format_bracketed("log_sum_exp({", terms, "})"), 0.0) if all(terms) else None
    return None


def _format_mixture_term(weight: float, component: Distribution, x: str) -> str:
    """Return the source of log(weight) plus the normalized log density, or "" if Stan cannot express it."""
    if not (log_density := format_log_density(component, x)):
        return ""
    call, constant = log_density
    return f"log({format_literal(weight)}) + {f'{format_literal(constant)} + ' if constant else ''}{call}"


def format_model_statement(prior: Prior, x: str) -> str | None:
    """Return the model block's statement, if built-in distributions suffice. Declared bounds truncate."""
    if isinstance(prior, Truncated):
        return format_model_statement(prior.base, x)
    if (native := constructs.get_native(prior, "stan")) and not native.is_logit_scale:
        return format_sampling_statement(native, x)
    if isinstance(prior, Distribution) and (log_density := format_log_density(prior, x)):
        return f"target += {log_density[0]};"
    return None


def format_scalar_type(base_type: str, lower: float, upper: float) -> str:
    limit = MAX_STAN_INT if base_type == "int" else math.inf
    if lower > limit or upper < -limit:
        raise InputError(
            f"Stan's integers end at {MAX_STAN_INT}, and this prior lies beyond that; rescale it"
        )
    bounds = {"lower": lower, "upper": upper}
    items = [f"{side}={format_literal(bound)}" for side, bound in bounds.items() if abs(bound) < limit]
    return f"{base_type}<{', '.join(items)}>" if items else base_type


def format_type(prior: Prior) -> str:
    if isinstance(prior, Distribution):
        # A count that an int cannot hold is real data.
        is_real = not prior.discrete or (isinstance(prior, Binomial) and prior.sf(MAX_STAN_INT) > 0)
        return format_scalar_type("real" if is_real else "int", *prior.support())
    assert isinstance(prior, multivariate.MultivariateFamily)
    return MULTIVARIATE_TYPES[type(prior)].format(prior.shape[0])


def format_container_type(element_type: str, shape: Shape) -> str:
    """Return the type of an array of `element_type`. Reals form a vector along the last axis."""
    if shape and element_type.startswith("real"):
        element_type, shape = f"vector{element_type.removeprefix('real')}[{shape[-1]}]", shape[:-1]
    if not shape:
        return element_type
    axes = ", ".join(map(str, shape))
    is_array = element_type.startswith("array[")
    return element_type.replace("[", f"[{axes}, ", 1) if is_array else f"array[{axes}] {element_type}"

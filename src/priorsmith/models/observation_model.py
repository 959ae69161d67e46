"""A likelihood's text form, such as `Normal(mu=x, sigma=1)`: a family whose parameters depend on x."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..beliefs import expressions
from ..beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    X,
    evaluate_expression,
    get_variable_names,
)
from ..beliefs.forms import CallArgument, CallForm, parse_call_form
from ..distributions.families import Bernoulli, Binomial, Categorical, Family, Normal, Poisson
from ..distributions.families.family import DIFFERENCE_STEP
from ..distributions.families.parameters import RangeCondition
from ..distributions.multivariate import Multinomial, MultivariateNormal
from ..distributions.parametric import ParametricPrior
from ..distributions.registry import find_family
from ..errors import InputError
from ..numerics.arrays import Array, Values

#: Known values that differ between observations, by name.
type CovariateColumns = Mapping[str, Array]
#: An upper limit this large comes from floating-point arithmetic, not from the parameter's definition.
MIN_ARITHMETIC_LIMIT = 1e12
#: A complex step far below rounding gives the derivative exactly, since nothing is subtracted.
COMPLEX_STEP = 1e-30
_ANALYTIC_OPERATIONS = {"+", "-", "*", "/", "^", "neg", "log", "exp", "sqrt", "sin", "cos"}


@dataclass(frozen=True)
class ObservationModel:
    """How one observation depends on the unknown x.

    Attributes:
        text: The form as it was typed.
        family: The distribution of an observation.
        given: Each parameter that was written: a number, an array, or a formula in x and the columns.
        lists: Parameters that were written as a list with a value for each observation.
    """

    text: str
    family: type[ParametricPrior]
    given: Mapping[str, Values]
    lists: CovariateColumns

    @cached_property
    def unknown(self) -> dict[str, Expression]:
        """The parameters that depend on x."""
        return {name: value for name, value in self.formulas.items() if "x" in get_variable_names(value)}

    @cached_property
    def formulas(self) -> dict[str, Expression]:
        return {name: value for name, value in self.given.items() if isinstance(value, Operation | Variable)}

    @property
    def operations(self) -> set[str]:
        """The operations in the parameters that depend on x."""
        return {node.operation for formula in self.unknown.values() for node in _get_operations(formula)}

    @property
    def counts_categories(self) -> bool:
        """Whether x is the vector of category probabilities."""
        return self.family in (Categorical, Multinomial) and self.unknown == {"p": X}

    @cached_property
    def univariate(self) -> type[Family]:
        """The family, which must have scalar parameters and observations."""
        family = self.family
        is_scalar = all(isinstance(parameter.condition, RangeCondition) for parameter in family.declared)
        if issubclass(family, Family) and is_scalar:
            return family
        required = "a MultivariateNormal" if family is MultivariateNormal else "a Dirichlet"
        raise InputError(
            f"in {self.text}, x is not a single number, so the prior must be {required}. For another model, "
            "pass a Python function as the likelihood"
        )

    @property
    def has_unknown_mean(self) -> bool:
        """Whether it is a Binomial, Poisson or Normal model in which x determines only the mean."""
        if self.family not in (Bernoulli, Binomial, Poisson, Normal):
            return False
        roles = [self.family.get_parameter(name).role for name in self.unknown]
        return roles in (["probability"], ["mean"], ["location"])

    @property
    def moves_support(self) -> bool:
        return any(self.univariate.get_parameter(name).moves_support for name in self.unknown)

    def select_row(self, columns: CovariateColumns, row: int) -> ObservationModel:
        """Return the model of one observation, with its covariates as numbers."""
        given = {name: substitute_row(formula, columns, row) for name, formula in self.formulas.items()}
        constants = {
            name: evaluate_expression(f, {}) for name, f in given.items() if name not in self.unknown
        }
        return replace(self, given={**self.given, **given, **constants}, lists={})

    @np.errstate(all="ignore")
    def build_members(self, x: Values) -> Family:
        """Return the observation's distribution at each `x`. A parameter is clipped to its range."""

        def clip_value(name: str, value: Values) -> Values:
            condition = self.family.get_parameter(name).condition
            assert isinstance(condition, RangeCondition)
            lower, upper = np.nan_to_num([condition.lower, condition.upper])
            inside = (lower, upper) if condition.closed else np.nextafter([lower, upper], [upper, lower])
            return np.clip(value, *inside)

        given = self.evaluate_parameters(x, {})
        given |= {name: clip_value(name, given[name]) for name in self.unknown}
        return self.univariate.from_unchecked_values(*self.univariate.to_declared_values(given))

    def evaluate_parameters(self, x: Values, columns: CovariateColumns) -> dict[str, Values]:
        """Return the values of the written parameters, with x broadcast against the columns."""
        known = {**columns, "x": x}
        return {**self.given, **{name: evaluate_expression(f, known) for name, f in self.formulas.items()}}

    def compute_fisher_information(self, x: Array, scale: Values) -> Array:
        """Return the information about x in one observation, or NaN where the parameters are invalid.

        The formulas must be smooth within `scale` of `x`.
        """
        family = self.univariate

        def evaluate_declared(at: Values) -> Array:
            values = family.to_declared_values(self.evaluate_parameters(at, {}))
            return np.array(np.broadcast_arrays(at, *values)[1:])

        names = family.resolve_synonyms(dict.fromkeys(self.given, 1.0)).keys()
        if self.operations <= _ANALYTIC_OPERATIONS and names <= {p.name for p in family.declared}:
            slopes = evaluate_declared(x + 1j * COMPLEX_STEP * scale).imag / (COMPLEX_STEP * scale)
        else:
            above, below = x + DIFFERENCE_STEP * scale, x - DIFFERENCE_STEP * scale
            slopes = np.nan_to_num((evaluate_declared(above) - evaluate_declared(below)) / (above - below))
        values, information = evaluate_declared(x), np.full(x.shape, np.nan)
        valid = family.check_conditions(values)
        members = family.from_unchecked_values(*values[:, valid])
        information[valid] = members.compute_fisher_information(slopes[:, valid])
        return information

    def is_undefined(self, x: Array, columns: CovariateColumns) -> Values:
        """Return, for each x, whether a parameter violates its condition at some observation.

        A value at a limit of its range is exempt, and so is a formula that overflows: a scale of exp(x) does
        both under a wide prior.
        """
        family, known = self.univariate, {**columns, "x": x.reshape(-1, 1)}
        is_exempt = np.zeros((x.size, 1), dtype=bool)
        for node in (node for formula in self.unknown.values() for node in _get_operations(formula)):
            is_exempt = is_exempt | np.isinf(evaluate_expression(node, known))
        with np.errstate(all="ignore"):
            given = self.evaluate_parameters(known["x"], columns)
            written = [(family.get_parameter(name), value) for name, value in given.items()]
            values = family.to_declared_values(given)
            members = family.from_unchecked_values(*map(np.asarray, values))
            is_invalid = ~(members._get_valid_mask() | is_exempt)
            # Conversion from a value at a limit is arbitrary, so the written values are checked first.
            for stage in (written, zip(family.declared, values, strict=True)):
                is_limit = is_exempt
                for parameter, value in stage:
                    condition = parameter.condition
                    assert isinstance(condition, RangeCondition)
                    has_overflowed = (value > condition.upper) & (condition.upper >= MIN_ARITHMETIC_LIMIT)
                    is_at_limit = (value == condition.lower) | (value == condition.upper) | has_overflowed
                    is_invalid = is_invalid | ~(condition.contains(value) | is_at_limit | is_exempt)
                    is_limit = is_limit | is_at_limit
                is_exempt = is_limit
        return is_invalid.any(axis=1)


def substitute_row(node: Expression, columns: CovariateColumns, row: int) -> Expression:
    """Return `node` with each covariate replaced by its value in `row`."""
    if isinstance(node, Variable) and node.name != "x":
        return NumberLiteral(float(columns[node.name][row]))
    if isinstance(node, Operation) and columns:
        return Operation(node.operation, tuple(substitute_row(a, columns, row) for a in node.arguments))
    return node


def _get_operations(formula: Expression) -> list[Operation]:
    return [node for node in expressions.iter_nodes(formula) if isinstance(node, Operation)]


def read_model(text: str, columns: Collection[str] = ()) -> ObservationModel:
    """Parse `text` as a model whose formulas may use x and `columns`."""
    form = parse_call_form(text, ["x", *columns])
    family = find_family(form.name)
    given: dict[str, Values] = {}
    lists: dict[str, Array] = {}
    for name, value in family.bind_arguments(form.arguments, form.keywords).items():
        parameter = family.get_parameter(name)
        if isinstance(value, Operation | Variable):
            given[name] = value
        elif _contains_formula(value):
            raise InputError(
                f"in {text}, {name} must be one formula. To let it differ between observations, pass the "
                'data as columns: update("Poisson(x * days)", data={"y": [3, 9], "days": [1, 4]})'
            )
        elif isinstance(value, list) and isinstance(parameter.condition, RangeCondition):
            given[name] = column = Variable(f"the list {name}")
            numbers = [parameter.validate_value(item, family.__name__) for item in value]
            lists[column.name] = np.array(numbers, float)
        else:
            given[name] = parameter.validate_value(value, family.__name__)
    model = ObservationModel(" ".join(text.split()), family, given, lists)
    if not model.unknown:
        raise InputError(
            f"the likelihood {model.text} does not hold the unknown x. Write x where the parameter goes, as "
            f'in "Normal(mu=x, sigma=1)"; the parameters are {family.format_usage()}'
        )
    if issubclass(family, Family):
        family.require_complete_parameters(given)
    return model


def _contains_formula(value: CallArgument) -> bool:
    if isinstance(value, list):
        return any(map(_contains_formula, value))
    return isinstance(value, Operation | Variable | CallForm)

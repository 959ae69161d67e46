"""The walk that turns priors, models and joint priors into one target's declarations."""

import copy
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    build_operation,
    substitute_variables,
)
from ..beliefs.printing import format_expression
from ..distributions.base import Distribution
from ..distributions.composite import Truncated
from ..distributions.families import FAMILIES, Family, Normal
from ..distributions.families.normal import TransformedNormalFamily
from ..distributions.joint.base import JointDistribution
from ..distributions.joint.copula import GaussianCopula
from ..distributions.joint.definitions import ConditionalPrior, Definition, PythonCall
from ..distributions.joint.tilted import TiltedJoint
from ..distributions.multivariate import MultivariateFamily
from ..distributions.native import Native, Target
from ..distributions.prior import Prior
from ..errors import InputError
from ..models.model import Model
from ..supports import Interval
from ..targets import TARGETS
from .constructs import get_constant_value, get_family_native
from .declarations import (
    ConditionalVariable,
    CorrelatedScores,
    Declaration,
    DensityVariables,
    DerivedVariable,
    FixedVariable,
    QuantileVariable,
    Shape,
)
from .formulas import as_transformed
from .joint_density import build_joint_density
from .symbolic import Symbol, to_expression
from .syntax import describe_beliefs, describe_prior


def build_declarations(priors: Mapping[str, Prior], target: Target, shape: Shape = ()) -> list[Declaration]:
    """Return the declarations of independent `priors`. A joint prior gives its quantities their own names."""
    names: list[str] = []
    for name, prior in priors.items():
        names += prior.names if isinstance(prior, JointDistribution) else [name]
    if len(set(names)) < len(names):
        raise InputError(
            f"two of the priors define {next(n for n in names if names.count(n) > 1)}; rename one"
        )
    walk = _Walk(target, names)
    for name, prior in priors.items():
        if not isinstance(prior, JointDistribution):
            walk.declarations.append(FixedVariable.from_prior(name, prior, shape))
        elif shape:
            raise InputError(
                f"a {type(prior).__name__} takes no shape; declare a vector in a Model, as beta[20]"
            )
        else:
            walk.add_joint(prior)
    if not walk.declarations:
        raise InputError(
            "every quantity has a covariate, so there is nothing to export; define one as y = f(0)"
        )
    return walk.declarations


class _Walk:
    def __init__(self, target: Target, names: Iterable[str]) -> None:
        self.target, self.declarations = target, list[Declaration]()
        self._public_names = frozenset(names)
        self._used_names = set(self._public_names)
        #: The shape of each variable's value, and the paragraphs that await the next declaration.
        self._shapes: dict[str, Shape] = {}
        self._notes: list[str] = []

    def _allocate_name(self, stem: str) -> str:
        candidates = (f"{stem}_{count}" if count else stem for count in itertools.count())
        self._used_names.add(name := next(name for name in candidates if name not in self._used_names))
        return name

    def _add(self, declaration: Declaration) -> Symbol:
        name, notes, self._notes = declaration.name, tuple(self._notes), []
        is_auxiliary = name not in self._public_names
        self.declarations.append(
            replace(declaration, notes=notes, is_auxiliary=is_auxiliary, is_in_joint=True)
        )
        self._shapes[name] = declaration.shape
        return Symbol(Variable(name))

    def add_joint(self, joint: JointDistribution) -> None:
        if beliefs := describe_beliefs(joint):
            self._notes += [f"The beliefs behind this {type(joint).__name__}:", *beliefs]
        if isinstance(joint, GaussianCopula):
            self._add_copula(joint)
        elif isinstance(joint, TiltedJoint):
            self._notes.append(f"{joint.title}.")
            name, cell_name = (self._allocate_name(f"{joint.names[0]}_maxent{end}") for end in ("", "_cell"))
            self._add(DensityVariables(name, build_joint_density(joint), cell_name))
            self._shapes |= dict.fromkeys(joint.names, ())
        elif isinstance(joint, Model):
            joint.require_complete(graph := joint.build_graph())
            self._used_names.update(graph.definitions)
            for definition in graph.definitions.values():
                try:
                    self._add_definition(definition)
                except InputError as error:
                    raise InputError(t"{definition.name}: {error}") from None
        else:
            raise InputError(f"a {type(joint).__name__} cannot be exported")

    def _add_copula(self, copula: GaussianCopula) -> None:
        """Each variable is a quantile function of a correlated Normal score, so no Jacobian is needed."""
        self._notes.append(
            "A Gaussian copula: each variable is its prior's quantile at a correlated Normal score."
        )
        shape, source, scores = (
            (len(copula.names),),
            *(self._allocate_name(f"{copula.names[0]}_copula_{end}") for end in ("z", "score")),
        )
        self._add(FixedVariable(source, Normal(0, 1), shape=shape))
        self._add(CorrelatedScores(scores, copula.cholesky_factor.round(12), source, shape=shape))
        for index, (name, prior) in enumerate(copula.priors.items()):
            self._notes += describe_prior(name, prior)
            score = build_operation("element", Variable(scores), index)
            if isinstance(prior, TransformedNormalFamily):
                self._add_formula(name, to_expression(prior.construct(lambda *_, z=score: Symbol(z))))
            elif get_constant_value(prior) is not None:
                self._add_prior(name, prior, ())
            else:
                self._add(QuantileVariable(name, prior, score))

    def _add_definition(self, definition: Definition) -> None:
        name, source = definition.name, definition.source
        shape = (definition.length,) if definition.length else ()
        if isinstance(source, JointDistribution):
            if name not in self._shapes:
                self.add_joint(source)
        elif isinstance(source, Prior):
            self._notes += describe_prior(name, source)
            self._add_prior(name, source, shape)
        elif isinstance(source, ConditionalPrior):
            self._notes.append(f"{name}: {source}")
            self._add_conditional_prior(name, source, shape)
        elif isinstance(source, Expression):
            self._notes += [] if definition.is_implicit else [f"{name}: {format_expression(source)}"]
            self._add_formula(name, self._name_vectors(source, name), shape)
        elif isinstance(source, PythonCall):
            raise InputError(f"the Python function {source} cannot be exported; write it as a formula")
        else:
            raise InputError("an array of draws cannot be exported; give it a prior, as from smooth(data=)")

    def _add_prior(self, name: str, prior: Prior, shape: Shape) -> Symbol:
        if isinstance(prior, MultivariateFamily):
            result = self._add(FixedVariable(name, prior))
            self._shapes[name] = prior.shape
            return result
        if (value := get_constant_value(prior)) is not None:
            return self._add_formula(name, NumberLiteral(value), shape)
        if transformed := as_transformed(prior):
            raw = self._add_prior(self._allocate_name(f"{name}_raw"), transformed.base, shape)
            return self._add_formula(
                name, substitute_variables(transformed.expression, {"x": raw.expression}), shape
            )
        return self._add(FixedVariable(name, prior, shape=shape))

    def _add_formula(self, name: str, expression: Expression, shape: Shape = ()) -> Symbol:
        needs_broadcast = isinstance(expression, NumberLiteral) or self._get_shape(expression) != shape
        return self._add(DerivedVariable(name, expression, needs_broadcast, shape=shape))

    def _get_shape(self, node: Expression) -> Shape:
        if isinstance(node, Operation) and node.operation not in ("sum", "element"):
            return max(map(self._get_shape, node.arguments))
        return self._shapes[node.name] if isinstance(node, Variable) else ()

    def _name_vectors(self, node: Expression, owner: str) -> Expression:
        """Return `node` with a variable as the operand of each "sum" and "element"."""
        match node:
            case Operation("element", (Variable(name) as vector, NumberLiteral(index))):
                return build_operation(
                    "element", vector, *map(int, np.unravel_index(int(index), self._shapes[name]))
                )
            case Operation("sum", (Variable(),)):
                return node
            case Variable(name) if len(self._shapes[name]) > 1:
                raise InputError(
                    f"an exported formula can use only entries of the matrix {name}, as {name}_1_0"
                )
            case Operation(operation, arguments):
                first, *others = (self._name_vectors(argument, owner) for argument in arguments)
                if operation in ("sum", "element"):
                    terms = self._allocate_name(f"{owner}_terms")
                    first = self._add_formula(terms, first, self._get_shape(first)).expression
                return Operation(operation, (first, *others))
        return node

    def _add_conditional_prior(self, name: str, source: ConditionalPrior, shape: Shape) -> None:
        given: dict[str, Any] = {
            key: source.family.get_parameter(key).validate_value(node.value, source.base.__name__)
            if isinstance(node, NumberLiteral)
            else Symbol(self._name_vectors(node, name))
            for key, node in source.arguments.items()
        }
        zero, truncation = given.pop("zero") if source.is_inflated else 0, source.truncation
        try:
            member = source.base.from_unchecked_values(*source.base.to_declared_values(given))
        except TypeError:
            declared = ", ".join(parameter.name for parameter in source.base.declared)
            raise InputError(
                f"a {source.base.__name__} has no closed form in {', '.join(given)}; state {declared}"
            ) from None
        if zero == 0 or (truncation and truncation.lower > 0):
            self._add_member(name, member, shape, truncation)
        elif truncation:
            raise InputError(
                "a ZeroInflated with formulas cannot be exported with a truncation that includes 0"
            )
        else:
            gate = FAMILIES["Bernoulli"].from_unchecked_values(1 - zero)
            value = self._add_member(self._allocate_name(f"{name}_gate"), gate, shape)
            value = value * self._add_member(self._allocate_name(f"{name}_raw"), member, shape)
            self._add_formula(name, value.expression, shape)

    def _add_member(
        self, name: str, member: Family, shape: Shape, truncation: Interval | None = None
    ) -> Symbol:
        """Declare a draw from `member`, whose parameters are numbers and symbols."""
        family = type(member)
        if not any(isinstance(value, Symbol) for value in member.values):
            prior: Distribution = family(**member.parameters)
            return self._add_prior(
                name, Truncated(prior, truncation.lower, truncation.upper) if truncation else prior, shape
            )
        if truncation:
            return self._add_truncated(name, member, shape, truncation)
        # JAGS's conjugate samplers need a centered Normal.
        is_constructed = family.prefers_construction and (family, self.target) != (Normal, "jags")
        if not is_constructed and (native := get_family_native(member, self.target)):
            return self._add_native(name, native, family, shape)

        def draw(family_name: str, *values: Any) -> Symbol:
            auxiliary = self._allocate_name(f"{name}_{'z' if family_name == 'Normal' else 'raw'}")
            return self._add_member(auxiliary, FAMILIES[family_name].from_unchecked_values(*values), shape)

        if (value := member.construct(draw)) is None:
            others = [
                target for target in family.build_example().natives() if target not in ("scipy", self.target)
            ]
            advice = f"; export it to {' or '.join(others)}" if others else ""
            raise InputError(
                f"{TARGETS[self.target].title} has no {family.__name__} whose parameters are formulas{advice}"
            )
        return self._add_formula(name, to_expression(value), shape)

    def _add_truncated(self, name: str, member: Family, shape: Shape, truncation: Interval) -> Symbol:
        family = type(member)
        if isinstance(member, TransformedNormalFamily) and not isinstance(member, Normal):
            with np.errstate(divide="ignore"):
                ends = member._to_normal(np.clip([truncation.lower, truncation.upper], *member.support()))
            normal, raw = Normal.from_unchecked_values(*member.values), self._allocate_name(f"{name}_raw")
            value = member._from_normal(self._add_truncated(raw, normal, shape, Interval(*ends.tolist())))
            return self._add_formula(name, value.expression, shape)
        example = family.build_example()
        has_fixed_support = member.discrete or example.support() == (family.widest.lower, family.widest.upper)
        try:
            native = get_family_native(member, self.target) if has_fixed_support else None
        except TypeError:  # The choice of the built-in distribution depends on a parameter's value.
            native = None
        if not native or isinstance(native.shift, Symbol) or isinstance(native.scale_factor, Symbol):
            title = TARGETS[self.target].title
            raise InputError(f"{title} cannot truncate a {family.__name__} with these parameters as formulas")
        return self._add_native(name, native, family, shape, truncation)

    def _add_native(
        self,
        name: str,
        native: Native,
        family: type[Family],
        shape: Shape,
        truncation: Interval | None = None,
    ) -> Symbol:
        shift, scale = native.shift, native.scale_factor
        bounds = _get_native_bounds(family, self.target)
        if truncation:
            lower, upper = ((end - shift) / scale for end in (truncation.lower, truncation.upper))
            lower, upper = (np.ceil(lower), np.floor(upper)) if family.widest.discrete else (lower, upper)
            bounds = max(bounds[0], lower), min(bounds[1], upper)
        unshifted = copy.copy(native).with_affine_transform(0.0)
        arguments: dict[str, Any] = dict(native.arguments)
        example = _get_example_native(family, self.target).arguments
        for key, argument in native.arguments.items():
            if isinstance(argument, Symbol):
                node = argument.expression
                arguments[key] = build_operation("integer", node) if type(example[key]) is int else node
        unshifted.arguments = arguments
        raw = name if (shift, scale) == (0, 1) else self._allocate_name(f"{name}_raw")
        value = self._add(ConditionalVariable(raw, unshifted, family, bounds, bool(truncation), shape=shape))
        return value if raw == name else self._add_formula(name, (shift + scale * value).expression, shape)


def _get_example_native(family: type[Family], target: Target) -> Native:
    native = get_family_native(family.build_example(), target)
    assert native is not None
    return native


def _get_native_bounds(family: type[Family], target: Target) -> tuple[float, float]:
    """Return the support of the built-in distribution for `family`, before it is shifted and scaled."""
    if family.widest.discrete:
        return -math.inf, math.inf
    example, native = family.build_example(), _get_example_native(family, target)
    lower, upper = ((bound - native.shift) / native.scale_factor for bound in example.support())
    return lower, upper

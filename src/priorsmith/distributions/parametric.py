"""What every named family shares, in one variable or several: parameters, text form and story."""

import contextlib
import inspect
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..errors import InputError
from ..formatting import truncate_middle
from ..numerics.arrays import Array, Values
from ..supports import format_exact_number
from .native import Native, NativeCalls, Target
from .prior import Prior

if TYPE_CHECKING:  # The families import this module.
    from .families.parameters import Parameter, Parameterization, Synonym
    from .families.story import Story


LOCATION_ROLES = ("location", "log-scale")


def format_parameter_value(value: object) -> str:
    """Return a parameter's value as text that reads back exactly."""
    if isinstance(value, float):
        return format_exact_number(value)
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, np.ndarray | list | tuple):
        return f"[{', '.join(map(format_parameter_value, value))}]"
    return str(value)


class ParametricPrior(Prior):
    """A prior that is a name and some parameters.

    The constructor, `repr`, equality and `state` all follow from the class attributes. Each parameter is
    also an attribute, unless a method has its name: `Poisson(3).mean()` is the method.

    Attributes:
        declared: The parameters, in the order of the constructor's arguments.
        synonyms: Parameters that may replace one declared parameter each.
        alternatives: Other full sets of parameters, given by keyword.
        aliases: Other names by which the family is found.
        parameter_aliases: Pairs of another tool's name for a parameter, and the name here.
        draw_ndim: The number of axes of one draw.
        native_calls: The export targets' calls. A family whose calls need more overrides `natives`.
        story: What it assumes, in words.
        typical: The declared values of a typical member.
        standard: The values that the constructor takes for the standard member, as in `Normal()`.
        values: The values of the declared parameters.
    """

    declared: ClassVar[tuple[Parameter, ...]]
    synonyms: ClassVar[tuple[Synonym, ...]] = ()
    alternatives: ClassVar[tuple[Parameterization, ...]] = ()
    aliases: ClassVar[tuple[str, ...]] = ()
    parameter_aliases: ClassVar[tuple[tuple[str, str], ...]] = ()
    draw_ndim: ClassVar[int] = 0
    native_calls: ClassVar[NativeCalls] = NativeCalls()
    story: ClassVar[Story]
    typical: ClassVar[tuple[Values, ...]]
    standard: ClassVar[tuple[tuple[str, float], ...]] = ()
    values: tuple[Values, ...]

    _attribute_names: ClassVar[tuple[str, ...]]
    _declared_names: ClassVar[frozenset[str]]
    _positional_names: ClassVar[tuple[str, ...]]
    _parameters_by_name: ClassVar[dict[str, Parameter]]
    _canonical_names: ClassVar[dict[str, str]]
    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "declared"):
            return
        cls._attribute_names = tuple(p.attribute or p.name for p in cls.declared)
        cls._declared_names = frozenset(p.name for p in cls.declared)
        cls._positional_names = tuple(p.name for p in cls.declared if not p.keyword)
        others = [s.parameter for s in cls.synonyms] + [p for a in cls.alternatives for p in a.parameters]
        cls._parameters_by_name = {p.name: p for p in cls.declared}
        cls._parameters_by_name |= {p.name: p for p in others if p.name not in cls._parameters_by_name}
        known = cls._parameters_by_name
        aliases = (*_build_parameter_aliases(cls.declared).items(), *cls.parameter_aliases)
        cls._canonical_names = {a: name for a, name in aliases if name in known} | {n: n for n in known}
        either, keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        kinds = {n: either if n in cls._positional_names else keyword for n in cls._parameters_by_name}
        slots = [inspect.Parameter(n, kinds[n], default=cls.get_parameter(n).default) for n in kinds]
        cls.__signature__ = inspect.Signature(slots)

    def __init__(self, /, *arguments: object, **keywords: object) -> None:
        family = type(self).__name__
        given = self.bind_arguments(arguments, keywords)
        if given.keys() < self._declared_names:
            given = self._get_standard_defaults(given) | given
        if given.keys() == self._declared_names:
            self._store_values(tuple([p.validate_value(given[p.name], family) for p in self.declared]))
        else:
            given = {name: self.get_parameter(name).validate_value(v, family) for name, v in given.items()}
            values = self.to_declared_values(given)
            is_converted = not given.keys() < self._declared_names
            self._store_values(self._validate_converted_values(values, given) if is_converted else values)
        if issue := self._validate_parameters():
            raise InputError(f"{truncate_middle(repr(self), 80)}: {issue}")

    @classmethod
    def _get_standard_defaults(cls, given: Collection[str]) -> dict[str, float]:
        """Return the standard values of what is left out, if they complete a member.

        A location is 0. A scale is 1 only if no location is given, since a location implies units.
        """
        standard = dict(cls.standard)
        missing = [p.name for p in cls.declared if p.name not in given and p.default is None]
        has_units = not standard.keys().isdisjoint(given)
        for name in missing:
            if name not in standard or (has_units and cls.get_parameter(name).role not in LOCATION_ROLES):
                return {}
        return {name: standard[name] for name in missing}

    def _validate_converted_values(
        self, values: Sequence[Values], given: Mapping[str, Values]
    ) -> tuple[Values, ...]:
        stored = []
        for parameter, value in zip(self.declared, values, strict=True):
            stored.append(parameter.condition.coerce_value(value))
            if stored[-1] is None:
                stated = ", ".join(f"{name}={format_parameter_value(v)}" for name, v in given.items())
                used = (a for a in self.alternatives if _is_complete_parameter_set(a.parameters, given))
                reason = "".join(a.requirement for a in used) or (
                    f"{parameter.name} would be {format_parameter_value(value)}, "
                    f"not {parameter.condition.description}"
                )
                raise InputError(f"no {type(self).__name__} has {stated}: {reason}")
        return tuple(stored)

    def _store_values(self, values: tuple[Values, ...]) -> None:
        attributes = self.__dict__
        attributes["values"] = values
        for index, name in enumerate(self._attribute_names):
            attributes[name] = values[index]

    def _validate_parameters(self) -> str | None:
        """Return the violated condition on the parameters taken together, or None."""
        return None

    @classmethod
    def from_unchecked_values(cls, *values: Values) -> Self:
        """Return the member with these declared `values`, which may be arrays, without validation."""
        member = object.__new__(cls)
        member._store_values(values)
        return member

    @classmethod
    def build_example(cls) -> Self:
        """Return a typical member, for plots and tests."""
        return cls(**{p.name: value for p, value in zip(cls.declared, cls.typical, strict=True)})

    @classmethod
    def get_parameter(cls, name: str) -> Parameter:
        """Return the parameter with this name, whether declared, a synonym or part of an alternative."""
        if name not in cls._parameters_by_name:
            raise InputError(f"{cls.__name__} has no parameter {name!r}; write {cls.format_usage()}")
        return cls._parameters_by_name[name]

    @classmethod
    def format_usage(cls) -> str:
        """Return the constructor's call forms, as text."""

        def format_slot(p: Parameter, keyword: bool) -> str:
            if p.default is not None:
                return f"{p.name}={format_parameter_value(p.default)}"
            others = [s.parameter.name for s in cls.synonyms if s.declared_name == p.name and p.keyword]
            return " | ".join(f"{name}=" for name in (p.name, *others)) if keyword else p.name

        forms = [[format_slot(p, p.keyword) for p in cls.declared]]
        synonyms = {s.declared_name: s.parameter for s in reversed(cls.synonyms)}
        if any(p.name in synonyms and not p.keyword for p in cls.declared) and not cls.alternatives:
            forms.append([format_slot(synonyms.get(p.name, p), True) for p in cls.declared])
        forms += [[format_slot(p, True) for p in a.parameters] for a in cls.alternatives]
        return " or ".join(f"{cls.__name__}({', '.join(form)})" for form in forms)

    @classmethod
    def bind_arguments(cls, arguments: Sequence[object], keywords: Mapping[str, object]) -> dict[str, Any]:
        """Return the arguments of a call by name. Some may be missing, and the values are not validated."""
        if len(arguments) > len(cls._positional_names):
            rest = f"what follows {cls._positional_names[-1]}" if cls._positional_names else "each parameter"
            reason = f"conventions differ, so name {rest}"
            if len(arguments) > len(cls.declared):
                reason = f"{len(arguments)} values are too many"
            raise InputError(f"{cls.__name__}: {reason}; write {cls.format_usage()}")
        given = dict(zip(cls._positional_names, arguments, strict=False)) if arguments else {}
        for keyword, value in keywords.items():
            name = cls._canonical_names.get(keyword) or cls.get_parameter(keyword).name
            if value is not None:
                if name in given:
                    raise InputError(f"{cls.__name__}: {name} is given twice; write {cls.format_usage()}")
                given[name] = value
        return given

    @classmethod
    def resolve_synonyms(cls, given: Mapping[str, Values]) -> dict[str, Values]:
        """Return `given` with each synonym converted to its declared parameter."""
        resolved = dict(given)
        for synonym in cls.synonyms:
            name = synonym.parameter.name
            if name in resolved:
                if synonym.declared_name in resolved:
                    raise InputError(f"{cls.__name__}: give {synonym.declared_name} or {name}, not both")
                resolved[synonym.declared_name] = synonym.convert(resolved.pop(name))
        return resolved

    @classmethod
    def to_declared_values(cls, given: Mapping[str, Values]) -> tuple[Values, ...]:
        """Return the declared values from any complete set of parameters, unvalidated and possibly arrays."""
        resolved = cls.resolve_synonyms(given) if cls.synonyms else given
        if _is_complete_parameter_set(cls.declared, resolved):
            return tuple([resolved.get(p.name, p.default) for p in cls.declared])
        for alternative in cls.alternatives:
            if _is_complete_parameter_set(alternative.parameters, resolved):
                values = [resolved.get(p.name, p.default) for p in alternative.parameters]
                with np.errstate(all="ignore"):
                    return alternative.convert(*(np.float64(v) if type(v) is float else v for v in values))
        stated = f"cannot be built from {', '.join(given)}" if given else "needs its parameters"
        raise InputError(f"{cls.__name__} {stated}; write {cls.format_usage()}")

    @classmethod
    def require_complete_parameters(cls, names: Iterable[str]) -> None:
        """Raise `InputError` unless `names` are a complete set of parameters without standard values."""
        cls.to_declared_values(dict.fromkeys(names, 1.0))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        if cls.standard:
            cls.require_complete_parameters(state)
        return cls(**state)

    @property
    def parameters(self) -> dict[str, Values]:
        """The declared parameters, by name."""
        return {p.name: value for p, value in zip(self.declared, self.values, strict=True)}

    def _combine_members(self, weights: Array) -> tuple[Values, ...] | None:
        """Return the declared values at the weighted sum of the natural parameters, if the family has them.

        Each parameter holds the members' values along its first axis.
        """
        return None

    def _generalize(self) -> ParametricPrior:
        """Return the same distribution in the most general family of which this one is a special case."""
        return self

    @classmethod
    def estimate_from_draws(cls, draws: Array) -> Self:
        """Return the maximum-likelihood member of a family with array parameters, for stacked `draws`."""
        raise InputError(f"{cls.__name__} cannot be fitted whole; fit its parts one by one")

    def _list_displayed_values(self) -> list[tuple[Parameter, Values]]:
        """Return each parameter with its value. Optional ones are omitted if all have their defaults."""
        pairs = list(zip(self.declared, self.values, strict=True))
        is_default = all(p.default in (None, value) for p, value in pairs)
        return [(p, value) for p, value in pairs if p.default is None or not is_default]

    def natives(self) -> dict[Target, Native]:
        """Return this member as each target's built-in distribution, omitting the targets that have none."""
        return self.native_calls.bind_attributes(self)

    def state(self) -> dict[str, Any]:
        return self.parameters

    def __repr__(self) -> str:
        arguments = (
            f"{p.name}={format_parameter_value(value)}" for p, value in self._list_displayed_values()
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))


@np.errstate(all="ignore")
def combine_natural_parameters(members: Sequence[Prior], weights: Sequence[float]) -> ParametricPrior | None:
    """Return the member whose natural parameters are the weighted sum of those of `members`, if one exists.

    With weights that sum to 1 it is the log pool. With a prior, a likelihood's increment and unit weights it
    is the conjugate posterior.
    """
    named = [member for member in members if isinstance(member, ParametricPrior)]
    names = {getattr(member, "names", None) for member in named} - {None}
    if len(named) < len(members) or len(names) > 1:
        return None
    for first, *others in (named, (member._generalize() for member in named)):
        if all(type(other) is type(first) for other in others):
            # Members of different dimensions do not stack, and the values may be those of no member.
            with contextlib.suppress(ValueError):
                columns = map(np.array, zip(first.values, *(other.values for other in others), strict=True))
                if values := first.from_unchecked_values(*columns)._combine_members(np.array(weights)):
                    state = dict(zip(first.parameters, values, strict=True))
                    return type(first)(**state, **({"names": names.pop()} if names else {}))
    return None


def _build_parameter_aliases(declared: Sequence[Parameter]) -> dict[str, str]:
    """Return R's, SciPy's and NumPyro's names for the `declared` parameters, where they are unambiguous."""
    roles = {p.name: p.role for p in declared}
    names = {"std": "sd", "min": "lower", "max": "upper", "size": "n"} | (
        {"df": "nu"} if "nu" in roles else {}
    )
    if "start" not in roles:  # R's geometric distribution starts at 0, so its `prob` is ambiguous.
        names["prob"] = "p"
    if "beta" in roles:
        names |= {"shape1": "alpha", "shape2": "beta"}
    if roles.get("mu") == "location":
        names |= {"loc": "mu", "location": "mu"}
    return names | ({"scale": "sigma"} if roles.get("sigma") == "scale" else {})


def _is_complete_parameter_set(parameters: Sequence[Parameter], names: Collection[str]) -> bool:
    """Return whether `names` are those of `parameters`, apart from any that have defaults."""
    match_count = 0
    for parameter in parameters:
        if parameter.name in names:
            match_count += 1
        elif parameter.default is None:
            return False
    return match_count == len(names)

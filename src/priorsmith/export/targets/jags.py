"""JAGS: a model block, to which users add their likelihood."""

import math
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...beliefs.expressions import Expression, Variable, get_variable_names
from ...distributions.base import Distribution
from ...distributions.composite import Mixture
from ...distributions.families import FAMILIES, Family, Normal
from ...distributions.multivariate import LKJ, LKJCholesky, LKJCovariance, MultivariateFamily, Wishart
from ...distributions.native import Native
from ...distributions.prior import Prior
from ...errors import InputError
from ...numerics.arrays import Values
from .. import constructs, syntax, tables
from ..declarations import (
    ConditionalVariable,
    CorrelatedScores,
    Declaration,
    DerivedVariable,
    FixedVariable,
    QuantileVariable,
    Renderer,
    Shape,
    list_names,
)
from ..formulas import as_transformed, format_formula, format_node
from ..jags_natives import UNTRUNCATABLE, invert_covariance
from ..script import format_inverse_link, needs_clipping
from ..stan_syntax import format_literal
from ..symbolic import Symbol

#: The keywords, and the name under which JAGS reports a model's deviance.
RESERVED_NAMES = frozenset({"model", "data", "var", "for", "in", "T", "I", "deviance"})


class _JagsModel(Renderer):
    """The lines of the model block. A relation about an array is written for one element, in a loop."""

    def __init__(self, declarations: Sequence[Declaration]) -> None:
        self.names = syntax.IdentifierAllocator(RESERVED_NAMES, list_names(declarations))
        self.lines: list[str] = []
        self._indices = [self.names.allocate(index) for index in "ijk"]
        #: The source of one element of each variable, and the loop's indices and body for the current one.
        self._elements: dict[str, str] = {}
        self._loop: list[str] = []
        self._body: list[str] = []
        for declaration in declarations:
            shape = () if isinstance(declaration, CorrelatedScores) else declaration.shape
            self._indices += [self.names.allocate("i") for _ in shape[len(self._indices) - 2 :]]
            self._loop, self._body = self._indices[: len(shape)], []
            self._elements[declaration.name] = self._format_element(self.names[declaration.name])
            self.add_declarations([declaration])
            self.lines += _format_loops(self._loop, shape, self._body)

    def _format_element(self, x: str, *indices: str) -> str:
        return f"{x}[{', '.join([*self._loop, *indices])}]" if self._loop or indices else x

    def _allocate_element(self, preferred_name: str) -> str:
        return self._format_element(self.names.allocate(preferred_name))

    def _assign(self, x: str, value: str) -> None:
        self._body.append(f"{self._format_element(x)} <- {value}")

    def _assign_new(self, preferred_name: str, value: str) -> str:
        self._body.append(f"{(element := self._allocate_element(preferred_name))} <- {value}")
        return element

    def _add_constant(self, preferred_name: str, values: ArrayLike) -> str:
        """Add a vector or a matrix before the loop, and return its identifier."""
        name, array = self.names.allocate(preferred_name), np.asarray(values)
        for index, row in enumerate(np.atleast_2d(array), 1):
            target = name if array.ndim == 1 else f"{name}[{index}, 1:{len(row)}]"
            self.lines.append(f"{target} <- {_format_vector(row)}")
        return name

    def _format_value(self, value: Values, owner: str = "") -> str:
        """Return the source of a constant, of a model's formula, or of a symbol whose names are source."""
        if isinstance(value, Symbol):
            return format_node(value.expression, {n: n for n in get_variable_names(value.expression)}, "jags")
        if isinstance(value, Expression):
            return format_node(value, self._elements, "jags")
        if np.ndim(value) == 2:
            return self._add_constant(f"{owner}_precision", value)
        return _format_vector(value) if np.ndim(value) else format_literal(value)

    def add_notes(self, declaration: Declaration) -> None:
        if declaration.notes:
            self.lines.append(syntax.format_comment("#", *declaration.notes))

    def add_fixed(self, variable: FixedVariable) -> None:
        x = self.names[variable.name]
        self._declare_prior(variable.prior, x)
        if variable.is_in_joint and isinstance(variable.prior, MultivariateFamily):
            self._elements[variable.name] = f"{x}[{self._indices[0]}]"
        for index, part in enumerate(
            () if variable.is_in_joint else constructs.get_part_names(variable.prior)
        ):
            self._assign_new(f"{variable.name}_{part}", self._format_element(x, str(index + 1)))

    def _declare_prior(self, prior: Prior, x: str) -> None:
        native, bounds = constructs.get_truncated_native(prior, "jags")
        if (value := constructs.get_constant_value(prior)) is not None:
            self._assign(x, format_literal(value))
        elif isinstance(prior, MultivariateFamily):
            self._declare_multivariate(prior, native, x)
        elif native and not (bounds and native.name in UNTRUNCATABLE):
            self._declare_native(native, x, bounds)
        elif transformed := as_transformed(prior):
            self._declare_prior(transformed.base, raw := self.names.allocate(f"{x}_raw"))
            self._assign(x, format_formula(transformed, self._format_element(raw), "jags"))
        elif not (self._declare_constructed(prior, x) or self._declare_mixture(prior, x)):
            self._declare_tabulated(constructs.require_univariate(prior, "JAGS"), x)

    def _declare_native(self, native: Native, x: str, bounds: Iterable[float] | None = None) -> None:
        """Declare x from a built-in distribution, truncated to the `bounds` of x."""
        shift, scale = native.shift, native.scale_factor
        raw = x if (shift, scale) == (0, 1) else self.names.allocate(f"{x}_raw")
        arguments = (self._format_value(value, x) for value in native.arguments.values())
        call = f"{native.name}({', '.join(arguments)})"
        if bounds or native.needs_truncation:
            ends = [(bound - shift) / scale for bound in bounds] if bounds else [0, math.inf]
            call += f" T({', '.join(format_literal(end) if math.isfinite(end) else '' for end in ends)})"
        self._body.append(f"{self._format_element(raw)} ~ {call}")
        if raw != x:
            self._assign(x, self._format_value(shift + scale * self._build_symbol(raw)))

    def _build_symbol(self, x: str) -> Symbol:
        return Symbol(Variable(self._format_element(x)))

    def _declare_constructed(self, prior: Prior, x: str) -> bool:
        """Declare x as a formula of simpler draws, and return whether its family states one."""

        def draw(family_name: str, *values: Values) -> Symbol:
            member = FAMILIES[family_name].from_unchecked_values(*values)
            raw = self.names.allocate(f"{x}_raw")
            if native := constructs.get_native(member, "jags"):
                self._declare_native(native, raw)
            else:
                self._declare_constructed(member, raw)
            return self._build_symbol(raw)

        if not isinstance(prior, Family) or (value := prior.construct(draw)) is None:
            return False
        self._assign(x, self._format_value(value))
        return True

    def _declare_mixture(self, prior: Prior, x: str) -> bool:
        """Declare a mixture of one built-in distribution through an index, and return whether it is one."""
        if not isinstance(prior, Mixture) or constructs.has_separated_modes(prior):
            return False
        natives = [n for part in prior.components if (n := constructs.get_native(part, "jags"))]
        kinds = {(n.name, n.shift, n.scale_factor, n.needs_truncation) for n in natives}
        is_sampled_well = len(kinds) == 1 and constructs.get_same_support_components(prior)
        if len(natives) < len(prior.components) or not is_sampled_well or natives[0].name == "dcat":
            return False
        self._declare_native(Native("dcat", pi=prior.weights), index := self.names.allocate(f"{x}_component"))
        for key in (native := natives[0]).arguments:
            column = self._add_constant(f"{x}_{key}", np.array([each.arguments[key] for each in natives]))
            native.arguments[key] = Symbol(Variable(f"{column}[{self._format_element(index)}]"))
        self._declare_native(native, x)
        return True

    def _declare_tabulated(self, prior: Distribution, x: str) -> None:
        if prior.discrete and (masses := tables.enumerate_masses(prior)):
            values, index = self._add_constant(f"{x}_values", masses[0]), self._allocate_element(f"{x}_index")
            self._body.append(f"{index} ~ dcat({self._add_constant(f'{x}_masses', masses[1])})")
            self._body.append(f"{self._format_element(x)} <- {values}[{index}]")
        else:
            self._body.append(f"{(score := self._allocate_element(f'{x}_z'))} ~ dnorm(0, 1)")
            self._declare_quantile(prior, x, score)

    def _declare_quantile(self, prior: Distribution, x: str, score: str) -> None:
        """Declare x as the quantile of `prior` at a standard Normal `score`."""

        def locate_score(note: str, knots: ArrayLike, values: ArrayLike) -> tuple[str, str, str, str]:
            """Return the knots, their values, the score's segment and its relative position in that."""
            self.lines.append(syntax.format_comment("#", note))
            z, y = self._add_constant(f"{x}_table_z", knots), self._add_constant(f"{x}_table_y", values)
            k = self._assign_new(f"{x}_k", f"max(1, min(sum({z} < {score}), {np.size(knots) - 1}))")
            return z, y, k, self._assign_new(f"{x}_t", f"({score} - {z}[{k}]) / ({z}[{k} + 1] - {z}[{k}])")

        if not prior.discrete:
            table = tables.build_compact_quantile_table(prior, Normal(0, 1))
            z, y, k, t = locate_score(
                tables.format_accuracy_note(table.error), table.spline.z, table.spline.y
            )
            slope, rise = (
                self._add_constant(f"{x}_table_slope", table.spline.slope),
                f"({y}[{k} + 1] - {y}[{k}])",
            )
            chord = self._assign_new(f"{x}_chord", f"{rise} / ({z}[{k} + 1] - {z}[{k}])")
            a = self._assign_new(f"{x}_a", f"{t} * ({chord} * {t} + {slope}[{k}] * (1 - {t}))")
            b = self._assign_new(f"{x}_b", f"(1 - {t}) * ({chord} * (1 - {t}) + {slope}[{k} + 1] * {t})")
            spline = self._assign_new(f"{x}_y", f"{y}[{k}] + {rise} * {a} / ({a} + {b})")
            value = format_inverse_link(table.link, spline, "exp", "phi")
            for function, bound in (("max", table.lower), ("min", table.upper)):
                if needs_clipping(table) and math.isfinite(bound):
                    value = f"{function}({value}, {format_literal(bound)})"
        elif (steps := tables.build_step_table(prior)) is not None:
            z, y = (
                self._add_constant(f"{x}_table_z", steps[0, :-1]),
                self._add_constant(f"{x}_table_y", steps[1]),
            )
            value = f"{y}[1 + sum({z} < {score})]"
        else:
            knots = tables.build_compact_mass_table(prior)
            _, y, k, t = locate_score(tables.KNOTS_NOTE, knots.scores, knots.values)
            value = f"{y}[{k} + 1] - trunc((1 - {t}) * ({y}[{k} + 1] - {y}[{k}]))"
        self._assign(x, value)

    def _declare_multivariate(self, prior: MultivariateFamily, native: Native | None, x: str) -> None:
        ranges = [f"1:{length}" for length in prior.shape]
        if isinstance(prior, Wishart) and prior.nu >= prior.dim:
            native = Native("dwish", R=invert_covariance(prior.scale), k=prior.nu)
        if native:
            arguments = ", ".join(self._format_value(value, x) for value in native.arguments.values())
            self._body.append(f"{self._format_element(x, *ranges)} ~ {native.name}({arguments})")
            return
        if not isinstance(prior, LKJ | LKJCholesky | LKJCovariance):
            if prior.natives():
                raise InputError(f"JAGS's Wishart needs nu >= {prior.shape[0]}; export it to stan or pymc")
            constructs.require_univariate(prior, "JAGS")
        assert isinstance(prior, LKJ | LKJCholesky | LKJCovariance)
        self.lines.append("# LKJ is the correlation matrix of a Wishart with nu = 2 eta + dim - 1.")
        square, factor = self.names.allocate(f"{x}_square"), self.names.allocate(f"{x}_bartlett")
        root = x if isinstance(prior, LKJCholesky) else self.names.allocate(f"{x}_root")
        (row, column), scale, at = self._indices[-2:], "", self._format_element
        if isinstance(prior, LKJCovariance):
            scales = [self.names.allocate(f"{x}_sd{index + 1}") for index in range(prior.dim)]
            for sd, name in zip(prior.scales, scales, strict=True):
                self._declare_prior(sd, name)
            vector = self.names.allocate(f"{x}_sd")
            self._body.append(f"{at(vector, ranges[0])} <- c({', '.join(map(at, scales))})")
            scale = f"{at(vector, row)} * "
        entry, norm = at(factor, row, column), f"sqrt(sum({at(factor, row, ranges[0])} ^ 2))"
        body = [
            f"{at(square, row)} ~ dchisqr({format_literal(2 * prior.eta + prior.dim)} - {row})",
            f"{at(factor, row, row)} <- sqrt({at(square, row)})",
            f"for ({column} in 1:({row} - 1)) {{ {entry} ~ dnorm(0, 1) }}",
            f"for ({column} in ({row} + 1):{prior.dim}) {{ {entry} <- 0 }}",
            f"for ({column} in {ranges[0]}) {{ {at(root, row, column)} <- {scale}{entry} / {norm} }}",
        ]
        self._body += _format_loops([row], prior.shape[:1], body)
        if root != x:
            self._body.append(f"{at(x, *ranges)} <- {at(root, *ranges)} %*% t({at(root, *ranges)})")

    def add_conditional(self, variable: ConditionalVariable) -> None:
        if variable.is_truncated and variable.native.name in UNTRUNCATABLE:
            raise InputError(
                f"{variable.name}: JAGS cannot truncate a {variable.family.__name__} whose parameters are "
                "formulas; export it to stan"
            )
        bounds = variable.bounds if variable.is_truncated else None
        self._declare_native(variable.native, self.names[variable.name], bounds)

    def add_derived(self, variable: DerivedVariable) -> None:
        self._body.append(f"{self._elements[variable.name]} <- {self._format_value(variable.expression)}")

    def add_scores(self, scores: CorrelatedScores) -> None:
        factor = self._add_constant(f"{scores.name}_factor", scores.factor)
        self._body.append(f"{self.names[scores.name]} <- {factor} %*% {self.names[scores.source]}")

    def add_quantile(self, variable: QuantileVariable) -> None:
        self._declare_quantile(variable.prior, self.names[variable.name], self._format_value(variable.score))


def _format_vector(values: Iterable[float]) -> str:
    return syntax.format_bracketed("c(", map(format_literal, values), ")", fill=True)


def _format_loops(indices: Sequence[str], shape: Shape, body: list[str]) -> list[str]:
    for index, length in reversed(list(zip(indices, shape, strict=True))):
        body = [f"for ({index} in 1:{length}) {{", *(textwrap.indent(line, "  ") for line in body), "}"]
    return body


def source(declarations: Sequence[Declaration]) -> str:
    body = "\n".join(_JagsModel(declarations).lines)
    return f"model {{\n{textwrap.indent(body, '  ')}\n}}\n"

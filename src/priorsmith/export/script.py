"""Base classes that generate a Python program, for SciPy and for the two samplers."""

import builtins
import keyword
import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..beliefs.expressions import Expression, get_variable_names
from ..distributions.base import Distribution
from ..distributions.families import Normal
from ..distributions.multivariate import LKJCovariance
from ..distributions.native import Target
from ..distributions.prior import Prior
from ..distributions.quantile_table import QuantileTable
from ..numerics.arrays import Array
from ..numerics.bijectors import Link
from . import syntax, tables
from .constructs import get_constant_value, has_separated_modes, require_univariate
from .declarations import (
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
from .formulas import as_transformed, format_formula, format_node
from .syntax import CallNode, NameNode, format_affine, format_float_literal, render_node

#: The import behind each name that generated code may use.
IMPORTS = {
    "bmb": "import bambi as bmb",
    "jnp": "import jax.numpy as jnp",
    "jsp": "import jax.scipy.special as jsp",
    "np": "import numpy as np",
    "numpyro": "import numpyro",
    "dist": "import numpyro.distributions as dist",
    "pm": "import pymc as pm",
    "pt": "import pytensor.tensor as pt",
    "norm": "from jax.scipy.stats import norm",
    "special": "from scipy import special",
    "stats": "from scipy import stats",
}
_HELPER_NAMES = (
    "model spline bartlett tabulated interpolated truncated transformed mixture apply_step_tolerance"
    " broadcast"
)
_RESERVED_NAMES = {*IMPORTS, *_HELPER_NAMES.split(), *keyword.kwlist, *dir(builtins)}

SPLINE_SOURCE = '''\
def spline(at, table):
    """The increasing rational quadratic curve through the points (z, y), with the given slopes."""
    z, y, slope = ({array} for row in table)
    i = {xp}.clip({xp}.searchsorted(z, at), 1, len(table[0]) - 1)
    t, chord = (at - z[i - 1]) / (z[i] - z[i - 1]), (y[i] - y[i - 1]) / (z[i] - z[i - 1])
    a = t * (chord * t + slope[i - 1] * (1 - t))
    b = (1 - t) * (chord * (1 - t) + slope[i] * t)
    return y[i - 1] + (y[i] - y[i - 1]) * a / (a + b)'''


class PythonScript(ABC):
    """The helper functions, tables and statements of a program.

    Attributes:
        xp: The alias of the target's array module.
        ndtr: The name of its standard Normal cdf.
        array_template: Its source for an array, with `{}` for a list.
    """

    xp: ClassVar[str]
    ndtr: ClassVar[str]
    array_template: ClassVar[str]

    def __init__(self, declarations: Sequence[Declaration]) -> None:
        self.names = syntax.IdentifierAllocator(_RESERVED_NAMES, list_names(declarations))
        self.statements: list[str] = []
        self._helpers: dict[str, None] = {}
        self._tables: list[str] = []

    def add_notes(self, declaration: Declaration) -> None:
        if declaration.notes:
            self.statements += [""] * bool(self.statements)
            self.add_comment(*declaration.notes)

    def add_fixed(self, variable: FixedVariable) -> None:
        name, shape = self.names[variable.name], variable.shape
        if (value := get_constant_value(variable.prior)) is None:
            self.declare_prior(variable.prior, name, self.names.get_label(variable.name), shape)
        else:
            self.add_assignment(
                name, CallNode("np.full", shape, float(value)) if shape else format_float_literal(value)
            )

    @abstractmethod
    def declare_prior(self, prior: Prior, name: str, label: str, shape: Shape) -> None:
        """Add statements that assign `prior` to the identifier `name`. A sampler reports it as `label`."""

    def add_assignment(self, name: str, value: str | CallNode) -> None:
        self.statements.append(f"{name} = {value if isinstance(value, str) else render_node(value)}")

    def add_comment(self, *paragraphs: str) -> None:
        self.statements.append(syntax.format_comment("#", *paragraphs))

    def add_helper(self, source: str) -> None:
        self._helpers[source] = None

    def add_table(self, owner: str, **rows: Array) -> str:
        """Add a table for the variable `owner` above the statements, and return its identifier."""
        name = self.names.allocate(f"{owner}_table")
        items = [f"# {title}\n{render_node(row.tolist())}" for title, row in rows.items()]
        self._tables.append(f"{name} = {syntax.format_bracketed('[', items, ']')}")
        return name

    def add_matrix(self, preferred_name: str, matrix: Array) -> str:
        """Add a list of rows above the statements, and return its identifier."""
        name = self.names.allocate(preferred_name)
        self._tables.append(f"{name} = {render_node(matrix.tolist())}")
        return name

    def add_quantile_table(self, owner: str, table: QuantileTable) -> str:
        self.add_comment(tables.format_accuracy_note(table.error))
        self.add_helper(SPLINE_SOURCE.format(xp=self.xp, array=self.array_template.format("row")))
        return self.add_table(owner, z=table.spline.z, y=table.spline.y, slope=table.spline.slope)

    def add_mass_table(self, owner: str, prior: Distribution) -> str:
        table = tables.build_compact_mass_table(prior)
        self.add_comment(tables.KNOTS_NOTE)
        return self.add_table(owner, z=table.scores, value=table.values.astype(int), log_mass=table.log_mass)

    def format_quantile(self, table: QuantileTable, y: str) -> str:
        """Return the source of x, given the source `y` of the spline's value."""
        x = format_inverse_link(table.link, y, f"{self.xp}.exp", self.ndtr)
        lower, upper = map(format_float_literal, (table.lower, table.upper))
        return f"{self.xp}.clip({x}, {lower}, {upper})" if needs_clipping(table) else x

    def render_source(self, block_header: str | None = None) -> str:
        """Return the program with the imports that it needs, and its statements under `block_header`."""
        body = "\n".join(self.statements)
        if block_header:
            body = f"{block_header}\n{textwrap.indent(body, syntax.INDENT)}"
        sections = [*self._helpers, *self._tables, body]
        code = re.sub(r'"(?:\\.|[^"\\\n])*"|#.*', "", "\n".join(sections))
        imports = "\n".join(line for name, line in IMPORTS.items() if re.search(rf"(?<![\w.]){name}\.", code))
        separator = "\n\n\n" if self._helpers or "numpyro" in imports else "\n\n"
        return separator.join(filter(None, [imports, *sections])) + "\n"


class SamplerScript(PythonScript, Renderer):
    """A model for a sampler, in which each prior is a random variable or a function of auxiliary ones."""

    target: ClassVar[Target]
    title: ClassVar[str]
    deterministic_function: ClassVar[str]

    @abstractmethod
    def build_call(self, prior: Prior) -> CallNode | None:
        """Return the call that constructs exactly `prior` from the target's own distributions, if any."""

    @abstractmethod
    def build_categorical(self, probabilities: Array) -> CallNode: ...

    @abstractmethod
    def build_conditional_call(self, variable: ConditionalVariable, arguments: dict[str, object]) -> CallNode:
        """Return the call that constructs the distribution of `variable` from these `arguments`."""

    @abstractmethod
    def declare_sample(self, call: CallNode, name: str, label: str, shape: Shape) -> None:
        """Declare independent random variables with the distribution `call`."""

    @abstractmethod
    def format_compound(self, prior: Prior, name: str, shape: Shape) -> str | None:
        """Return the source of a shifted count or a matrix in terms of built-in distributions, if any."""

    @abstractmethod
    def declare_tabulated(self, prior: Distribution, name: str, label: str, shape: Shape) -> None:
        """Declare a continuous prior through a quantile table."""

    @abstractmethod
    def declare_interpolated(self, prior: Distribution, name: str, label: str, shape: Shape) -> None:
        """Declare a prior on too many integers to enumerate."""

    def declare_prior(self, prior: Prior, name: str, label: str, shape: Shape) -> None:
        if (call := self.build_call(prior)) and not has_separated_modes(prior):
            self.declare_sample(call, name, label, shape)
        elif transformed := as_transformed(prior):
            raw = self.declare_auxiliary(transformed.base, f"{name}_raw", shape)
            self.declare_deterministic(format_formula(transformed, raw, self.target), name, label)
        elif compound := self.format_compound(prior, name, shape):
            self.declare_deterministic(compound, name, label)
        elif not (prior := require_univariate(prior, self.title)).discrete:
            self.declare_tabulated(prior, name, label, shape)
        elif masses := tables.enumerate_masses(prior):
            self._declare_enumerated(*masses, name, label, shape)
        else:
            self.declare_interpolated(prior, name, label, shape)

    def declare_auxiliary(self, distribution: Prior | CallNode, preferred_name: str, shape: Shape) -> str:
        """Declare a variable from which another is derived, and return its identifier."""
        name = self.names.allocate(preferred_name)
        if isinstance(distribution, CallNode):
            self.declare_sample(distribution, name, name, shape)
        else:
            self.declare_prior(distribution, name, name, shape)
        return name

    def declare_deterministic(self, value: str, name: str, label: str) -> None:
        self.add_assignment(name, CallNode(self.deterministic_function, label, NameNode(value)))

    def _declare_enumerated(self, values: Array, masses: Array, name: str, label: str, shape: Shape) -> None:
        max_category = min(tables.MAX_CATEGORY, 4 * len(values) + 10)
        if values[0] >= 0 and values[-1] <= max_category and not (values % 1).any():
            # The values are most of 0, 1, 2, ..., so they serve as the categories themselves.
            call = self.build_categorical(np.bincount(values.astype(int), masses).astype(float))
            self.declare_sample(call, name, label, shape)
            return
        index = self.declare_auxiliary(self.build_categorical(masses), f"{name}_index", shape)
        array = self.array_template.format(render_node(values.tolist()))
        self.declare_deterministic(f"{array}[{index}]", name, label)

    def apply_scales(self, prior: LKJCovariance, name: str, factor: str, shape: Shape) -> None:
        """Declare the scales of `prior`, and multiply the rows of the Cholesky `factor` by them."""
        scales = [self.declare_auxiliary(sd, f"{name}_sd{i}", shape) for i, sd in enumerate(prior.scales)]
        stacked = render_node(CallNode(f"{self.xp}.stack", list(map(NameNode, scales)), axis=-1))
        self.add_assignment(factor, f"{stacked}[..., None] * {factor}")

    def _format_expression(self, expression: Expression) -> str:
        names = {name: self.names[name] for name in get_variable_names(expression)}
        return format_node(expression, names, self.target)

    def _declare_value(self, variable: Declaration, value: str) -> None:
        self.declare_deterministic(value, self.names[variable.name], self.names.get_label(variable.name))

    def add_conditional(self, variable: ConditionalVariable) -> None:
        arguments: dict[str, object] = {
            key: NameNode(self._format_expression(value)) if isinstance(value, Expression) else value
            for key, value in variable.native.arguments.items()
        }
        call, name = self.build_conditional_call(variable, arguments), variable.name
        self.declare_sample(call, self.names[name], self.names.get_label(name), variable.shape)

    def add_derived(self, variable: DerivedVariable) -> None:
        value = self._format_expression(variable.expression)
        self._declare_value(
            variable, f"{self.xp}.full({variable.shape}, {value})" if variable.needs_broadcast else value
        )

    def add_scores(self, scores: CorrelatedScores) -> None:
        factor = self.array_template.format(self.add_matrix(f"{scores.name}_factor", scores.factor))
        self.add_assignment(self.names[scores.name], f"{factor} @ {self.names[scores.source]}")

    def add_quantile(self, variable: QuantileVariable) -> None:
        prior, name, score = (
            variable.prior,
            self.names[variable.name],
            self._format_expression(variable.score),
        )
        if not prior.discrete:
            table = tables.build_compact_quantile_table(prior, Normal(0, 1))
            value = self.format_quantile(table, f"spline({score}, {self.add_quantile_table(name, table)})")
        elif (steps := tables.build_step_table(prior)) is not None:
            rows = self.array_template.format(self.add_table(name, z=steps[0], value=steps[1]))
            value = f"{rows}[1, {self.xp}.searchsorted({rows}[0, :-1], {score})]"
        else:
            knots = tables.build_compact_mass_table(prior)
            self.add_comment(tables.KNOTS_NOTE)
            rows = self.array_template.format(self.add_table(name, z=knots.scores, value=knots.values))
            value = f"{self.xp}.ceil({self.xp}.interp({score}, {rows}[0], {rows}[1]))"
        self._declare_value(variable, value)


def format_link(link: Link, x: str, log: str, ndtri: str) -> str:
    """Return Python source for `link.to_unconstrained(x)`, with these function names."""
    lower, upper = link.lower, link.upper
    offset = x if lower == 0 else f"{x} {'-' if lower > 0 else '+'} {format_float_literal(abs(lower))}"
    if math.isfinite(upper - lower):
        return f"{ndtri}({f'({offset})' if lower else offset} / {format_float_literal(upper - lower)})"
    if math.isfinite(lower):
        return f"{log}({offset})"
    return f"-{log}({format_float_literal(upper)} - {x})" if math.isfinite(upper) else x


def format_inverse_link(link: Link, y: str, exp: str, ndtr: str) -> str:
    """Return Python or Stan source for `link.from_unconstrained(y)`, with these function names."""
    if math.isfinite(link.upper - link.lower):
        return format_affine(link.lower, link.upper - link.lower, f"{ndtr}({y})")
    if math.isfinite(link.lower):
        return format_affine(link.lower, 1, f"{exp}({y})")
    return f"{format_float_literal(link.upper)} - {exp}(-{y})" if math.isfinite(link.upper) else y


def needs_clipping(table: QuantileTable) -> bool:
    """Return whether the source of the inverse link could leave the support, if only by rounding."""
    lower, upper = table.link.lower, table.link.upper
    if (lower, upper) != (table.lower, table.upper):
        return True
    width = upper - lower
    return math.isfinite(width) and sum(float(format_float_literal(x)) for x in (lower, width)) > upper

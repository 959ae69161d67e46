"""Stan: a complete program, to which users add their data and likelihood.

Stan has no integer parameters. A discrete prior on its own is declared as data. In a model, a discrete
quantity and everything that depends on it are generated quantities.
"""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ...beliefs.expressions import Expression, Operation, Variable, build_operation, get_variable_names
from ...distributions import multivariate
from ...distributions.base import Distribution
from ...distributions.composite import Truncated
from ...distributions.families import Normal
from ...distributions.native import Native
from ...distributions.prior import Prior
from ...distributions.quantile_table import QuantileTable
from ...errors import InputError
from ...supports import IntegerRange
from .. import constructs, stan_syntax, syntax, tables
from ..declarations import (
    ConditionalVariable,
    CorrelatedScores,
    Declaration,
    DensityVariables,
    DerivedVariable,
    FixedVariable,
    QuantileVariable,
    Renderer,
    Shape,
    list_names,
)
from ..formulas import as_transformed, format_formula, format_node
from ..script import format_inverse_link, needs_clipping
from ..stan_syntax import format_literal, format_scalar_type

if TYPE_CHECKING:
    from ..joint_density import ContinuousAxis

GENERATED, TRANSFORMED = "generated quantities", "transformed parameters"
BLOCK_NAMES = ("functions", "data", "transformed data", "parameters", TRANSFORMED, "model", GENERATED)
GENERATED_NOTE = (
    "Stan has no integer parameters, so the discrete quantities, and those that depend on them, are "
    "generated quantities. Data in the model block do not inform them directly."
)


class StanProgram(Renderer):
    """The statements of each block. A statement about an array is written for one element, in a loop."""

    def __init__(self, declarations: Sequence[Declaration]) -> None:
        self.names = syntax.IdentifierAllocator(stan_syntax.RESERVED_NAMES, list_names(declarations))
        self.blocks: dict[str, list[str]] = {block: [] for block in BLOCK_NAMES}
        self.notes: list[str] = []
        self._shapes = dict.fromkeys(list_names(declarations), ()) | {d.name: d.shape for d in declarations}
        self._indices: list[str] = []
        #: The identifiers of the generated quantities, and of the variables that are ints.
        self._generated: set[str] = set()
        self._integers: set[str] = set()
        self.add_declarations(declarations)

    def render_source(self) -> str:
        bodies = {name: textwrap.indent("\n".join(lines), "  ") for name, lines in self.blocks.items()}
        blocks = [f"{name} {{\n{body}\n}}" for name, body in bodies.items() if body]
        notes = [*self.notes, *([GENERATED_NOTE] if self._generated else [])]
        return "\n".join([syntax.format_comment("//", *notes), *blocks]) + "\n"

    def _format_element(self, x: str, shape: Shape) -> str:
        while len(self._indices) < len(shape):
            self._indices.append(self.names.allocate("ijk"[len(self._indices) % 3]))
        return f"{x}[{', '.join(self._indices[: len(shape)])}]" if shape else x

    def _add_loop(self, block: str, shape: Shape, statement: str) -> None:
        loops = "".join(f"for ({index} in 1:{n}) " for index, n in zip(self._indices, shape, strict=False))
        self.blocks[block].append(loops + statement)

    def _assign(self, block: str, element_type: str, x: str, shape: Shape, value: str) -> None:
        declaration = f"{stan_syntax.format_container_type(element_type, shape)} {x}"
        self.blocks[block].append(f"{declaration};" if shape else f"{declaration} = {value};")
        if shape:
            self._add_loop(block, shape, f"{self._format_element(x, shape)} = {value};")
        if block == GENERATED:
            self._generated.add(x)
        if element_type.startswith(("int", "array")):
            self._integers.add(x)

    def _format_truncation(self, variable: ConditionalVariable) -> str:
        return stan_syntax.format_truncation(variable.native, *variable.bounds)

    def _declare_variable(
        self, element_type: str, x: str, shape: Shape, statement: str, is_discrete: bool = False
    ) -> None:
        if is_discrete:
            self.notes.append(
                f"Stan has no integer parameters, so {x} is data. To infer it, sum over its values."
            )
        stan_type = stan_syntax.format_container_type(element_type, shape)
        self.blocks["data" if is_discrete else "parameters"].append(f"{stan_type} {x};")
        variable, tilde, distribution = statement.partition(" ~ ")
        if (
            tilde
            and stan_type.startswith("vector")
            and element_type.startswith("real")
            and "[" not in distribution
        ):
            self.blocks["model"].append(
                f"{variable.replace(self._format_element(x, shape), x)} ~ {distribution}"
            )
        else:
            self._add_loop("model", shape, statement)

    def _add_function(self, source: str) -> None:
        if source not in self.blocks["functions"]:
            self.blocks["functions"].append(source)

    def _add_matrix(self, preferred_name: str, rows: ArrayLike) -> str:
        name, matrix = self.names.allocate(preferred_name), np.array(rows)
        self.blocks["transformed data"].append(
            f"matrix{list(matrix.shape)} {name} = {format_literal(matrix)};"
        )
        return name

    def add_notes(self, declaration: Declaration) -> None:
        name, x = declaration.name, self.names[declaration.name]
        for note in declaration.notes:
            self.notes.append(f"{x}, for {note}" if name != x and note.startswith(f"{name}:") else note)

    def add_fixed(self, variable: FixedVariable) -> None:
        prior, x, shape = variable.prior, self.names[variable.name], variable.shape
        if variable.is_in_joint and isinstance(prior, multivariate.VectorFamily):
            self._shapes[variable.name] = prior.shape
        if variable.is_in_joint and constructs.is_discrete(prior):
            self._generate_fixed(prior, x, shape)
            return
        self.declare_prior(prior, x, shape)
        for index, part in enumerate(() if variable.is_in_joint else constructs.get_part_names(prior), 1):
            block, part_type = (
                ("transformed data", "int") if constructs.is_discrete(prior) else (TRANSFORMED, "real")
            )
            value = f"{self._format_element(x, shape)}[{index}]"
            self._assign(block, part_type, self.names.allocate(f"{variable.name}_{part}"), shape, value)

    def declare_prior(self, prior: Prior, x: str, shape: Shape = ()) -> None:
        statement = stan_syntax.format_model_statement(prior, self._format_element(x, shape))
        if (value := constructs.get_constant_value(prior)) is not None:
            self._assign("transformed data", "real", x, shape, format_literal(value))
        elif statement and not constructs.has_separated_modes(prior):
            self._declare_variable(
                stan_syntax.format_type(prior), x, shape, statement, constructs.is_discrete(prior)
            )
        elif transformed := as_transformed(prior):
            raw = self._declare_auxiliary(transformed.base, f"{x}_raw", shape)
            block = "transformed data" if transformed.discrete else TRANSFORMED
            stan_type = "int" if isinstance(transformed.domain, IntegerRange) else "real"
            self._assign(block, stan_type, x, shape, format_formula(transformed, raw, "stan"))
        elif isinstance(prior, multivariate.LKJCovariance):
            root = self._declare_auxiliary(multivariate.LKJCholesky(prior.dim, prior.eta), f"{x}_root", shape)
            scales = [
                self._declare_auxiliary(sd, f"{x}_sd{i}", shape) for i, sd in enumerate(prior.scales, 1)
            ]
            product = f"multiply_lower_tri_self_transpose(diag_pre_multiply([{', '.join(scales)}], {root}))"
            self._assign(TRANSFORMED, f"matrix{[prior.dim] * 2}", x, shape, product)
        elif (prior := constructs.require_univariate(prior, "Stan")).discrete:
            self._declare_discrete(prior, x, shape)
        else:
            self._declare_tabulated(prior, x, shape)

    def _declare_auxiliary(self, prior: Prior, preferred_name: str, shape: Shape) -> str:
        """Declare a variable from which another is derived, and return the source of its element."""
        name = self.names.allocate(preferred_name)
        self.declare_prior(prior, name, shape)
        return self._format_element(name, shape)

    def _format_spline(self, table: QuantileTable, x: str, z: str) -> tuple[str, str]:
        """Add `table` for the variable `x`, and return the source of the spline's value and of x at `z`."""
        self._add_function(stan_syntax.SPLINE_SOURCE)
        knots = self._add_matrix(f"{x}_table", [table.spline.z, table.spline.y, table.spline.slope])
        self.notes.append(f"{tables.format_accuracy_note(table.error)} Use {x} like any parameter.")
        value = format_inverse_link(table.link, y := f"spline({z}, {knots})", "exp", "Phi")
        for function, bound in (("fmax", table.lower), ("fmin", table.upper)):
            if needs_clipping(table) and math.isfinite(bound):
                value = f"{function}({value}, {format_literal(bound)})"
        return y, value

    def _declare_tabulated(self, prior: Distribution, x: str, shape: Shape) -> None:
        """Declare x as a function of z. With the Jacobian, which optimizers omit, z has the reference."""
        reference = tables.choose_reference_distribution(prior)
        table = tables.build_compact_quantile_table(prior, reference)
        z = self._format_element(name := self.names.allocate(f"{x}_z"), shape)
        y, value = self._format_spline(table, x, z)
        self._add_function(stan_syntax.LOG_DENSITY_SOURCE)
        pieces = self._add_matrix(f"{x}_density", tables.build_compact_density_table(prior, table))
        self._declare_variable("real", name, shape, f"target += log_density({y}, {pieces});")
        self._assign(TRANSFORMED, "real", x, shape, value)
        log_reference = stan_syntax.format_log_density(reference, z)
        assert log_reference is not None
        self._add_loop(TRANSFORMED, shape, f"jacobian += {log_reference[0]} - log_density({y}, {pieces});")

    def _declare_discrete(self, prior: Distribution, x: str, shape: Shape) -> None:
        if not (masses := tables.enumerate_masses(prior)):
            knots = tables.build_compact_mass_table(prior)
            self.notes.append(tables.KNOTS_NOTE)
            self._add_function(stan_syntax.INTERPOLATE_SOURCE)
            table = self._add_matrix(f"{x}_table", [knots.values, knots.log_mass])
            stan_type = format_scalar_type("int", knots.values[1], knots.values[-1])
            statement = f"target += interpolate({self._format_element(x, shape)}, {table});"
        else:
            values, categorical = masses[0], Native("categorical", theta=masses[1])
            if isinstance(prior.domain, IntegerRange):
                stan_type = format_scalar_type("int", values[0], values[-1])
                categorical = categorical.with_affine_transform(values[0] - 1)
            else:
                stan_type, index = (
                    format_scalar_type("int", 1, len(values)),
                    self.names.allocate(f"{x}_index"),
                )
                value = f"{format_literal(values)[:-1]}[{self._format_element(index, shape)}]"
                self._assign("transformed data", "real", x, shape, value)
                x = index
            statement = stan_syntax.format_sampling_statement(categorical, self._format_element(x, shape))
        self._declare_variable(stan_type, x, shape, statement, is_discrete=True)

    def _format_draw(self, native: Native, arguments: str) -> str:
        if native.name == "hypergeometric":
            self._add_function(stan_syntax.URN_SOURCE)
            return f"urn_rng({arguments})"
        draw = f"{native.name}_rng({arguments})"
        return f"abs({draw})" if native.needs_truncation else draw

    def _generate_fixed(self, prior: Prior, x: str, shape: Shape) -> None:
        native = constructs.get_native(prior, "stan")
        if isinstance(prior, multivariate.Multinomial):
            value = f"multinomial_rng({format_literal(prior.mean() / prior.n)}, {prior.n})"
            self._assign(GENERATED, stan_syntax.format_type(prior), x, shape, value)
        elif native and not native.shift:
            arguments = ", ".join(map(format_literal, native.arguments.values()))
            self._assign(GENERATED, "int", x, shape, self._format_draw(native, arguments))
        else:
            value = self._format_quantile(constructs.require_univariate(prior, "Stan"), x, "std_normal_rng()")
            self._assign(GENERATED, "real", x, shape, value)

    def _format_quantile(self, prior: Distribution, x: str, score: str) -> str:
        """Return the source of the quantile of `prior` at a Normal `score`, and add the table of `x`."""
        if not prior.discrete:
            return self._format_spline(tables.build_compact_quantile_table(prior, Normal(0, 1)), x, score)[1]
        if (steps := tables.build_step_table(prior)) is not None:
            self._add_function(stan_syntax.STEP_VALUE_SOURCE)
            return f"step_value({score}, {self._add_matrix(f'{x}_table', steps)})"
        knots = tables.build_compact_mass_table(prior)
        self.notes.append(tables.KNOTS_NOTE)
        self._add_function(stan_syntax.INTERPOLATE_SOURCE)
        return f"ceil(interpolate({score}, {self._add_matrix(f'{x}_table', [knots.scores, knots.values])}))"

    def _is_generated(self, expression: object) -> bool:
        names = get_variable_names(expression) if isinstance(expression, Expression) else ()
        return any(self.names[name] in self._generated for name in names)

    def _avoid_integer_arithmetic(self, node: Expression) -> Expression:
        """Return `node` with each product and ratio of ints as a real one, which cannot overflow or round."""
        if not isinstance(node, Operation):
            return node
        first, *others = map(self._avoid_integer_arithmetic, node.arguments)
        if node.operation in ("*", "/") and all(
            (names := get_variable_names(part)) and {self.names[name] for name in names} <= self._integers
            for part in node.arguments
        ):
            first = build_operation("*", 1, first)
        return Operation(node.operation, (first, *others))

    def format_expression(self, expression: Expression) -> str:
        used = get_variable_names(expression)
        names = {name: self._format_element(self.names[name], self._shapes[name]) for name in used}
        return format_node(self._avoid_integer_arithmetic(expression), names, "stan")

    def _format_argument(self, variable: ConditionalVariable, value: ArrayLike | Expression) -> str:
        if type(value) is int and abs(value) > constructs.MAX_STAN_INT:
            raise InputError(
                f"{variable.name}: Stan's integers end at {constructs.MAX_STAN_INT}, so its "
                f"{variable.native.name} cannot take {value}; export it to pymc or numpyro"
            )
        match value:
            case Operation("integer", (Variable(name) as operand,)) if self.names[name] in self._integers:
                return self.format_expression(operand)
        return self.format_expression(value) if isinstance(value, Expression) else format_literal(value)

    def add_conditional(self, variable: ConditionalVariable) -> None:
        native, x, shape = variable.native, self.names[variable.name], variable.shape
        element, values = self._format_element(x, shape), list(native.arguments.values())
        arguments = ", ".join(self._format_argument(variable, value) for value in values)
        lower, upper = (format_literal(bound) if math.isfinite(bound) else "" for bound in variable.bounds)
        is_discrete = variable.family.widest.discrete
        if is_discrete or any(map(self._is_generated, values)):
            draw = self._format_draw(native, arguments)
            self._assign(GENERATED, "int" if is_discrete else "real", x, shape, draw)
            if variable.is_truncated:
                tests = [f"{element} {sign} {bound}" for sign, bound in (("<", lower), (">", upper)) if bound]
                self._add_loop(GENERATED, shape, f"while ({' || '.join(tests)}) {element} = {draw};")
        elif variable.is_truncated and native.name == "loglogistic":  # It has no `_lcdf`.
            raise InputError(
                f"{variable.name}: Stan cannot truncate a LogLogistic whose parameters are formulas"
            )
        else:
            truncation = self._format_truncation(variable) if variable.is_truncated else ""
            statement = f"{element} ~ {native.name}({arguments}){truncation};"
            self._declare_variable(format_scalar_type("real", *variable.bounds), x, shape, statement)

    def add_derived(self, variable: DerivedVariable) -> None:
        block = GENERATED if self._is_generated(variable.expression) else TRANSFORMED
        value = self.format_expression(variable.expression)
        self._assign(block, "real", self.names[variable.name], variable.shape, value)

    def add_scores(self, scores: CorrelatedScores) -> None:
        x = self.names[scores.name]
        product = f"{self._add_matrix(f'{x}_factor', scores.factor)} * {self.names[scores.source]}"
        self.blocks[TRANSFORMED].append(f"vector[{len(scores.factor)}] {x} = {product};")

    def add_quantile(self, variable: QuantileVariable) -> None:
        x = self.names[variable.name]
        value = self._format_quantile(variable.prior, x, self.format_expression(variable.score))
        self._assign(TRANSFORMED, "real", x, (), value)

    def add_density(self, variables: DensityVariables) -> None:
        density, region = variables.density, variables.density.joint.region
        for name, axis in density.continuous.items():
            self._declare_axis(self.names[name], axis)
        value = self.format_expression(density.tilt)
        value = f"({self.format_expression(region)} > 0 ? {value} : negative_infinity())" if region else value
        if not density.discrete:
            self.blocks["model"].append(f"target += {value};")
            return
        # A function returns the log density in each cell. The table of an axis holds its values and log base.
        function, cell = self.names.allocate(f"{variables.name}_log_weights"), self.names[variables.cell_name]
        matrices = {
            n: self._add_matrix(f"{n}_table", [a.values, a.log_base]) for n, a in density.discrete.items()
        }
        self._format_element(cell, shape := density.cell_shape)
        loops, statements, reals = "", [], [self.names[name] for name in density.continuous]
        for (name, table), index, length in zip(matrices.items(), self._indices, shape, strict=False):
            loops += f"for ({index} in 1:{length}) "
            statements.append(f"real {self.names[name]} = {table}[1, {index}];")
            value += f" + {table}[2, {index}]"
        weights = self.names[variables.name]
        statements += [f"{cell} += 1;", f"{weights}[{cell}] = {value};"]
        parameters = [*(f"real {x}" for x in reals), *(f"data matrix {table}" for table in matrices.values())]
        body = [f"vector[{math.prod(shape)}] {weights};", f"int {cell} = 0;", loops + "{"]
        body += [*(f"  {statement}" for statement in statements), "}", f"return {weights};"]
        self._add_function("\n  ".join([f"vector {function}({', '.join(parameters)}) {{", *body]) + "\n}")
        call = f"{function}({', '.join([*reals, *matrices.values()])})"
        if reals:
            self.blocks["model"].append(f"target += log_sum_exp({call});")
        else:
            self.blocks["transformed data"].append(f"vector[{math.prod(shape)}] {weights} = {call};")
        self._assign(GENERATED, "int", cell, (), f"categorical_rng(softmax({call if reals else weights}))")
        for position, (name, table) in enumerate(matrices.items()):
            index = f"({cell} - 1) %/% {math.prod(shape[position + 1 :])} % {shape[position]} + 1"
            self._assign(GENERATED, "real", self.names[name], (), f"{table}[1, {index}]")

    def _declare_axis(self, x: str, axis: ContinuousAxis) -> None:
        bounds = axis.link.lower, axis.link.upper
        if axis.base:
            self.declare_prior(
                axis.base if axis.base.support() == bounds else Truncated(axis.base, *bounds), x
            )
        elif (stan_type := format_scalar_type("real", *bounds)) == "real":
            offset, multiplier = format_literal(axis.center), format_literal(float(f"{axis.scale:.2g}"))
            self.blocks["parameters"].append(f"real<offset={offset}, multiplier={multiplier}> {x};")
        else:
            self.blocks["parameters"].append(f"{stan_type} {x};")


def source(declarations: Sequence[Declaration]) -> str:
    return StanProgram(declarations).render_source()

"""Bambi: a dict of priors by term. What a named PyMC distribution cannot express is a `dist` function."""

import textwrap
from collections.abc import Collection, Sequence

from ...distributions.multivariate import MatrixFamily, VectorFamily
from ...distributions.prior import Prior
from ...errors import InputError
from ..constructs import get_constant_value, get_native
from ..declarations import Declaration, FixedVariable, Shape
from ..syntax import INDENT, CallNode, NameNode, format_bracketed, format_comment, render_node
from ..terms import UNUSED_QUANTITIES_NOTE, split_named_vectors
from .pymc import PymcScript

SHAPE_SOURCE = '''\
def get_shape(dims):
    """The shape of a term, which has one independent copy of its prior for each column."""
    return tuple(len(pm.modelcontext(None).coords[dim]) for dim in dims or ())'''

JOINT_SOURCE = '''\
def select_quantity(build, quantity):
    """The prior of one of the variables that `build` adds, which it does once for each model."""

    def create(name, dims=None):
        model, key = pm.modelcontext(None), f"{build.__name__}::{quantity}"
        if key not in model.named_vars:
            with pm.Model(build.__name__) as nested:
                build(nested)
        return pm.Deterministic(name, model[key], dims=dims)

    return bmb.Prior("Joint", dist=create)'''

INTERCEPT_NOTE = "Bambi centers the predictors. If this is the intercept at 0, pass center_predictors=False."


def build_named_call(prior: Prior) -> CallNode | None:
    """Return the call of `bmb.Prior` with the name of a PyMC distribution, if that expresses `prior`."""
    if isinstance(prior, MatrixFamily):
        raise InputError(
            f"no term in Bambi is a matrix, as a draw of {type(prior).__name__} is; export it to pymc"
        )
    native = get_native(prior, "pymc")
    if not native or (native.shift, native.scale_factor) != (0, 1) or get_constant_value(prior) is not None:
        return None
    # Bambi makes a Multinomial's `n` a float, and for a multivariate response reads `p` as one per column.
    if native.name in ("Categorical", "Multinomial"):
        return None
    return CallNode("bmb.Prior", native.name, **native.arguments)


def get_term_name(name: str, names: Collection[str]) -> str:
    return "Intercept" if name == "intercept" and "Intercept" not in names else name


class _BambiScript(PymcScript):
    """PyMC statements as functions. For a single prior, Bambi passes the name and the dimensions."""

    #: The identifier of the single prior's value, or "" in a joint prior.
    _root = ""

    def _format_label(self, label: str) -> NameNode:
        suffix = label.removeprefix(self._root)
        return NameNode(f'f"{{name}}{suffix}"' if suffix else "name")

    def declare_sample(self, call: CallNode, name: str, label: str, shape: Shape) -> None:
        if not self._root:
            super().declare_sample(call, name, label, shape)
            return
        keywords = {**call.keywords, "shape": NameNode("get_shape(dims)"), "dims": NameNode("dims")}
        self.add_helper(SHAPE_SOURCE)
        self.add_assignment(
            name, CallNode(call.function, self._format_label(label), *call.arguments, **keywords)
        )

    def declare_deterministic(self, value: str, name: str, label: str) -> None:
        if self._root:
            self.add_assignment(
                name, f"pm.Deterministic({self._format_label(label).text}, {value}, dims=dims)"
            )
        else:
            super().declare_deterministic(value, name, label)

    def _add_function(self, preferred_name: str, parameters: str) -> str:
        """Move the statements into a function, and return its identifier."""
        name, body = self.names.allocate(preferred_name), "\n".join(self.statements)
        self.functions.append(f"def {name}({parameters}):\n{textwrap.indent(body, INDENT)}\n\n")
        self.statements, self._root = [], ""
        return name

    def _build_term_call(self, variable: FixedVariable) -> CallNode:
        if variable.shape and (isinstance(variable.prior, VectorFamily) or len(variable.shape) > 2):
            raise InputError(
                f"{variable.name}: no term in Bambi holds {variable.shape} such draws; export it to pymc"
            )
        if call := build_named_call(prior := variable.prior):
            return call
        x = self._root = self.names.allocate(f"{variable.name}_value")
        if (value := get_constant_value(prior)) is None:
            self.declare_prior(prior, x, x, ())
        else:
            self.add_helper(SHAPE_SOURCE)
            self.declare_deterministic(f"pt.full(get_shape(dims), {render_node(float(value))})", x, x)
        self.statements.append(f"return {x}")
        function = self._add_function(f"create_{variable.name}", "name, dims=None")
        return CallNode("bmb.Prior", type(prior).__name__, dist=NameNode(function))

    def render_priors(self, declarations: Sequence[Declaration]) -> str:
        self.functions: list[str] = []
        entries: dict[str, tuple[Sequence[str], CallNode]] = {}
        joint = [each for each in declarations if each.is_in_joint]
        if joint:
            self.add_helper(JOINT_SOURCE)
            self.add_declarations(joint)
            names = [name for each in joint for name in each.output_names]
            build = NameNode(self._add_function(f"{names[0]}_joint", "model"))
            entries = {n: ((), CallNode("select_quantity", build, self.names.get_label(n))) for n in names}
        for each in declarations:
            if isinstance(each, FixedVariable) and not each.is_in_joint:
                entries[each.name] = each.notes, self._build_term_call(each)
        items = []
        for name, (notes, call) in entries.items():
            term = get_term_name(name, entries)
            comment = format_comment("#", *notes, *[INTERCEPT_NOTE] * (term == "Intercept"))
            items.append(f"{comment}\n{render_node(term)}: {render_node(call)}".lstrip())
        self.statements = self.functions
        self.add_comment(
            "For bmb.Model(formula, data, priors=priors).", *[UNUSED_QUANTITIES_NOTE] * bool(joint)
        )
        self.add_assignment("priors", format_bracketed("{", items, "}"))
        return self.render_source()


def source(declarations: Sequence[Declaration]) -> str:
    declarations = split_named_vectors(declarations)
    return _BambiScript(declarations).render_priors(declarations)

"""brms: R source for the arguments `prior` and `stanvars` of `brm`.

brms cannot bound a single coefficient, and has no dependent priors. So a prior that is not one of Stan's own
on the parameter's own range becomes a Stan variable, and `constant()` sets brms's parameter to that variable.
The Stan source avoids `jacobian +=`, which RStan lacks, and keeps the normalizing constants.
"""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...distributions.base import Distribution
from ...distributions.families import Normal
from ...distributions.multivariate import LKJ, LKJCholesky, MatrixFamily, Multinomial, VectorFamily
from ...distributions.prior import Prior
from ...errors import InputError
from .. import constructs, stan_syntax, tables
from ..declarations import (
    ConditionalVariable,
    Declaration,
    FixedVariable,
    QuantileVariable,
    Shape,
    list_names,
)
from ..formulas import as_transformed, format_formula
from ..stan_syntax import format_literal
from ..syntax import IdentifierAllocator, format_bracketed, format_comment, render_node
from ..terms import UNUSED_QUANTITIES_NOTE, split_named_vectors
from .stan import GENERATED, GENERATED_NOTE, TRANSFORMED, StanProgram

#: The prefix of each Stan identifier, which keeps it apart from brms's own.
PREFIX = "ps_"
#: The range of each class of parameter that a prior's name can select.
CLASS_BOUNDS = {
    **dict.fromkeys(("b", "Intercept"), (-math.inf, math.inf)),
    **dict.fromkeys(("sd", "sigma", "shape", "nu", "phi", "kappa"), (0, math.inf)),
    **dict.fromkeys(("zi", "hu", "zoi", "coi"), (0, 1)),
}
#: A prior may have this much mass outside its class's range, which is the error of a table.
MAX_EXCLUDED_MASS = tables.QUANTILE_TOLERANCE
#: The `block` argument of `stanvar` for each block.
BLOCK_ARGUMENTS = {
    "functions": "functions",
    "transformed data": "tdata",
    "parameters": "parameters",
    TRANSFORMED: "tparameters",
    GENERATED: "genquant",
}
INTERCEPT_NOTES = {
    "Intercept": "This is the intercept at the predictors' means. For the one at 0, name it b_Intercept.",
    "b": "This is the intercept with every predictor at 0, so use bf(formula, center = FALSE).",
}
DISCRETE_NOTE = (
    "Stan has no integer parameters, so {} is a step function of a Normal score, which mixes slowly."
)


class _PrefixedAllocator(IdentifierAllocator):
    def allocate(self, preferred: str) -> str:
        return super().allocate(PREFIX + preferred.removeprefix(PREFIX))


class _BrmsProgram(StanProgram):
    """The Stan source for `stanvar`, in which each density is a term of brms's `lprior`."""

    def add_declarations(self, declarations: Iterable[Declaration]) -> None:
        declarations = list(declarations)
        self.names = _PrefixedAllocator((), list_names(declarations))
        super().add_declarations(declarations)
        self.blocks[TRANSFORMED] += [line.replace("target +=", "lprior +=") for line in self.blocks["model"]]
        self.notes += [GENERATED_NOTE] if self._generated else []

    def add_notes(self, declaration: Declaration) -> None:
        """The R source holds the notes."""

    def get_shape(self, name: str) -> Shape | None:
        """Return the shape of a variable that can be a parameter, or None for a generated quantity."""
        return None if self.names[name] in self._generated else self._shapes[name]

    def _declare_density(self, prior: Distribution, x: str, shape: Shape) -> bool:
        """Declare x with its normalized density, and return whether Stan can express that."""
        if density := stan_syntax.format_log_density(prior, self._format_element(x, shape)):
            constant = f" + {format_literal(density[1])}" if density[1] else ""
            self._declare_variable(
                stan_syntax.format_type(prior), x, shape, f"target += {density[0]}{constant};"
            )
        return bool(density)

    def declare_prior(self, prior: Prior, x: str, shape: Shape = ()) -> None:
        if not isinstance(prior, Distribution) or constructs.get_constant_value(prior) is not None:
            super().declare_prior(prior, x, shape)
        elif transformed := as_transformed(prior):
            raw = self._declare_auxiliary(transformed.base, f"{x}_raw", shape)
            self._assign(TRANSFORMED, "real", x, shape, format_formula(transformed, raw, "stan"))
        elif (
            prior.discrete
            or constructs.has_separated_modes(prior)
            or not self._declare_density(prior, x, shape)
        ):
            reference = Normal(0, 1) if prior.discrete else tables.choose_reference_distribution(prior)
            self._declare_density(reference, score := self.names.allocate(f"{x}_z"), shape)
            score = self._format_element(score, shape)
            if prior.discrete:
                self.notes.append(DISCRETE_NOTE.format(x))
                value = self._format_quantile(prior, x, score)
            else:
                value = self._format_spline(tables.build_compact_quantile_table(prior, reference), x, score)[
                    1
                ]
            self._assign(TRANSFORMED, "real", x, shape, value)

    def add_conditional(self, variable: ConditionalVariable) -> None:
        super().add_conditional(
            replace(variable, is_truncated=variable.is_truncated or variable.native.needs_truncation)
        )

    def _format_truncation(self, variable: ConditionalVariable) -> str:
        """brms normalizes `lprior`, so a truncation is kept even where its mass is a constant."""
        return stan_syntax.format_truncation_bounds(*variable.bounds)

    def _declare_variable(
        self, element_type: str, x: str, shape: Shape, statement: str, is_discrete: bool = False
    ) -> None:
        if match := re.fullmatch(r"(.*?) ~ (\w+)\((.*)\)(?: T\[(.*), (.*)\])?;", statement, re.DOTALL):
            value, name, arguments, lower, upper = match.groups()

            def format_call(suffix: str, at: str) -> str:
                # Stan's gradient of the Student's t cdf is NaN at its location.
                is_median = name == "student_t" and f", {at}, " in arguments and suffix != "lpdf"
                return "log(0.5)" if is_median else f"{name}_{suffix}({at} | {arguments})"

            log_mass = format_call("lccdf" if lower else "lcdf", lower or upper)
            if lower and upper:
                log_mass = f"log_diff_exp({format_call('lcdf', upper)}, {format_call('lcdf', lower)})"
            statement = f"target += {format_call('lpdf', value)}{f' - {log_mass}' if lower or upper else ''};"
        super()._declare_variable(element_type, x, shape, statement, is_discrete)

    def format_stanvars(self, owner: str) -> list[str]:
        """Return the calls of `stanvar`. Functions are named for `owner`, so that two exports combine."""
        helpers = "spline", "interpolate", "step_value"
        renamed = {name: self.names.allocate(f"{owner}_{name}") for name in helpers}
        calls = []
        for block, argument in BLOCK_ARGUMENTS.items():
            code = re.sub(
                rf"\b({'|'.join(helpers)})(?=\()", lambda m: renamed[m[1]], "\n".join(self.blocks[block])
            )
            code = f"\n{textwrap.indent(code, '    ')}\n  " if "\n" in code else code
            calls += [f'stanvar(block = "{argument}", scode = "{code}")'] if code else []
        return calls


def _select_parameter(name: str, shape: Shape = ()) -> dict[str, str]:
    """Return the arguments of `set_prior`, as R source, for the parameter that brms's draws call `name`."""
    if not name.isprintable():
        raise InputError(f"no parameter in brms has a name with a control character, as {name!r} does")
    if name in CLASS_BOUNDS and name not in ("b", "sd"):
        selector = {"class": name}
    elif match := re.fullmatch(r"sd_(.+?)(?:__(.+))?", name):
        selector = {"class": "sd", "group": match[1], "coef": match[2] or "Intercept"}
    else:
        selector = {
            "class": "b",
            "coef": "Intercept" if name == "intercept" else re.sub(r"^b_(?=.)", "", name),
        }
    if len(shape) > (selector["class"] == "b"):
        raise InputError(
            f"{name}: brms takes a shape only for a vector of coefficients, not {shape}; export it to stan"
        )
    source = {key: render_node(value) for key, value in selector.items()}
    return source | {"coef": f"paste0({source['coef']}, 1:{shape[0]})"} if shape else source


def _format_call(prior: str, selector: dict[str, str]) -> str:
    return f"set_prior({prior}, {', '.join(f'{key} = {value}' for key, value in selector.items())})"


def _get_class_bounds(selector: dict[str, str]) -> tuple[float, float]:
    return CLASS_BOUNDS[selector["class"].strip('"')]


def _format_direct_call(variable: Declaration) -> str | None:
    """Return the call of `set_prior` for a prior on its own, if it needs no `stanvar`."""
    if not isinstance(variable, FixedVariable) or variable.is_in_joint:
        return None
    prior, name = variable.prior, variable.name
    if isinstance(prior, LKJ | LKJCholesky) and not variable.shape:
        group = (
            {"group": render_node(name[4:])} if re.fullmatch("cor_.+", name) and name.isprintable() else {}
        )
        return _format_call(f'"lkj({format_literal(prior.eta)})"', {"class": '"cor"', **group})
    if not isinstance(prior, Distribution):
        if isinstance(prior, MatrixFamily | Multinomial) or variable.shape:
            kind = f"{'an array of ' * bool(variable.shape)}{type(prior).__name__}"
            raise InputError(f"{name}: brms has no parameter for {kind} draws; export it to stan or pymc")
        return None
    selector = _select_parameter(name, variable.shape)
    if (value := constructs.get_constant_value(prior)) is not None:
        return _format_call(f'"constant({format_literal(value)})"', selector)
    native = constructs.get_truncated_native(prior, "stan")[0]
    if not native or prior.discrete or native.is_logit_scale or (native.shift, native.scale_factor) != (0, 1):
        return None
    (lower, upper), class_bounds = prior.support(), _get_class_bounds(selector)
    # brms normalizes a bounded prior through its log cdf, which Stan lacks for the log-logistic.
    if native.name == "loglogistic" or ("coef" in selector and (lower, upper) != class_bounds):
        return None
    bounds = {"lb": max(lower, class_bounds[0]), "ub": min(upper, class_bounds[1])}
    selector |= {
        k: format_literal(x) for k, x in bounds.items() if math.isfinite(x) and "coef" not in selector
    }
    return _format_call(
        f'"{native.name}({", ".join(map(format_literal, native.arguments.values()))})"', selector
    )


def _require_class_range(variable: Declaration) -> None:
    if isinstance(variable, FixedVariable | QuantileVariable) and isinstance(
        prior := variable.prior, Distribution
    ):
        lower, upper = _get_class_bounds(_select_parameter(name := variable.name))
        if (mass := prior.cdf(math.nextafter(lower, -math.inf)) + prior.sf(upper)) > MAX_EXCLUDED_MASS:
            raise InputError(
                f"brms's {name} lies between {lower} and {upper}, and its prior has probability {mass:.2g} "
                f"outside that; restrict the prior, or name it b_{name} if it is a coefficient"
            )


def _format_link(program: _BrmsProgram, variable: Declaration, name: str) -> str | None:
    """Return the call that sets brms's parameter `name` to its Stan variable, if that can be a parameter."""
    shape, x = program.get_shape(name), program.names[name]
    if shape is None or isinstance(prior := getattr(variable, "prior", None), MatrixFamily):
        return None
    shape = prior.shape if isinstance(prior, VectorFamily) else shape
    value = f'paste0("constant({x}[", 1:{shape[0]}, "])")' if shape else f'"constant({x})"'
    return _format_call(value, _select_parameter(name, shape))


def source(declarations: Sequence[Declaration]) -> str:
    declarations = split_named_vectors(declarations)
    direct_calls = [_format_direct_call(each) for each in declarations]
    program = _BrmsProgram([each for each, call in zip(declarations, direct_calls, strict=True) if not call])
    items, notes = [], list[str]()
    for each, direct_call in zip(declarations, direct_calls, strict=True):
        notes += each.notes
        for name in each.output_names:
            _require_class_range(each)
            if call := direct_call or _format_link(program, each, name):
                if re.search(r'class = "(b", coef = ")?Intercept"', call):
                    notes.append(INTERCEPT_NOTES["Intercept" if name == "Intercept" else "b"])
                items.append(f"{format_comment('#', *notes)}\n{call}".lstrip())
                notes = []
    if not items:
        raise InputError(
            "every quantity is discrete or a matrix, so none is a parameter in brms; export to pymc or jags"
        )
    stanvars = program.format_stanvars(declarations[-1].name)
    notes += [
        *program.notes,
        f"For brm(formula, data, prior = priors{', stanvars = stanvars' * bool(stanvars)}).",
    ]
    notes += [UNUSED_QUANTITIES_NOTE] * any(each.is_in_joint for each in declarations)
    lines = [
        "library(brms)\n",
        format_comment("#", *notes),
        f"priors <- {format_bracketed('c(', items, ')')}",
    ]
    lines += ["stanvars <- " + " +\n  ".join(stanvars)] * bool(stanvars)
    return "\n".join(lines) + "\n"

"""NumPyro: the call that constructs a prior, and the source of a model."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...distributions.base import Distribution
from ...distributions.composite import Mixture, Truncated, ZeroInflated
from ...distributions.families import Normal
from ...distributions.multivariate import LKJCholesky, LKJCovariance
from ...distributions.native import Native
from ...distributions.prior import Prior
from ...errors import InputError
from ...numerics.arrays import Array
from .. import tables
from ..constructs import can_truncate_natively, get_native, get_part_names, get_same_support_components
from ..declarations import ConditionalVariable, Declaration, FixedVariable, Shape
from ..script import SamplerScript
from ..syntax import CallNode, NameNode, format_affine, format_bracketed, render_node

#: The distributions that NumPyro can truncate without TensorFlow Probability.
TRUNCATABLE = frozenset({"Normal", "Cauchy", "Laplace", "Logistic"})

#: A count is a Categorical, which NumPyro can enumerate, if all but this much of each tail lies within
#: `MAX_ENUMERATED_INTEGERS` and its table spans at most `MAX_CATEGORY_COUNT`.
BULK_TAIL, MAX_CATEGORY_COUNT = 1e-9, 20_000

ENABLE_X64_SOURCE = "numpyro.enable_x64()  # The tables hold more digits than JAX keeps by default."


def build_native_call(prior: Prior) -> CallNode | None:
    """Return the call that constructs exactly `prior` from NumPyro's own distributions."""
    if native := get_native(prior, "numpyro"):
        call, shift, scale = _to_call_node(native), native.shift, native.scale_factor
        if (shift, scale) == (0, 1):
            return call
        # NumPyro would sample a transformed count as a continuous variable.
        if isinstance(prior, Distribution) and not prior.discrete:
            domain = _build_constraint(*((bound - shift) / scale for bound in prior.support()))
            transform = CallNode("dist.transforms.AffineTransform", shift, scale, domain=domain)
            return CallNode("dist.TransformedDistribution", call, transform)
    if isinstance(prior, Truncated):
        return _build_truncated_call(prior)
    if isinstance(prior, Mixture):
        return _build_mixture_call(prior)
    if isinstance(prior, ZeroInflated) and prior.base.support() == (0, math.inf):
        base = build_native_call(prior.base)
        return base and CallNode("dist.ZeroInflatedDistribution", base, gate=prior.zero)
    return None


def _to_call_node(native: Native, arguments: Mapping[str, object] | None = None) -> CallNode:
    call = CallNode(f"dist.{native.name}", **(arguments or native.arguments))
    if native.is_logit_scale:
        return CallNode("dist.TransformedDistribution", call, CallNode("dist.transforms.SigmoidTransform"))
    # A half family is its symmetric parent, folded at zero.
    return CallNode("dist.FoldedDistribution", call) if native.needs_truncation else call


def build_conditional_call(variable: ConditionalVariable, arguments: Mapping[str, object]) -> CallNode:
    """Return the call that constructs the distribution of `variable` from these `arguments`."""
    call = _to_call_node(variable.native, arguments)
    if not variable.is_truncated:
        return call
    if not (truncated := _truncate_call(call, variable.bounds)):
        raise InputError(
            f"{variable.name}: NumPyro cannot truncate a {variable.family.__name__} whose parameters "
            "are formulas; export it to stan or pymc"
        )
    return truncated


def _truncate_call(call: CallNode, support: tuple[float, float]) -> CallNode | None:
    if call.function.removeprefix("dist.") not in TRUNCATABLE:
        return None
    bounds = {side: x for side, x in zip(("low", "high"), support, strict=True) if math.isfinite(x)}
    return CallNode("dist.TruncatedDistribution", call, **bounds)


def _build_constraint(lower: float, upper: float) -> CallNode | NameNode:
    if math.isfinite(upper - lower):
        return CallNode("dist.constraints.interval", lower, upper)
    if math.isfinite(lower):
        return CallNode("dist.constraints.greater_than", lower)
    if math.isfinite(upper):
        return CallNode("dist.constraints.less_than", upper)
    return NameNode("dist.constraints.real")


def _build_truncated_call(prior: Truncated) -> CallNode | None:
    if prior.domain == prior.base.domain:
        return build_native_call(prior.base)
    native = get_native(prior.base, "numpyro")
    if not (native and can_truncate_natively(prior)):
        return None
    return _truncate_call(_to_call_node(native), prior.support())


def _build_mixture_call(prior: Mixture) -> CallNode | None:
    mixture = get_same_support_components(prior)
    # A finite discrete mixture is enumerated instead, since NumPyro can then sum over it.
    if not mixture or (prior.discrete and prior.support() != (0, math.inf)):
        return None
    weights, components = mixture
    if len(components) == 1:
        return build_native_call(components[0])
    mixing = CallNode("dist.Categorical", probs=np.array(weights))
    if len(normals := [each for each in components if isinstance(each, Normal)]) == len(components):
        mu, sigma = np.array([each.values for each in normals]).T
        return CallNode("dist.MixtureSameFamily", mixing, CallNode("dist.Normal", loc=mu, scale=sigma))
    calls = [build_native_call(each) for each in components]
    counts = NameNode("dist.constraints.nonnegative_integer")
    support = counts if prior.discrete else _build_constraint(*prior.support())
    return CallNode("dist.MixtureGeneral", mixing, calls, support=support) if all(calls) else None


class _NumpyroScript(SamplerScript):
    target, title, deterministic_function = "numpyro", "NumPyro", "numpyro.deterministic"
    xp, ndtr, array_template = "jnp", "norm.cdf", "jnp.array({})"
    build_call = staticmethod(build_native_call)
    build_conditional_call = staticmethod(build_conditional_call)

    def add_fixed(self, variable: FixedVariable) -> None:
        super().add_fixed(variable)
        for index, part in enumerate(() if variable.is_in_joint else get_part_names(variable.prior)):
            name = self.names.allocate(f"{variable.name}_{part}")
            self.declare_deterministic(f"{self.names[variable.name]}[..., {index}]", name, name)

    def build_categorical(self, probabilities: Array) -> CallNode:
        return CallNode("dist.Categorical", probs=probabilities)

    def declare_sample(self, call: CallNode, name: str, label: str, shape: Shape) -> None:
        distribution = render_node(call) + (f".expand({list(shape)}).to_event({len(shape)})" if shape else "")
        one_line = f"numpyro.sample({render_node(label)}, {distribution})"
        wrapped = CallNode("numpyro.sample", label, NameNode(distribution))
        self.add_assignment(name, wrapped if "\n" in one_line else one_line)

    def format_compound(self, prior: Prior, name: str, shape: Shape) -> str | None:
        if isinstance(prior, LKJCovariance):
            root = self.declare_auxiliary(LKJCholesky(prior.dim, prior.eta), f"{name}_root", shape)
            self.apply_scales(prior, name, root, shape)
            return f"{root} @ {root}.mT"
        if isinstance(prior, Distribution) and (native := get_native(prior, "numpyro")):
            count = self.declare_auxiliary(_to_call_node(native), f"{name}_raw", shape)
            return format_affine(int(native.shift), 1, count)
        return None

    def add_table(self, owner: str, **rows: Array) -> str:
        self.add_helper(ENABLE_X64_SOURCE)
        return super().add_table(owner, **rows)

    def declare_tabulated(self, prior: Distribution, name: str, label: str, shape: Shape) -> None:
        reference = tables.choose_reference_distribution(prior)
        table = tables.build_compact_quantile_table(prior, reference)
        knots = self.add_quantile_table(name, table)
        z = self.declare_auxiliary(reference, f"{name}_z", shape)
        self.declare_deterministic(self.format_quantile(table, f"spline({z}, {knots})"), name, label)

    def declare_interpolated(self, prior: Distribution, name: str, label: str, shape: Shape) -> None:
        self.add_comment(tables.KNOTS_NOTE)
        knots = tables.build_compact_mass_table(prior)
        lower, upper = int(knots.values[1]), int(knots.values[-1])
        bulk_width = prior.isf(BULK_TAIL) - prior.ppf(BULK_TAIL)
        if upper - lower < MAX_CATEGORY_COUNT and bulk_width < tables.MAX_ENUMERATED_INTEGERS:
            table = self.add_table(name, value=knots.values, log_mass=knots.log_mass)
            logits = NameNode(f"jnp.interp(jnp.arange({lower}, {upper + 1}), *jnp.array({table}))")
            call = CallNode("dist.Categorical", logits=logits)
            if lower == 0:
                self.declare_sample(call, name, label, shape)
                return
            value = format_affine(lower, 1, self.declare_auxiliary(call, f"{name}_index", shape))
        else:
            table = self.add_table(name, z=knots.scores, value=knots.values.astype(int))
            z = self.declare_auxiliary(Normal(0, 1), f"{name}_z", shape)
            value = f"jnp.ceil(jnp.interp({z}, *jnp.array({table}))).astype(int)"
        self.declare_deterministic(value, name, label)


def source(declarations: Sequence[Declaration]) -> str:
    script = _NumpyroScript(declarations)
    script.add_declarations(declarations)
    names = [name for each in declarations for name in each.output_names]
    result = ", ".join(script.names[name] for name in names)
    if any(each.is_in_joint for each in declarations):
        result = format_bracketed("{", (f"{render_node(name)}: {script.names[name]}" for name in names), "}")
    script.statements.append(f"return {result}")
    return script.render_source("def model():")

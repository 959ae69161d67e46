"""PyMC: the call that constructs a prior, and the source of a model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...distributions.base import Distribution
from ...distributions.composite import Mixture, Truncated, ZeroInflated
from ...distributions.families import Normal
from ...distributions.multivariate import LKJ, LKJCholesky, LKJCovariance, VectorFamily, Wishart
from ...distributions.prior import Prior
from ...errors import InputError
from ...numerics.arrays import Array
from .. import tables
from ..constructs import can_truncate_natively, get_native, get_part_names, get_same_support_components
from ..declarations import ConditionalVariable, Declaration, Shape
from ..script import SamplerScript, format_link
from ..syntax import AffineSamplerNode, CallNode, NameNode, format_affine, format_float_literal, render_node

#: `pm.Truncated` needs a cdf. These distributions have one that the tests verify.
TRUNCATABLE = frozenset(
    {"Normal", "HalfNormal", "LogNormal", "StudentT", "Cauchy", "HalfCauchy", "Laplace", "Logistic", "Gumbel"}
    | {"Gamma", "ChiSquared", "Exponential", "Weibull", "Pareto", "Beta", "Uniform"}
    | {"Poisson", "Binomial", "NegativeBinomial"}
)

BARTLETT_SOURCE = '''\
def bartlett(name, dim, nu, shape):
    """A lower-triangular A for which A A' is Wishart(nu, identity)."""
    squares = pm.ChiSquared(f"{name}_diagonal", nu=nu - np.arange(dim), shape=(*shape, dim))
    factor = pt.sqrt(squares)[..., None] * np.eye(dim)
    if dim == 1:
        return factor
    below = pm.Normal(f"{name}_below", shape=(*shape, dim * (dim - 1) // 2))
    return pt.set_subtensor(factor[..., *np.tril_indices(dim, -1)], below)'''

INTERPOLATED_SOURCE = '''\
def interpolated(name, table, shape=(), dims=None):
    """A variable on integers whose Normal score and log mass are straight between knots."""
    z, value, log_mass = np.array(table)
    median = int(np.ceil(np.interp(0, z, value)))
    return pm.CustomDist(
        name,
        dist=lambda size: pt.ceil(pt.interp(pm.Normal.dist(size=shape or size), z, value)).astype("int64"),
        logp=lambda k: pt.where((k < value[1]) | (k > value[-1]), -np.inf, pt.interp(k, value, log_mass)),
        support_point=lambda rv, size: pt.full_like(rv, median),
        dtype="int64",
        shape=shape,
        dims=dims,
    )'''

TABULATED_SOURCE = '''\
def tabulated(name, table, density, reference, from_line, to_line, support, shape=(), dims=None):
    """A variable x = from_line(spline(z)), which samplers move through z from `reference`.

    A row of `density` holds an interval of to_line(x), and the log density there as a polynomial on [-1, 1].
    """
    (z, y, slope), pieces = np.array(table), pt.as_tensor(np.array(density))

    def logp(x):
        at = to_line(x)
        row = pieces[pt.searchsorted(pieces[:-1, 1], at)]
        t = pt.clip(2 * (at - row[..., 0]) / (row[..., 1] - row[..., 0]) - 1, -1, 1)
        value = row[..., 2]
        for column in range(3, len(density[0])):
            value = value * t + row[..., column]
        return pt.where((x < support[0]) | (x > support[1]), -np.inf, value)

    def draw(size):
        return pt.specify_shape(reference(shape), shape) if shape else reference(size)

    class Quantile(pm.distributions.transforms.Transform):
        name, ndim_supp = "quantile", 0

        def forward(self, x, *inputs):
            return spline(to_line(x), [y, z, 1 / slope])

        def backward(self, score, *inputs):
            return from_line(spline(score, table))

        def log_jac_det(self, score, *inputs):
            return pm.logp(reference(None), score) - logp(self.backward(score))

    return pm.CustomDist(
        name,
        dist=lambda size: Quantile().backward(draw(size)),
        logp=logp,
        support_point=lambda rv, size: pt.zeros_like(rv) + Quantile().backward(pt.as_tensor(0.1)),
        default_transform=Quantile(),
        shape=shape,
        dims=dims,
    )'''


def build_native_call(prior: Prior) -> CallNode | None:
    """Return the call, without a name, that constructs exactly `prior` from PyMC's own distributions."""
    if native := get_native(prior, "pymc"):
        call = CallNode(f"pm.{native.name}", **native.arguments)
        if (native.shift, native.scale_factor) == (0, 1):
            return call
        if isinstance(prior, Distribution) and not prior.discrete:
            draw = AffineSamplerNode(native.shift, native.scale_factor, to_dist_call(call))
            return CallNode("pm.CustomDist", dist=draw, default_transform=_build_interval_transform(prior))
    if isinstance(prior, Truncated):
        return _build_truncated_call(prior)
    if isinstance(prior, Mixture):
        return _build_mixture_call(prior)
    if isinstance(prior, ZeroInflated) and (base := _build_component_call(prior.base)):
        components = [CallNode("pm.DiracDelta.dist", 0), base]
        return CallNode("pm.Mixture", w=[prior.zero, 1 - prior.zero], comp_dists=components)
    return None


def to_dist_call(call: CallNode, **extra: object) -> CallNode:
    """Return the `.dist` form of `call`, which is not registered in a model."""
    keywords = {key: value for key, value in call.keywords.items() if key != "default_transform"}
    return CallNode(f"{call.function}.dist", **keywords | extra)


def _build_component_call(prior: Distribution) -> CallNode | None:
    call = build_native_call(prior)
    return to_dist_call(call) if call and call.function != "pm.CustomDist" else None


def _get_bound_arguments(support: tuple[float, float], is_discrete: bool) -> dict[str, float | None]:
    convert = int if is_discrete else float
    bounds = zip(("lower", "upper"), support, strict=True)
    return {side: convert(bound) if math.isfinite(bound) else None for side, bound in bounds}


def _build_interval_transform(prior: Distribution) -> CallNode:
    return CallNode(
        "pm.distributions.transforms.Interval", *_get_bound_arguments(prior.support(), False).values()
    )


def _truncate_call(call: CallNode, support: tuple[float, float], is_discrete: bool) -> CallNode | None:
    if call.function.removeprefix("pm.") not in TRUNCATABLE:
        return None
    # The base's own bound is passed too, since PyMC's transform uses only these arguments.
    bounds = {side: x for side, x in _get_bound_arguments(support, is_discrete).items() if x is not None}
    if call.function == "pm.Normal":
        return CallNode("pm.TruncatedNormal", **call.keywords, **bounds)
    return CallNode("pm.Truncated", dist=to_dist_call(call), **bounds)


def _build_truncated_call(prior: Truncated) -> CallNode | None:
    base = build_native_call(prior.base)
    if prior.domain == prior.base.domain:
        return base
    return (
        base and _truncate_call(base, prior.support(), prior.discrete)
        if can_truncate_natively(prior)
        else None
    )


def build_conditional_call(variable: ConditionalVariable, arguments: Mapping[str, object]) -> CallNode:
    """Return the call, without a name, that constructs the distribution of `variable` from `arguments`."""
    call = CallNode(f"pm.{variable.native.name}", **arguments)
    if not variable.is_truncated:
        return call
    if not (truncated := _truncate_call(call, variable.bounds, variable.family.widest.discrete)):
        raise InputError(
            f"{variable.name}: PyMC cannot truncate a {variable.family.__name__} whose parameters "
            "are formulas; export it to stan"
        )
    return truncated


def _build_mixture_call(prior: Mixture) -> CallNode | None:
    if not (mixture := get_same_support_components(prior)):
        return None
    weights, components = mixture
    if len(components) == 1:
        return build_native_call(components[0])
    if len(normals := [each for each in components if isinstance(each, Normal)]) == len(components):
        mu, sigma = [each.mu for each in normals], [each.sigma for each in normals]
        return CallNode("pm.NormalMixture", w=weights, mu=mu, sigma=sigma)
    if not all(calls := [_build_component_call(each) for each in components]):
        return None
    if prior.discrete or prior.support() == (-math.inf, math.inf):
        return CallNode("pm.Mixture", w=weights, comp_dists=calls)
    transform = _build_interval_transform(prior)
    return CallNode("pm.Mixture", w=weights, comp_dists=calls, default_transform=transform)


class PymcScript(SamplerScript):
    target, title, deterministic_function = "pymc", "PyMC", "pm.Deterministic"
    xp, ndtr, array_template = "pt", "pm.math.invprobit", "pt.as_tensor(np.array({}))"
    build_call = staticmethod(build_native_call)
    build_conditional_call = staticmethod(build_conditional_call)

    def build_categorical(self, probabilities: Array) -> CallNode:
        return CallNode("pm.Categorical", p=probabilities.tolist())

    def declare_prior(self, prior: Prior, name: str, label: str, shape: Shape) -> None:
        if (parts := get_part_names(prior)) and (call := build_native_call(prior)):
            axes = [self.names.allocate(f"{name}_axis{axis}") for axis in range(len(shape))]
            axes.append(self.names.allocate(f"{name}_part"))
            for axis, values in zip(axes, [*map(range, shape), list(parts)], strict=True):
                self.statements.append(render_node(CallNode("model.add_coord", axis, values)))
            self.add_assignment(name, call.with_name(label, dims=axes))
        elif shape and isinstance(prior, VectorFamily) and (call := build_native_call(prior)):
            self.declare_sample(call, name, label, (*shape, prior.dim))
        else:
            super().declare_prior(prior, name, label, shape)

    def declare_sample(self, call: CallNode, name: str, label: str, shape: Shape) -> None:
        keywords: dict[str, object] = {"shape": shape} if shape else {}
        if isinstance(draw := call.keywords.get("dist"), AffineSamplerNode):
            keywords["dist"] = replace(draw, shape=shape)
        self.add_assignment(name, call.with_name(label, **keywords))

    def declare_tabulated(self, prior: Distribution, name: str, label: str, shape: Shape) -> None:
        reference = tables.choose_reference_distribution(prior)
        table = tables.build_compact_quantile_table(prior, reference)
        knots, density = (
            self.add_quantile_table(name, table),
            tables.build_compact_density_table(prior, table),
        )
        self.add_helper(TABULATED_SOURCE)
        x, reference_call = "x", build_native_call(reference)
        assert reference_call is not None
        if math.isfinite(table.link.lower) or math.isfinite(table.link.upper):
            # At a bound the link is infinite, and its gradient would be NaN.
            ends = table.link.from_unconstrained(density[[0, -1], [0, 1]])
            x = f"pt.clip(x, {', '.join(map(format_float_literal, ends))})"
        functions = {
            "reference": f"lambda size: {render_node(to_dist_call(reference_call, size=NameNode('size')))}",
            "from_line": f"lambda y: {self.format_quantile(table, 'y')}",
            "to_line": f"lambda x: {format_link(table.link, x, 'pt.log', 'pm.math.probit')}",
        }
        keywords = {key: NameNode(function) for key, function in functions.items()}
        matrices = NameNode(knots), NameNode(self.add_matrix(f"{name}_density", density))
        call = CallNode("tabulated", *matrices, **keywords, support=[table.lower, table.upper])
        self.declare_sample(call, name, label, shape)

    def declare_interpolated(self, prior: Distribution, name: str, label: str, shape: Shape) -> None:
        self.add_helper(INTERPOLATED_SOURCE)
        self.declare_sample(
            CallNode("interpolated", NameNode(self.add_mass_table(name, prior))), name, label, shape
        )

    def format_compound(self, prior: Prior, name: str, shape: Shape) -> str | None:
        if isinstance(prior, Distribution) and (native := get_native(prior, "pymc")):
            count = self.declare_auxiliary(
                CallNode(f"pm.{native.name}", **native.arguments), f"{name}_raw", shape
            )
            return format_affine(int(native.shift), 1, count)
        if isinstance(prior, Wishart) and prior.natives():
            root, scale = self.names.allocate(f"{name}_root"), CallNode("np.linalg.cholesky", prior.scale)
            factor = self._format_bartlett_factor(name, prior.dim, prior.nu, shape)
            self.add_assignment(root, f"{render_node(scale)} @ {factor}")
        elif isinstance(prior, LKJ | LKJCholesky | LKJCovariance):
            root, nu = self.names.allocate(f"{name}_root"), 2 * prior.eta + prior.dim - 1
            self.add_comment("LKJ is the correlation matrix of a Wishart with nu = 2 eta + dim - 1.")
            self.add_assignment(root, self._format_bartlett_factor(name, prior.dim, nu, shape))
            self.add_assignment(root, f"{root} / pt.sqrt(pt.sum({root}**2, axis=-1, keepdims=True))")
            if isinstance(prior, LKJCovariance):
                self.apply_scales(prior, name, root, shape)
        else:
            return None
        return root if isinstance(prior, LKJCholesky) else f"{root} @ {root}.mT"

    def _format_bartlett_factor(self, name: str, dim: int, nu: float, shape: Shape) -> str:
        """Return a Bartlett factor, which allows any real `nu`, whereas `pm.Wishart` casts it to int."""
        self.add_helper(BARTLETT_SOURCE)
        prefix = self.names.allocate(f"{name}_bartlett")
        for suffix in ("diagonal", "below"):
            self.names.allocate(f"{prefix}_{suffix}")
        return f'bartlett("{prefix}", {dim}, {format_float_literal(nu)}, shape={shape})'


def source(declarations: Sequence[Declaration]) -> str:
    script = PymcScript(declarations)
    script.add_declarations(declarations)
    return script.render_source("with pm.Model() as model:")

"""SciPy: the call that constructs a prior, and source that assigns a frozen distribution to each name."""

import math
from collections.abc import Sequence
from typing import cast

from ...distributions.base import CDF_STEP_TOLERANCE, MIN_STEP_RATIO, Distribution
from ...distributions.composite import Mixture, Transformed, Truncated
from ...distributions.families import Normal
from ...distributions.monotone import evaluate_chain
from ...distributions.prior import Prior
from ...errors import InputError
from ...numerics.bijectors import Link
from ...supports import IntegerRange
from ..constructs import can_truncate_natively, get_native, get_part_names, require_univariate
from ..declarations import Declaration, FixedVariable, Shape
from ..formulas import as_transformed, build_inverse, format_node
from ..script import PythonScript, format_link
from ..syntax import CallNode, NameNode, format_float_literal, render_node
from ..tables import build_compact_quantile_table, enumerate_masses

#: The error of a table in probability. The density is its derivative, and about 100 times less accurate.
TOLERANCE = 1e-7
#: An enumeration omits this much of each tail, which a cumulative sum in double precision cannot resolve.
OMITTED_TAIL_MASS = 1e-16

TRUNCATED_SOURCE = '''\
def truncated(base, lower, upper, moments):
    """`base`, given that it lies from `lower` to `upper`."""
    below, kept = base.cdf(lower), base.cdf(upper) - base.cdf(lower)

    class Truncated(stats.rv_continuous):
        def _pdf(self, x):
            return base.pdf(x) / kept

        def _cdf(self, x):
            return (base.cdf(x) - below) / kept

        def _ppf(self, p):
            return base.ppf(below + p * kept)

        def _sf(self, x):
            return (base.sf(x) - base.sf(upper)) / kept

        def _isf(self, p):
            return base.isf(base.sf(upper) + p * kept)

        def _stats(self):
            return moments

    return Truncated(a=lower, b=upper)()'''

MIXTURE_SOURCE = '''\
def mixture(weights, parts):
    """A draw from one of the parts, each chosen with the probability of its weight."""

    class Mixture(stats.rv_continuous):
        def _pdf(self, x):
            return sum(w * part.pdf(x) for w, part in zip(weights, parts))

        def _cdf(self, x):
            return sum(w * part.cdf(x) for w, part in zip(weights, parts))

        def _munp(self, order):
            return sum(w * part.moment(order) for w, part in zip(weights, parts))

        def _rvs(self, size=None, random_state=None):
            draws = [part.rvs(size, random_state) for part in parts]
            return np.choose(random_state.choice(len(parts), size, p=weights), draws)

    ends = np.array([part.support() for part in parts])
    return Mixture(a=ends.min(), b=ends.max())()'''

TRANSFORMED_SOURCE = '''\
def transformed(base, forward, inverse, slope, lower, upper, increasing):
    """The distribution of forward(x) for x from `base`. `slope` is the derivative of `inverse`."""
    cdf, sf = (base.cdf, base.sf) if increasing else (base.sf, base.cdf)
    ppf, isf = (base.ppf, base.isf) if increasing else (base.isf, base.ppf)

    class Transformed(stats.rv_continuous):
        @np.errstate(all="ignore")
        def _pdf(self, y):
            density = base.pdf(inverse(y))
            return np.where(density > 0, density * np.abs(slope(y)), 0.0)

        def _cdf(self, y):
            return cdf(inverse(y))

        def _sf(self, y):
            return sf(inverse(y))

        def _ppf(self, p):
            return forward(ppf(p))

        def _isf(self, p):
            return forward(isf(p))

    return Transformed(a=lower, b=upper)()'''

TABULATED_SOURCE = '''\
def tabulated(table, lower, upper, from_line, to_line, stretch, moments):
    """The distribution of from_line(spline(z)) for a standard Normal z. `stretch` is from_line's slope."""
    z, y, slope = np.array(table)

    def invert(at):
        """The z at which the spline reaches a value, and its slope there."""
        i = np.clip(np.searchsorted(y, at), 1, len(y) - 1)
        width, height = z[i] - z[i - 1], y[i] - y[i - 1]
        v, d0, d1 = (at - y[i - 1]) / height, slope[i - 1], slope[i]
        m = ((1 - v) * d0 - v * d1) * width / height / 2
        root = np.sqrt(m * m + v * (1 - v)) + abs(m)
        t = np.where(m > 0, v / (v + root), root / (root + 1 - v))
        bend = 1 + ((d0 + d1) * width / height - 2) * t * (1 - t)
        rise = d1 * t**2 + 2 * height / width * t * (1 - t) + d0 * (1 - t) ** 2
        return z[i - 1] + width * t, rise / bend**2

    class Tabulated(stats.rv_continuous):
        @np.errstate(all="ignore")
        def _pdf(self, x):
            at = np.clip(to_line(x), y[0], y[-1])
            score, rise = invert(at)
            return np.nan_to_num(stats.norm.pdf(score) / (rise * stretch(at)))

        @np.errstate(all="ignore")
        def _cdf(self, x):
            return stats.norm.cdf(invert(np.clip(to_line(x), y[0], y[-1]))[0])

        def _ppf(self, p):
            return from_line(spline(stats.norm.ppf(p), table))

        def _stats(self):
            return moments

        def _munp(self, order):
            scores = np.linspace(-8, 8, 100_001)
            weights = stats.norm.pdf(scores)
            return np.average(from_line(spline(scores, table)) ** order, weights=weights)

    return Tabulated(a=lower, b=upper)()'''

INTERPOLATED_SOURCE = '''\
def interpolated(table, moments, entropy):
    """A distribution on integers whose Normal score and log mass are straight between knots."""
    z, value, log_mass = np.array(table)

    class Interpolated(stats.rv_discrete):
        def _pmf(self, k):
            return np.exp(np.interp(k, value, log_mass))

        def _cdf(self, k):
            return stats.norm.cdf(np.interp(np.floor(k), value, z))

        def _sf(self, k):
            return stats.norm.sf(np.interp(np.floor(k), value, z))

        def _ppf(self, p):
            return np.ceil(np.interp(stats.norm.ppf(p), z, value))

        def _isf(self, p):
            return np.ceil(np.interp(stats.norm.isf(p), z, value))

        def _stats(self):
            return moments

        def _entropy(self):
            return entropy

        def _munp(self, order):
            scores = np.linspace(-12, 12, 1_000_001)
            return np.average(np.ceil(np.interp(scores, z, value)) ** order, weights=stats.norm.pdf(scores))

    return Interpolated(a=value[1], b=value[-1])()'''

BROADCAST_SOURCE = '''\
def broadcast(frozen, shape):
    """Independent copies of `frozen`, in an array of this shape."""
    return frozen.dist(*frozen.args, **{**frozen.kwds, "loc": np.full(shape, frozen.kwds.get("loc", 0))})'''

STEP_TOLERANCE_SOURCE = f'''\
def apply_step_tolerance(frozen):
    """`frozen`, except that a cdf within rounding error of a level counts as reaching it."""

    def find_quantile(inverse, q, sign):
        q = np.asarray(q, dtype=float)
        tolerance = {CDF_STEP_TOLERANCE} * np.minimum(q, 1 - q)
        step = frozen.pmf(inverse(q + sign * tolerance))
        return inverse(q + sign * np.fmin(tolerance, step / {MIN_STEP_RATIO}))

    class Tolerant(type(frozen)):
        def ppf(self, q):
            return find_quantile(frozen.ppf, q, -1)

        def isf(self, q):
            return find_quantile(frozen.isf, q, 1)

        def median(self):
            return self.ppf(0.5)

        def interval(self, confidence):
            tail = (1 - np.asarray(confidence)) / 2
            return self.ppf(tail), self.isf(tail)

    return Tolerant(frozen.dist, *frozen.args, **frozen.kwds)'''


def build_native_call(prior: Prior) -> CallNode | None:
    """Return the call that constructs exactly `prior` from SciPy's own distributions."""
    if (native := get_native(prior, "scipy")) and not native.needs_truncation:
        return CallNode(f"stats.{native.name}", **native.arguments)
    if isinstance(prior, Transformed) and isinstance(prior.domain, IntegerRange) and prior.is_increasing:
        call, shift = build_native_call(prior.base), int(evaluate_chain(prior.chain or (), 0.0))
        return call and CallNode(
            call.function, **{**call.keywords, "loc": shift + cast(int, call.keywords.get("loc", 0))}
        )
    if isinstance(prior, Truncated) and isinstance(prior.base, Normal):
        mu, sigma = prior.base.values
        a, b = ((bound - mu) / sigma for bound in prior.support())
        return CallNode("stats.truncnorm", a=a, b=b, loc=mu, scale=sigma)
    return None


class _ScipyScript(PythonScript):
    xp, ndtr, array_template = "np", "stats.norm.cdf", "np.array({})"

    def declare_prior(self, prior: Prior, name: str, label: str, shape: Shape) -> None:
        self.add_assignment(name, self._format_frozen(prior, name))
        if parts := get_part_names(prior):
            self.add_assignment(self.names.allocate(f"{name}_names"), render_node(list(parts)))
        if shape:
            if not isinstance(prior, Distribution):
                raise InputError(f"SciPy cannot broadcast a {type(prior).__name__}; use .rvs(size={shape})")
            self.add_helper(BROADCAST_SOURCE)
            self.add_assignment(name, f"broadcast({name}, {shape})")
        if isinstance(prior, Distribution) and prior.discrete:
            self.add_helper(STEP_TOLERANCE_SOURCE)
            self.add_assignment(name, f"apply_step_tolerance({name})")

    def _format_frozen(self, prior: Prior, name: str) -> str:
        if call := build_native_call(prior):
            return render_node(call)
        prior = require_univariate(prior, "SciPy")
        if not prior.discrete:
            return render_node(self._build_continuous_call(prior, name))
        if masses := enumerate_masses(prior, OMITTED_TAIL_MASS, digit_count=17):
            return render_node(CallNode("stats.rv_discrete", values=[row.tolist() for row in masses])) + "()"
        self.add_helper(INTERPOLATED_SOURCE)
        table, moments = NameNode(self.add_mass_table(name, prior)), _compute_moments(prior)
        return render_node(CallNode("interpolated", table, moments=moments, entropy=prior.entropy()))

    def _build_continuous_call(self, prior: Distribution, name: str) -> CallNode:
        if native := get_native(prior, "scipy"):
            self.add_helper(TRUNCATED_SOURCE)
            parent = CallNode(f"stats.{native.name}", **native.arguments)
            return CallNode("truncated", parent, *prior.support(), _compute_moments(prior))
        if (transformed := as_transformed(prior)) and (inverse := build_inverse(transformed)):
            self.add_helper(TRANSFORMED_SOURCE)
            base = NameNode(self._format_frozen(transformed.base, name))
            formulas = (format_node(node, {"x": "x"}, "scipy") for node in (transformed.expression, *inverse))
            functions = [NameNode(f"lambda x: {formula}") for formula in formulas]
            return CallNode("transformed", base, *functions, *prior.support(), transformed.is_increasing)
        if isinstance(prior, Truncated) and _has_exact_source(prior):
            self.add_helper(TRUNCATED_SOURCE)
            base = NameNode(self._format_frozen(prior.base, name))
            return CallNode("truncated", base, *prior.support(), _compute_moments(prior))
        if isinstance(prior, Mixture) and _has_exact_source(prior):
            self.add_helper(MIXTURE_SOURCE)
            components = [NameNode(self._format_frozen(each, name)) for each in prior.components]
            return CallNode("mixture", list(prior.weights), components)
        table = build_compact_quantile_table(prior, Normal(0, 1), TOLERANCE)
        knots = NameNode(self.add_quantile_table(name, table))
        self.add_helper(TABULATED_SOURCE)
        keywords = {
            "from_line": NameNode(f"lambda y: {self.format_quantile(table, 'y')}"),
            "to_line": NameNode(f"lambda x: {format_link(table.link, 'x', 'np.log', 'stats.norm.ppf')}"),
            "stretch": NameNode(f"lambda y: {_format_inverse_link_slope(table.link)}"),
            "moments": _compute_moments(prior),
        }
        return CallNode("tabulated", knots, table.lower, table.upper, **keywords)


def _compute_moments(prior: Distribution) -> list[float]:
    """Return the mean, variance, skewness and excess kurtosis. SciPy's sums stop early on a long tail."""
    return [float(moment) for moment in (prior.mean(), prior.var(), prior.skewness(), prior.kurtosis() - 3)]


def _has_exact_source(prior: Distribution) -> bool:
    if isinstance(prior, Mixture):
        return all(map(_has_exact_source, prior.components))
    return build_native_call(prior) is not None or (
        isinstance(prior, Truncated) and can_truncate_natively(prior) and _has_exact_source(prior.base)
    )


def _format_inverse_link_slope(link: Link) -> str:
    """Return the source of dx/dy in terms of y = link(x)."""
    if math.isfinite(width := link.upper - link.lower):
        return f"{format_float_literal(width)} * stats.norm.pdf(y)"
    return "np.exp(y)" if math.isfinite(link.lower) else "np.exp(-y)" if math.isfinite(link.upper) else "1.0"


def source(declarations: Sequence[Declaration]) -> str:
    script = _ScipyScript(declarations)
    for declaration in declarations:
        if not isinstance(declaration, FixedVariable):
            raise InputError(
                "SciPy has only independent distributions; "
                "export a model or a joint prior to stan, pymc or numpyro"
            )
        script.add_notes(declaration)
        script.add_fixed(declaration)
    return script.render_source()

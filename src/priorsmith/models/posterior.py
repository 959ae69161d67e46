"""Posteriors, in closed form for a conjugate pair and otherwise by quadrature, and their comparison."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..beliefs.breakpoints import MAX_BREAKS
from ..beliefs.expressions import PythonFunction
from ..distributions.arguments import as_float_values
from ..distributions.base import Distribution
from ..distributions.composite import Mixture, Truncated
from ..distributions.expectation import MAX_SOLVES, compute_scan_edges
from ..distributions.freeform import Freeform
from ..distributions.parametric import ParametricPrior
from ..distributions.peaks import find_local_maxima
from ..distributions.prior import Prior
from ..distributions.registry import as_prior, label_priors, strip_report_sources
from ..distributions.report import DeferredFigures, Report
from ..errors import ConvergenceError, InfeasibleError, InputError, PriorError
from ..formatting import TextTable, format_number, render_html_block
from ..numerics.arrays import Array, Values
from ..numerics.interpolation import Interpolant
from ..supports import Interval, Support
from .callable_likelihood import MIN_SAMPLE_COUNT, CallableLikelihood, compute_sample_count, detect_features
from .conjugate import ConjugateKernel, find_conjugate_kernel, update_vector_prior
from .likelihood import MAX_UNREDUCED_SIZE, DataLikelihood, LikelihoodLike, check_likelihood, read_sample
from .likelihood_domain import Likelihood, check_defined

#: A posterior and its log evidence.
type Update = tuple[Distribution, float]

#: The posterior mass that may lie on an interpolant's unresolved panels, such as the one at a jump.
MAX_UNRESOLVED_MASS = 1e-7
#: The prior mass in each tail in which a periodic likelihood is not searched for breaks and peaks.
UNSEARCHED_TAIL_MASS = 1e-15


def compute_posterior(
    prior: Prior | str,
    likelihood: LikelihoodLike,
    data: object = None,
    breaks: ArrayLike = (),
    power: float = 1.0,
) -> Prior:
    """Return the posterior, whose report holds the log evidence. `Prior.update` describes the arguments."""
    prior, size, sample = as_prior(prior), None, None
    check_likelihood(likelihood)
    declared = np.unique(as_float_values(breaks, "breaks")).tolist()
    if not all(map(math.isfinite, declared)) or len(declared) > MAX_BREAKS:
        raise InputError(f"breaks must be at most {MAX_BREAKS} finite numbers, not {breaks!r:.60}")
    if not isinstance(power, float | Real) or not 0 <= power <= 1:
        raise InputError(f"power must be a number from 0 to 1 (0.5 for 50%), but it is {power!r:.60}")
    if not isinstance(prior, Distribution):
        posterior, log_evidence, size = update_vector_prior(prior, likelihood, data, power)
    elif isinstance(likelihood, str):
        discounted = sample = read_sample(likelihood, data)
        if power != 1:
            discounted = replace(sample, weights=power * sample.weights, log_offset=power * sample.log_offset)
        size = sample.size
        posterior, log_evidence = (
            _update_by_formula(prior, discounted, declared) if size * power else (prior, 0.0)
        )
    else:
        function = CallableLikelihood(likelihood, data, prior.ppf([0.1, 0.3, 0.5, 0.7, 0.9]), power or 1.0)
        posterior, log_evidence = _update_by_function(prior, function, declared) if power else (prior, 0.0)
    model = " ".join(likelihood.split()) if isinstance(likelihood, str) else "a Python function"
    figures: Mapping[str, float] = {} if size is None else {"observations": size}
    if sample and size and isinstance(prior, Distribution):
        figures = DeferredFigures(partial(_compute_figures, prior.with_report(None), sample, log_evidence))
    notes = [f"The likelihood is {model}{'' if power == 1 else f', to the power {float(power):g}'}."]
    if isinstance(prior, Mixture) and isinstance(posterior, Mixture):
        before, after = (", ".join(f"{weight:.3g}" for weight, _ in m.flatten()) for m in (prior, posterior))
        notes.append(f"The data changed the components' weights from {before} to {after}.")
    title = f"Posterior: {posterior}" if _has_text_form(posterior) else f"Posterior under {model}"
    sources = {"prior": strip_report_sources(prior)}
    return posterior.with_report(Report("update", title, (), figures, tuple(notes), sources, log_evidence))


def _has_text_form(prior: Prior) -> bool:
    if isinstance(prior, Mixture):
        return all(map(_has_text_form, prior.components))
    return isinstance(prior, ParametricPrior | Truncated)


def _compute_figures(prior: Distribution, sample: DataLikelihood, log_evidence: float) -> dict[str, float]:
    from .predictive import compute_tail_probability  # Imported on demand, for start-up time.

    figures = {"log evidence": log_evidence, "observations": sample.size}
    # The posterior stands even if the predictive distribution is beyond the limits of its quadrature.
    with contextlib.suppress(PriorError):
        if (probability := compute_tail_probability(prior, sample)) is not None:
            figures["tail probability"] = probability
    return figures


def _update_components(prior: Distribution, update: Callable[[Distribution], Update]) -> Update:
    """Apply `update` to each component of a mixture, and multiply its weight by its evidence."""
    if not isinstance(prior, Mixture):
        return update(prior)
    results, errors = [], []
    for weight, component in zip(prior.weights, prior.components, strict=True):
        try:
            results.append(_update_components(component, update) if weight else (component, -math.inf))
        except InfeasibleError as error:  # The data rule this component out, so it keeps a weight of 0.
            results.append((component, -math.inf))
            errors.append(error)
    posteriors, log_evidences = zip(*results, strict=True)
    log_weights = np.log(prior.weights) + log_evidences
    if (log_evidence := float(np.logaddexp.reduce(log_weights))) == -math.inf:
        raise errors[0]
    weights = np.exp(log_weights - log_weights.max())
    return Mixture(posteriors, weights / weights.sum()), log_evidence


def _update_conjugate(prior: Distribution, kernel: ConjugateKernel, sample: DataLikelihood) -> Update | None:
    """Update a conjugate prior, or a mixture or truncation of such priors. Return None for any other."""
    if isinstance(prior, Mixture):
        results = {id(part): _update_conjugate(part, kernel, sample) for _, part in prior.flatten()}
        updates = {key: result for key, result in results.items() if result}
        return _update_components(prior, lambda part: updates[id(part)]) if all(results.values()) else None
    try:
        if isinstance(prior, Truncated):
            if not (result := _update_conjugate(prior.base, kernel, sample)):
                return None
            truncated = Truncated(result[0], prior.lower, prior.upper)
            return truncated, result[1] + truncated.log_mass - prior.log_mass
        updated = kernel.update(prior)
    except InputError:
        return None  # The data are impossible or extreme, which quadrature handles or reports.
    if updated is None:
        return None
    posterior, x = updated
    log_evidence = float(sample.evaluate_scalar(x) + prior.logpdf(x) - posterior.logpdf(x))
    return (posterior, log_evidence) if math.isfinite(log_evidence) else None


@np.errstate(all="ignore")
def _update_by_formula(
    prior: Distribution, sample: DataLikelihood, declared: list[float], is_checked: bool = False
) -> Update:
    """Update with a likelihood in text form, whose breaks and peaks follow from its formulas."""
    if (kernel := find_conjugate_kernel(sample)) and (result := _update_conjugate(prior, kernel, sample)):
        return result
    bounds, is_periodic = prior.support(), sample.is_periodic
    if is_periodic:
        bounds = float(prior.ppf(UNSEARCHED_TAIL_MASS)), float(prior.isf(UNSEARCHED_TAIL_MASS))
    try:
        breaks, centers = sample.find_breaks(*bounds), np.unique(sample.find_seeds(*bounds))
    except InputError:
        raise _build_peak_limit_error(sample) from None
    if not is_checked:
        check_defined(prior, sample, [*breaks, *declared])
    if isinstance(prior, Mixture):
        return _update_components(prior, lambda part: _update_by_formula(part, sample, declared, True))
    seeds = centers.tolist()
    if centers.size > min(sample.size, sample.y.size) or is_periodic:
        # One observation has several centers, whose peaks are separated only by a seed between them.
        seeds += (centers[1:] / 2 + centers[:-1] / 2).tolist()
    if is_periodic:
        sample_count = compute_sample_count(sample.y.size)
        seeds += detect_features(sample, prior, compute_scan_edges(prior), breaks, sample_count)[1]
    # A periodic likelihood has further breaks beyond `bounds`, so its support cannot be reduced.
    support = prior.domain if is_periodic else _reduce_support(prior.domain, sample, breaks)
    return _update_by_quadrature(prior, sample, support, [*breaks, *declared], seeds)


def _build_peak_limit_error(sample: DataLikelihood) -> InputError:
    return InputError(
        f"{sample.model.text} has more than {MAX_BREAKS} peaks or breaks where the prior has mass. "
        "Use a prior with lighter tails, or Truncated(prior, lower=..., upper=...)"
    )


def _reduce_support(support: Support, likelihood: DataLikelihood, breaks: list[float]) -> Support:
    """Return an interval without the outer segments on which the likelihood is zero."""
    if not breaks or support.discrete:
        return support
    edges = np.array([support.lower, *breaks, support.upper])
    probes = edges[:-1] / 2 + edges[1:] / 2
    for end, direction in ((0, -1.0), (-1, 1.0)):
        if math.isinf(probes[end]):
            probes[end] = breaks[end] + direction * (1 + abs(breaks[end]))
    kept = np.flatnonzero(likelihood(probes) > -np.inf)
    return Interval(float(edges[kept[0]]), float(edges[kept[-1] + 1])) if kept.size else support


@np.errstate(all="ignore")
def _update_by_function(
    prior: Distribution, function: CallableLikelihood, declared: list[float], is_checked: bool = False
) -> Update:
    """Update with a Python function, which is scanned over the prior and then over each posterior."""
    breaks, seeds = detect_features(
        function, prior, compute_scan_edges(prior), declared, function.sample_count
    )
    if not is_checked:
        check_defined(prior, function, breaks)
    if isinstance(prior, Mixture):
        return _update_components(prior, lambda part: _update_by_function(part, function, declared, True))
    seeds += function.get_data_seeds(*prior.support())
    for _ in range(MAX_SOLVES):
        result = _update_by_quadrature(prior, function, prior.domain, breaks, [*seeds, *breaks])
        # Quantiles at Normal scores -3 to 3, extrapolated to 8: exact tails would need a much finer mesh.
        x, steps = result[0].ppf(special.ndtr(np.arange(-3.0, 4.0))), np.array([2.0, 5.0])
        edges = np.concatenate([x[0] - (x[1] - x[0]) * steps[::-1], x, x[-1] + (x[-1] - x[-2]) * steps])
        if function.sample_count == MIN_SAMPLE_COUNT:
            edges = edges[[0, 2, 5, 8, 10]]  # An expensive function gets grids between scores 0, 3 and 8.
        extended, peaks = detect_features(function, prior, edges[None], breaks, function.sample_count)
        if len(extended) == len(breaks):
            return result
        breaks, seeds = extended, seeds + peaks
    raise ConvergenceError(
        f"each of {MAX_SOLVES} scans detected more jumps or peaks of {function.name}; pass them as breaks="
    )


def _update_by_quadrature(
    prior: Distribution, likelihood: Likelihood, support: Support, breaks: list[float], seeds: list[float]
) -> Update:
    breaks = sorted({x for x in breaks if prior.domain.lower < x < prior.domain.upper})
    sample = likelihood if isinstance(likelihood, DataLikelihood) else None

    def compute_log_joint(x: Array) -> Values:
        return prior.logpdf(x) + likelihood(x)

    midpoints = [a / 2 + b / 2 for a, b in pairwise(breaks)]
    if not (hints := find_local_maxima(compute_log_joint, support, [prior], [*seeds, *midpoints])):
        advice = (
            ". Your function returned -inf at every point tried. If it takes the log of a density, that may "
            "have underflowed: use a logpdf. If it is finite only on a narrow range, pass its ends as breaks="
        )
        raise InfeasibleError(
            "the data are impossible for every x that the prior allows, so there is no posterior. "
            f"The prior lies on {prior.domain}{'' if sample else advice}"
        )
    terms = prior.terms if isinstance(prior, Freeform) else [(1.0, prior)]
    log_normalizer = prior.log_normaliser if isinstance(prior, Freeform) else 0.0
    # An earlier likelihood's interpolant is merged into the new one, so a chain of updates does not grow.
    tables = [(weight, term) for weight, term in terms if isinstance(term, Interpolant)]
    kept = [term for term in terms if term not in tables]
    cached = likelihood if sample and sample.y.size <= MAX_UNREDUCED_SIZE else memoize_function(likelihood)
    # With its maximum shifted to about 0, a log density as low as -1e9 is normalized to full precision.
    shift = float(np.max(compute_log_joint(np.array(hints)))) + log_normalizer

    def log_likelihood(x: Array) -> Array:
        return sum((weight * table(0.0, x) for weight, table in tables), cached(x)) - shift

    function = PythonFunction(log_likelihood, (*breaks, *(prior.breaks() if tables else ())))
    try:
        posterior = Freeform.from_terms([*kept, (1.0, function)], support, hints)
    except InputError as error:  # The error about the user's function is more specific than its wrapper.
        raise error.__cause__ if isinstance(error.__cause__, InputError) else error from None
    except ConvergenceError as error:
        raise _build_peak_limit_error(sample) if sample and sample.is_periodic else error from None
    for _, table in tables:
        _check_resolved(table, posterior)
    return posterior, posterior.log_normaliser + shift - log_normalizer


def _check_resolved(table: Interpolant, posterior: Distribution) -> None:
    """Reject a posterior with mass where the interpolant of an earlier likelihood is unresolved."""
    panels, edges = np.flatnonzero(~(table.smooth_panel_mask | table.mesh.enumerated_mask)), table.mesh.edges
    if np.sum(posterior.cdf(edges[panels + 1]) - posterior.cdf(edges[panels])) > MAX_UNRESOLVED_MASS:
        raise ConvergenceError(
            "these data lie where the earlier posterior has negligible mass, and its likelihood was not "
            "stored accurately. Update the first prior with all the data at once"
        )


def memoize_function(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Return `function` with one evaluation a point, since a refined mesh keeps most of its nodes."""
    points, values = np.empty(0), np.empty(0)

    def evaluate_cached(x: Array) -> Array:
        nonlocal points, values
        if (new := np.setdiff1d(x, points)).size:
            indices = points.searchsorted(new)
            points, values = np.insert(points, indices, new), np.insert(values, indices, function(new))
        return values[points.searchsorted(x)]

    return evaluate_cached


class PosteriorComparison(dict[str, Distribution]):
    """Posteriors by the label of their prior. It prints as a table."""

    @property
    def bayes_factors(self) -> dict[str, float]:
        """Each prior's evidence over the greatest, so 1 marks the prior that predicted the data best."""
        best = max(posterior.log_evidence for posterior in self.values())
        return {label: math.exp(posterior.log_evidence - best) for label, posterior in self.items()}

    def to_dict(self) -> dict[str, dict[str, float]]:
        """Return the numbers of the table, by label."""
        factors = self.bayes_factors
        return {
            label: {
                "mean": posterior.mean(),
                "sd": posterior.std(),
                **dict(zip(("5%", "50%", "95%"), posterior.ppf([0.05, 0.5, 0.95]).tolist(), strict=True)),
                "log evidence": posterior.log_evidence,
                "Bayes factor": factors[label],
            }
            for label, posterior in self.items()
        }

    def table(self) -> TextTable:
        """Return one row for each prior: its posterior's summary, and its evidence."""
        rows = []
        for label, row in self.to_dict().items():
            sd = row["sd"]
            scales = sd, 0.0, sd, sd, sd, 1.0, 0.0  # One for each column of `to_dict`.
            rows.append([label, *map(partial(format_number, digits=4), row.values(), scales, strict=True)])
        return TextTable(["prior", *row], rows)

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the priors beside their posteriors. `ax=` takes a pair of axes."""
        from ..plots.derived import plot_posteriors

        return plot_posteriors(self, *args, **options)

    def __repr__(self) -> str:
        return self.table().render_text()

    def _repr_html_(self) -> str:
        return render_html_block("Posteriors from the same data", self.table())


def compare_posteriors(
    priors: Mapping[str, Prior | str] | Iterable[Prior | str],
    likelihood: LikelihoodLike,
    data: object = None,
    *,
    power: float = 1.0,
    breaks: ArrayLike = (),
) -> PosteriorComparison:
    """Return the posterior of each prior on the same data, as a sensitivity analysis.

    Args:
        priors: Priors in one variable or their text forms, in a list or by label.
        likelihood: As for `Prior.update`.
        data: The observations.
        power: As for `Prior.update`.
        breaks: As for `Prior.update`.

    Returns:
        The posteriors by label. It prints as a table with the evidence for each prior, and has `plot()`.
    """
    posteriors = PosteriorComparison()
    for label, prior in label_priors(priors, "compare_posteriors").items():
        try:
            posterior = compute_posterior(prior, likelihood, data, breaks, power)
        except PriorError as error:
            raise type(error)(t"with the prior {label}: {error}") from None
        if not isinstance(posterior, Distribution):
            raise InputError(f"compare_posteriors takes priors in one variable, not {label}")
        posteriors[label] = posterior
    return posteriors

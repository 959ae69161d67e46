"""`suggest`: run the methods and families that suit a support, and rank their results."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from ...api.fit import fit
from ...api.maxent import maxent
from ...api.smooth import smooth
from ...beliefs.constraints import Belief
from ...beliefs.forms import SupportLike, parse_support
from ...beliefs.parser import BeliefsLike, parse_beliefs
from ...beliefs.statistics import Mode, Probability, Quantile
from ...beliefs.tokens import format_spelling_hint
from ...diagnostics.maxent import explain_maxent_failure
from ...diagnostics.recommendations import run_smooth
from ...distributions import families
from ...distributions.base import Distribution
from ...distributions.composite import Mixture, ZeroInflated
from ...distributions.families import FAMILIES, Family
from ...distributions.parametric import ParametricPrior
from ...distributions.registry import as_prior
from ...errors import ConvergenceError, InputError, NoOptimumError, PriorError, RecommendedCall, name_option
from ...methods.fit import solve_fit
from ...methods.fit.request import format_partial_family
from ...methods.maxent import solve_maxent
from ...methods.result import Status
from ...numerics.arrays import Array
from ...supports import REAL_LINE, FiniteSet, Support
from .kinds import KINDS, QuantityKind, find_kind
from .table import QUESTION_LEVELS, Suggestion, Suggestions, format_percent

#: Among candidates with equally many parameters, these come first, in this order.
PREFERRED_NAMES = (
    *("Normal", "Beta", "LogNormal", "Gamma", "Weibull", "InverseGamma", "StudentT", "SkewNormal"),
    *("Logistic", "Exponential", "HalfNormal", "Poisson", "Binomial", "NegativeBinomial", "BetaBinomial"),
)
#: Each candidate costs a fit, and these add no kind of tail to the others, so only `only=` selects them.
ON_REQUEST_NAMES = ("ChiSquared", "LogLogistic", "Frechet", "Kumaraswamy", "ExGaussian", "AsymmetricLaplace")
#: With too few beliefs to fit a StudentT's `nu`, it is fixed to give heavy tails with a finite variance.
ROBUST_NU = 4.0
#: The most rows that one plot can distinguish, and the most among them that miss a belief.
MAX_ROWS, MAX_INEXACT_ROWS = 7, 3
#: With several exact rows, a row with a larger residual than this is omitted.
MAX_RESIDUAL = 0.1
#: A family with a smaller residual than this is converging to a limit, which is another row.
LIMIT_RESIDUAL = 1e-5
#: Two priors are duplicates if their quantiles agree to this fraction of their range.
DUPLICATE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Candidate:
    """A `method`, and for "fit" a `family` with `fixed` parameters that may be `truncated` to the support."""

    method: str
    family: type[Family] | None = None
    fixed: Mapping[str, float] = field(default_factory=dict)
    truncated: bool = False

    @property
    def name(self) -> str:
        return "truncated " * self.truncated + (self.family.__name__ if self.family else self.method)

    @property
    def parameter_count(self) -> float:
        return len(self.family.declared) - len(self.fixed) if self.family else math.inf

    def describe_assumptions(self, support: Support, beliefs: Sequence[Belief] = ()) -> str:
        if self.family:
            return self.family.story.assumes + (f" It is truncated to {support}." if self.truncated else "")
        if self.method == "maxent":
            has_steps = any(isinstance(belief.statistic, Quantile | Probability) for belief in beliefs)
            jumps = ", so it can jump at the values that you named" if has_steps else ""
            return f"Nothing more: it is as flat as the beliefs allow{jumps}."
        bound_count = math.isfinite(support.lower) + math.isfinite(support.upper)
        base = ("a Normal", "a LogNormal", "a Normal on the probit scale")[bound_count]
        rounded = " It is rounded to whole numbers." if support.discrete else ""
        return f"The density is smooth, and as near to {base} as the beliefs allow.{rounded}"

    def build_call(self, beliefs: Sequence[Belief], support: Support, *, closest: bool) -> RecommendedCall:
        domain = str(support) if self.truncated or (not self.family and support != REAL_LINE) else None
        family = format_partial_family(self.family, self.fixed) if self.family else None
        return RecommendedCall(self.method, tuple(map(str, beliefs)), domain, family, closest)

    def solve(self, beliefs: Sequence[Belief], support: Support) -> Distribution | None:
        """Return the prior, which for a family may be the closest member, or None if there is no optimum."""
        if self.family:
            with contextlib.suppress(PriorError):
                domain = support if self.truncated else None
                fitted = solve_fit(self.family, self.fixed, beliefs, domain, closest=True, approximate=True)
                return fitted.value
            return None
        if self.method == "smooth":
            return run_smooth(beliefs, support).value
        result = solve_maxent(beliefs, support)
        if result.status in (Status.INFEASIBLE, Status.NOT_CONVERGED):
            raise explain_maxent_failure(result, support)
        return result.value


def suggest(
    *beliefs: BeliefsLike, support: SupportLike = None, about: str | None = None, only: str | None = None
) -> Suggestions:
    """Return ranked candidate priors from `maxent`, `smooth` and the families that suit the support.

    Those that meet every belief come first, and the simplest among them. Each row gives its largest
    residual, what it assumes beyond them and what it implies. Where the exact ones disagree widely,
    `.question` is what to ask next.

    Args:
        *beliefs: What you know.
        support: The possible values. The default is that of `about`, or else the real line.
        about: The kind of quantity, such as "scale" or "proportion". Without beliefs, the rows are the
            families that suit it, and why. With them, those families rank first among their equals.
        only: The name of one candidate, such as "Gamma" or "smooth", to compute without the rest.

    Returns:
        A sequence of rows, each with a usable `.prior`. It prints as a table and has `.plot()`.

    Raises:
        InputError: If a belief is unreadable, or the kind or candidate is unknown.
        InfeasibleError: If no distribution at all meets the beliefs.
        NoOptimumError: If they say too little for any candidate.

    Examples:
        >>> rows = suggest("median = 3", "P(2 < x < 5) = 90%", support="(0, inf)")
        >>> rows[0].name, rows[0].met
        ('LogNormal', True)
    """
    stated, kind = parse_beliefs(beliefs), None if about is None else find_kind(about)
    if not stated:
        option, names = name_option("about"), ", ".join(kind.name for kind in KINDS)
        if kind is None:
            raise InputError(t'state a belief such as "median = 3", or a kind with {option}: {names}')
        if support is not None or only is not None:
            raise InputError(t"advice for {option} alone is general; add a belief, or omit other options")
        return _list_examples(kind)
    if kind and kind.support is None:
        raise InputError(f"suggest takes beliefs about one number; for a {kind.name} omit them, or use fit")
    domain = kind.support if kind and kind.support and support is None else parse_support(support)
    equality_count = sum(belief.is_equality for belief in stated)
    if only is not None:
        return _rank_candidates(stated, domain, [_find_candidate(str(only), domain, equality_count)], kind)
    candidates = [c for c in _list_candidates(domain, equality_count) if c.name not in ON_REQUEST_NAMES]
    if any(isinstance(belief.statistic, Mode) for belief in stated):
        # Only a family can take a mode. If there is no family, the other methods raise the error.
        candidates = [candidate for candidate in candidates if candidate.family] or candidates
    return _rank_candidates(stated, domain, candidates, kind)


def _list_examples(kind: QuantityKind) -> Suggestions:
    rows = []
    for text, why in kind.choices.items():
        prior = as_prior(text)
        assert isinstance(prior, ParametricPrior | Mixture | ZeroInflated)
        rows.append(Suggestion(type(prior).__name__, prior, prior.story.assumes, why=why))
    hint = "The numbers are only examples. State some beliefs as well, to fit the families to them."
    title = f"Priors for {'an' if kind.name[0] in 'aeiou' else 'a'} {kind.name}"
    return Suggestions(title, tuple(rows), (), (kind.caution, hint) if kind.support else (kind.caution,))


def _list_candidates(support: Support, equality_count: int) -> list[Candidate]:
    """Return the candidates for `support` and `equality_count` equalities, the simplest first."""
    if isinstance(support, FiniteSet):
        return [Candidate("maxent")]
    fits = []
    for candidate in _iter_families(support):
        if candidate.parameter_count <= max(equality_count, 2):
            fits.append(candidate)
        elif candidate.family and any(parameter.name == "nu" for parameter in candidate.family.declared):
            fits.append(replace(candidate, fixed={"nu": ROBUST_NU}))
    ranks = {name: rank for rank, name in enumerate(PREFERRED_NAMES)}
    fits.sort(
        key=lambda c: (c.parameter_count, c.truncated, ranks.get("" if "nu" in c.fixed else c.name, math.inf))
    )
    return [*fits, Candidate("smooth"), Candidate("maxent")]


def _iter_families(support: Support) -> Iterator[Candidate]:
    """Yield the families that have `support`, are given it by fixed parameters, or are truncated to it."""
    lower, upper, discrete = support.lower, support.upper, support.discrete
    for family in FAMILIES.values():
        if family.widest == support:
            is_movable = any(parameter.role in ("bound", "whole") for parameter in family.declared)
            if not is_movable and family.build_example().domain == support:
                yield Candidate("fit", family)
    if math.isfinite(upper - lower) and not discrete:
        bounds = {"lower": lower, "upper": upper}
        yield from (Candidate("fit", family, bounds) for family in (families.Beta, families.Triangular))
    elif upper == math.inf and lower > 0 and not discrete:
        yield Candidate("fit", families.Pareto, {"scale": lower})
    elif upper == math.inf and lower in (0, 1) and discrete:
        yield Candidate("fit", families.Geometric, {"start": lower})
    elif lower == 0 and upper > 1 and discrete:
        yield from (Candidate("fit", f, {"n": upper}) for f in (families.Binomial, families.BetaBinomial))
    # Between two bounds a Beta replaces the Gamma, and from 0 the families above replace all but the Normal.
    continuous = (families.Normal, families.LogNormal, *([families.Gamma] if upper == math.inf else []))
    for base in (families.Poisson, families.NegativeBinomial) if discrete else continuous:
        if lower > base.widest.lower or (base is families.Normal and support != REAL_LINE):
            yield Candidate("fit", base, truncated=True)


def _find_candidate(name: str, support: Support, equality_count: int) -> Candidate:
    # A family with three parameters can be requested even with fewer equalities.
    by_name = {c.name: c for count in (3, equality_count) for c in _list_candidates(support, count)}
    for candidate in by_name.values():
        if candidate.name.casefold() == name.casefold():
            return candidate
    hint = format_spelling_hint(name, by_name)
    raise InputError(f"on {support} the candidates are {', '.join(by_name)}, not {name!r:.60}{hint}")


def _rank_candidates(
    beliefs: tuple[Belief, ...], support: Support, candidates: Sequence[Candidate], kind: QuantityKind | None
) -> Suggestions:
    reasons = {row.name: row.why for row in _list_examples(kind)} if kind else {}
    order = sorted(candidates, key=lambda c: (c.parameter_count, [*reasons, c.name].index(c.name)))
    rows: list[Suggestion] = []
    unsolved_names, error_notes = [], []
    # maxent is ranked last but runs first, since it detects a conflict.
    for candidate in reversed(order):
        try:
            prior = candidate.solve(beliefs, support)
        except (InputError, ConvergenceError) as error:
            error_notes.append(f"{candidate.name} gave no answer: {str(error).splitlines()[0]}")
            continue
        if prior is None or prior.report is None:
            unsolved_names.append(candidate.name)
            continue
        call = candidate.build_call(beliefs, support, closest=not prior.report.met)
        assumes = candidate.describe_assumptions(support, beliefs)
        rows.insert(0, Suggestion(candidate.name, prior, assumes, call, reasons.get(candidate.name, "")))
    if not rows:
        _raise_failure(beliefs, support, candidates)

    exact = _merge_duplicates([row for row in rows if row.met])
    unsolved_names += [row.name for row in rows if exact and not row.met and row.miss < LIMIT_RESIDUAL]
    # Merging precedes sorting, so the row that is kept has the fewest fitted parameters.
    inexact = _merge_duplicates([row for row in rows if not (row.met or row.name in unsolved_names)])
    inexact.sort(key=lambda row: row.miss)
    # The nonparametric methods keep their rows, however many families are exact.
    family_names = [row.name for row in exact if not {"smooth", "maxent"} & {row.name, *row.same_as}]
    omitted_names = family_names[MAX_ROWS - len(exact) + len(family_names) :]
    shown = [row for row in exact if row.name not in omitted_names]
    nearest = [row for row in inexact if row.miss < MAX_RESIDUAL or len(exact) < 2]
    nearest = nearest[: min(MAX_INEXACT_ROWS, MAX_ROWS - len(shown))]
    lists = {
        "Also meeting the beliefs": omitted_names,
        "Not meeting the beliefs": [f"{r.name} by {format_percent(r.miss)}" for r in inexact[len(nearest) :]],
        "With no best answer for these beliefs": unsolved_names[::-1],
    }
    notes = [f"{label}: {', '.join(names)}." for label, names in lists.items() if names]
    return Suggestions(f"Candidate priors on {support}", (*shown, *nearest), beliefs, (*notes, *error_notes))


def _merge_duplicates(rows: Sequence[Suggestion]) -> list[Suggestion]:
    """Return `rows` with each duplicate prior recorded in the `same_as` of its first occurrence."""
    unique: list[Suggestion] = []
    signatures: list[Array] = []
    for row in rows:
        assert isinstance(row.prior, Distribution)
        points = row.prior.ppf(QUESTION_LEVELS)
        # Different priors on integers can share their quantiles, but not the cdf at them.
        signature = np.append(points, row.prior.cdf(points) * np.ptp(points) if row.prior.discrete else [])
        for index, other in enumerate(signatures):
            if np.abs(signature - other).max() < DUPLICATE_TOLERANCE * np.ptp(points):
                unique[index] = replace(unique[index], same_as=(*unique[index].same_as, row.name))
                break
        else:
            unique.append(row)
            signatures.append(signature)
    return unique


def _raise_failure(beliefs: Sequence[Belief], support: Support, candidates: Sequence[Candidate]) -> NoReturn:
    """Raise the error of the most informative method, given that no candidate has a prior."""
    names = [candidate.name for candidate in candidates]
    if "smooth" in names or "maxent" in names:
        (smooth if "smooth" in names else maxent)(*beliefs, support=support)
    elif len(candidates) == 1 and (family := (only := candidates[0]).family):
        fit(family, *beliefs, support=support if only.truncated else None, closest=True, **only.fixed)
    raise NoOptimumError(f"there is no best prior from {', '.join(names)}; state another quantile, or the sd")

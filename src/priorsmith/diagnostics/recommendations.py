"""Calls to recommend in place of one that failed. Each is run first, so that it is known to work."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..beliefs.constraints import Belief
from ..beliefs.expressions import has_python_function
from ..beliefs.forms import parse_support
from ..beliefs.parser import parse_belief
from ..distributions.base import Distribution
from ..distributions.families import Family
from ..distributions.registry import parse_partial_family
from ..errors import Advice, InterfacePhrase, Message, PriorError, RecommendedCall, name_command
from ..methods.result import SolverResult
from ..supports import Support


def run_smooth(beliefs: Sequence[Belief], support: Support) -> SolverResult[Distribution, object]:
    """Run the smooth method with the maximum-entropy prior as its restart."""
    from ..methods.smooth import solve_smooth

    def find_restart(beliefs: Sequence[Belief], support: Support) -> Distribution | None:
        from ..methods.maxent import solve_maxent

        try:
            return solve_maxent(beliefs, support).value
        except PriorError:
            return None

    return solve_smooth(beliefs, support, find_restart)


def try_call(
    call: RecommendedCall, beliefs: Sequence[Belief], base: Distribution | None = None
) -> Distribution | None:
    """Return the prior that `call` gives, or None. Its texts stand for `beliefs` wherever they match."""
    # Only the method that is tried is loaded, which keeps a refusal quick.
    by_text = {belief.text.strip(): belief for belief in beliefs}
    try:
        stated = [by_text.get(text.strip()) or parse_belief(text) for text in call.beliefs]
        support = parse_support(call.support)
        if call.verb == "maxent":
            from ..methods.maxent import solve_maxent

            return solve_maxent(stated, support, base).value
        if call.verb == "smooth":
            return run_smooth(stated, support).value
        from ..methods.fit import solve_fit

        family, fixed = parse_partial_family(call.family or "")
        assert issubclass(family, Family)
        # Without `closest`, `approximate` skips the search for the nearest member, which is not needed here.
        domain, closest = support if call.support else None, call.closest
        return solve_fit(family, fixed, stated, domain, closest=closest, approximate=not closest).value
    except PriorError:
        return None


def recommend_call(
    text: Message,
    calls: Iterable[RecommendedCall],
    beliefs: Sequence[Belief],
    base: Distribution | None = None,
) -> list[Advice]:
    """Return the advice `text` with the first of `calls` that works, or nothing if none does."""
    call = next((call for call in calls if try_call(call, beliefs, base) is not None), None)
    return [] if call is None else [build_advice(text, call, beliefs, base)]


def build_advice(
    text: Message, call: RecommendedCall, beliefs: Sequence[Belief], base: Distribution | None = None
) -> Advice:
    """Return the advice `text` with `call`, which is only described if an argument has no text form."""
    has_function = any(has_python_function(belief.statistic.of) for belief in beliefs)
    if isinstance(base, Family | None) and not has_function:
        return Advice(text, replace(call, base=None if base is None else repr(base)), page="")
    texts = {belief.text.strip() for belief in beliefs}
    added = [part for part in call.arguments if part.strip() not in texts]
    python, shell = (
        ", ".join(["the same arguments", *added, *(option.render(interface) for option in call.options)])
        for interface in ("python", "shell")
    )
    arguments = InterfacePhrase(python, shell, "")
    return Advice(t"{text}: use {name_command(call.verb)} with {arguments}", page="")

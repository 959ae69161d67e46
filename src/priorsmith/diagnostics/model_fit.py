"""Errors for a model whose hyperparameters could not be fitted."""

from collections.abc import Sequence
from dataclasses import replace

from ..beliefs.constraints import Belief, get_positions
from ..distributions.joint.definitions import Hyperparameter
from ..errors import Advice, ConvergenceError, InfeasibleError, NoOptimumError, PriorError, name_option
from ..formatting import format_number, join_with_conjunction
from ..methods.model_fit.solver import ModelFailure, ModelFit
from ..methods.result import Status
from .conflicts import format_belief_list as format_belief_list

#: A message lists at most this many hyperparameters, and rows of the nearest fit.
MAX_LISTED_HYPERPARAMETERS, MAX_LISTED_ROWS = 12, 30


def explain_model_failure(
    status: Status,
    failure: ModelFailure,
    hyperparameters: Sequence[Hyperparameter],
    beliefs: Sequence[Belief],
    subjects: dict[str, str],
) -> PriorError:
    """Return the error for `failure`. `subjects` gives the text by which a belief names each free prior."""
    if status in (Status.UNBOUNDED, Status.NOT_UNIQUE):
        first, *others = (hyperparameters[index] for index in failure.indices)
        subject = subjects[first.quantity]
        is_location = status is Status.NOT_UNIQUE and first.parameter.role not in ("scale", "sd", "rate")
        example = f"median({subject}) = ..." if is_location else f"interval({subject}, 90%) = [..., ...]"
        if status is Status.UNBOUNDED:
            cause = f"no belief bounds {first.name}, so the entropy grows without limit"
        elif others:
            names = join_with_conjunction(
                [each.name for each in (first, *others)][:MAX_LISTED_HYPERPARAMETERS]
            )
            cause = f"the beliefs do not identify {names}: they can change together, with the same entropy"
        else:
            cause = f"the beliefs do not identify {first.name}: a range of values has the same entropy"
        advice = f'Add a belief such as "{example}", or give {first.parameter.name} a value in the model'
        return NoOptimumError(f"{cause}.", advice=[Advice(advice)])
    if status is Status.INFEASIBLE:
        assert failure.nearest is not None
        subject = (
            "no values of the hyperparameters meet"
            if hyperparameters
            else "the model has no free hyperparameter, and misses"
        )
        lines = [
            f"{subject} {format_belief_list(beliefs, failure.belief_indices)}.",
            _describe_fit(failure.nearest, hyperparameters),
        ]
        closest = name_option("closest", True, page="the closest fit")
        alternative = "" if failure.indices else t", or accept the nearest fit with {closest}"
        advice_list = [Advice(t"Revise a belief or the model{alternative}")]
        positions = get_positions(beliefs)
        return InfeasibleError(
            "\n".join(lines), {positions[i] for i in failure.belief_indices}, advice=advice_list
        )
    if not failure.belief_indices:
        return ConvergenceError("the search for the hyperparameters did not converge from any start")
    listed = format_belief_list(beliefs, failure.belief_indices)
    advice = "A rare event or a moment of a heavy tail has this effect; state a less extreme quantile"
    message = f"the simulation error of {listed} stays above the tolerance on the largest sample."
    return ConvergenceError(message, advice=[Advice(advice)])


def _describe_fit(fit: ModelFit, hyperparameters: Sequence[Hyperparameter]) -> str:
    pairs = list(zip(hyperparameters, fit.values, strict=True))
    values = [f"{each.name} = {format_number(value)}" for each, value in pairs[:MAX_LISTED_HYPERPARAMETERS]]
    heading = (
        f"The nearest fit has {', '.join(values)}{', ...' * (len(pairs) > len(values))}:\n" if pairs else ""
    )
    assert fit.report is not None
    rows = fit.report.rows
    if len(rows) > MAX_LISTED_ROWS:
        rows = tuple(row for row in rows if not row.met)[:MAX_LISTED_ROWS]
    omitted = f"\n({len(fit.report.rows) - len(rows)} more beliefs)" * (len(rows) < len(fit.report.rows))
    return heading + replace(fit.report, rows=rows).table().render_text() + omitted

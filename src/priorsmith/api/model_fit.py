"""`fit` for a model: the hyperparameters that meet beliefs about its quantities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..beliefs.expressions import get_variable_names
from ..beliefs.parser import BeliefsLike, parse_beliefs
from ..diagnostics.model_fit import explain_model_failure
from ..distributions.joint.base import quote_name
from ..distributions.joint.definitions import ConditionalPrior
from ..distributions.parametric import LOCATION_ROLES
from ..errors import InputError
from ..methods.model_fit.search import StageCallback
from ..methods.model_fit.solver import ModelFailure, solve_model_fit
from ..methods.result import Status

if TYPE_CHECKING:
    from ..models.model import Model

#: The time of a step grows with the product of the numbers of beliefs and hyperparameters.
MAX_MODEL_BELIEFS = 500
#: The ancestors of each quantity are kept, which takes memory in the square of their number.
MAX_MODEL_QUANTITIES = 2_000


def fit_model(
    model: Model,
    stated: Sequence[BeliefsLike],
    closest: bool = False,
    progress: StageCallback | None = None,
) -> Model:
    """Return `model` with its free hyperparameters fitted, and a report. `progress` receives each stage."""
    beliefs = parse_beliefs(stated, model.scope)
    if len(beliefs) > MAX_MODEL_BELIEFS:
        raise InputError(f"a model is fitted to at most {MAX_MODEL_BELIEFS} beliefs, not {len(beliefs):,}")
    for belief in beliefs:
        if any(part.is_of_every_pair for part in belief.components):
            raise InputError(f"{belief}: name the two quantities, as in {belief.components[0].kind}(a, b)")
    formulas = (part for belief in beliefs for part in belief.expressions)
    names = sorted({name for formula in formulas for name in get_variable_names(formula)})
    graph, hyperparameters = model.build_graph(names), model.hyperparameters
    subjects = {
        name: each.head if each.covariates else quote_name(name) for name, each in model.definitions.items()
    }
    subjects |= {d.origin: name for name, d in graph.definitions.items() if d.origin and d.origin != name}
    origins = {each.origin for each in graph.definitions.values()}
    unused = {
        each.quantity: index for index, each in enumerate(hyperparameters) if each.quantity not in origins
    }
    for name, index in unused.items():
        source = (definition := model.definitions[name]).source
        assert isinstance(source, ConditionalPrior)
        # With no belief, only a prior on a bounded support has a member of most entropy.
        is_bounded = source.family.widest.upper <= 1 or "n" in source.arguments or source.truncation
        if definition.covariates or not is_bounded:
            is_location = hyperparameters[index].parameter.role in LOCATION_ROLES
            status = Status.NOT_UNIQUE if is_location else Status.UNBOUNDED
            raise explain_model_failure(status, ModelFailure([index]), hyperparameters, beliefs, subjects)
    graph = model.build_graph([*names, *unused]) if unused else graph
    if (count := len(graph.definitions)) > MAX_MODEL_QUANTITIES:
        raise InputError(f"the beliefs depend on {count:,} quantities; the limit is {MAX_MODEL_QUANTITIES:,}")
    result = solve_model_fit(graph, beliefs, closest=closest, progress=progress or (lambda stage: None))
    if (failure := result.certificate) is None:
        assert result.value is not None and result.value.report is not None
        return model.with_hyperparameters(result.value.values).with_report(result.value.report)
    if result.status is Status.NOT_CONVERGED and failure.nearest:
        # If a quantity is undefined, the model's own evaluation raises the error that names it.
        measure = model.with_hyperparameters(failure.nearest.values).build_measure(names, 2**16)
        for part in (part for belief in beliefs for part in belief.components):
            measure.require_defined(part)
    raise explain_model_failure(result.status, failure, hyperparameters, beliefs, subjects)

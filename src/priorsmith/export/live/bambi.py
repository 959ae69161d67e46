"""Bambi's `Prior` objects. Bambi copies them, and calls their `dist` inside its PyMC model."""

import functools
from collections.abc import Sequence
from typing import Any

import bambi as bmb
import pymc as pm

from ...distributions.prior import Prior
from ...numerics.arrays import Values
from ..declarations import FixedVariable
from ..syntax import evaluate_node
from ..targets.bambi import build_named_call, get_term_name
from ..terms import split_named_vectors
from ..walk import build_declarations
from .pymc import create_variable
from .pymc_model import PymcModel


def build_priors(prior: Prior) -> Any:
    """Return a `bmb.Prior`, or a dict of them by name if `prior` has named quantities."""
    declarations = split_named_vectors(build_declarations({"x": prior}, "pymc"))
    if isinstance(declarations[0], FixedVariable) and not declarations[0].is_in_joint:
        if call := build_named_call(prior):
            return evaluate_node(call, {"bmb": bmb})
        return bmb.Prior(type(prior).__name__, dist=functools.partial(create_variable, prior))
    joint, names = PymcModel(declarations), [name for each in declarations for name in each.output_names]
    select = functools.partial(functools.partial, _select_quantity, joint, f"{joint.names[names[0]]}_joint")
    return {get_term_name(name, names): bmb.Prior("Joint", dist=select(name)) for name in names}


def _select_quantity(
    joint: PymcModel, prefix: str, quantity: str, name: str, dims: Sequence[str] | None = None
) -> Values:
    """Return the term `name` as one of the variables of `joint`, which are added once to each model."""
    model, key = pm.modelcontext(None), f"{prefix}::{joint.names.get_label(quantity)}"
    if key not in model.named_vars:
        with pm.Model(prefix):
            joint()
    return pm.Deterministic(name, model[key], dims=dims)

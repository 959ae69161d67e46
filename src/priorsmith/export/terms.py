"""What the formula interfaces, brms and Bambi, share: each prior belongs to a term of the user's formula."""

from collections.abc import Sequence
from dataclasses import replace

from ..beliefs.expressions import Variable, build_operation
from ..errors import InputError
from .constructs import get_part_names
from .declarations import Declaration, DerivedVariable, FixedVariable, list_names

UNUSED_QUANTITIES_NOTE = "Delete the entry of each quantity that is not in your formula; it is still sampled."


def split_named_vectors(declarations: Sequence[Declaration]) -> list[Declaration]:
    """Return `declarations` with each vector that has named parts as a joint prior of those terms."""
    result: list[Declaration] = []
    for each in declarations:
        if (
            each.is_in_joint
            or not isinstance(each, FixedVariable)
            or not (parts := get_part_names(each.prior))
        ):
            result.append(each)
            continue
        if each.shape:
            raise InputError(
                f"{each.name}: each part is one term, so it takes no shape; export it to stan or pymc"
            )
        vector = Variable(f"{each.name}_parts")
        result.append(replace(each, name=vector.name, is_auxiliary=True, is_in_joint=True))
        for index, part in enumerate(parts):
            result.append(DerivedVariable(part, build_operation("element", vector, index), is_in_joint=True))
    names = list_names(result)
    if len(set(names)) < len(names):
        raise InputError(f"two of the priors define {max(names, key=names.count)}; rename one")
    return result

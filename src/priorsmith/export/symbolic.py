"""Formulas that pass through NumPy code, so that a family's own conversions apply to a model's formulas."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..beliefs.expressions import Expression, NumberLiteral, Operation, build_operation

_OPERATION_NAMES = {
    **{name: name for name in ("exp", "expm1", "expit", "log", "log1p", "sqrt", "trunc")},
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "^",
    "negative": "neg",
    "absolute": "abs",
    "minimum": "min",
    "maximum": "max",
    "less": "<",
}
#: The right operand that leaves the left one unchanged.
_IDENTITIES = {"+": 0, "-": 0, "*": 1, "/": 1, "^": 1}


@dataclass(frozen=True)
class Symbol(NDArrayOperatorsMixin):
    """An unknown number. Equality is structural, and any use that needs its value raises `TypeError`."""

    expression: Expression

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth value")

    def __array__(self, *arguments: object, **keywords: object) -> Any:
        raise TypeError("a formula is not an array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: object) -> Any:
        if ufunc is np.square:
            return self**2
        if ufunc is np.hypot:
            return np.sqrt(operands[0] ** 2 + operands[1] ** 2)
        if method != "__call__" or keywords or not (operation := _OPERATION_NAMES.get(ufunc.__name__)):
            return NotImplemented
        nodes = [to_expression(operand) for operand in operands]
        if operation in _IDENTITIES and nodes[1] == NumberLiteral(_IDENTITIES[operation]):
            return operands[0]
        if operation in ("+", "*") and nodes[0] == NumberLiteral(_IDENTITIES[operation]):
            return operands[1]
        match operation, nodes:
            case "*", _ if NumberLiteral(0) in nodes:
                return 0.0
            case "/", [NumberLiteral(0), _]:
                return 0.0
            case "/", [NumberLiteral(1), Operation("/", (NumberLiteral(1), divisor))]:
                return Symbol(divisor)
        return Symbol(build_operation(operation, *nodes))


def to_expression(value: Any) -> Expression:
    return value.expression if isinstance(value, Symbol) else NumberLiteral(float(value))

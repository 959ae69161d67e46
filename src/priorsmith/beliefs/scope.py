"""The names of a model as a formula refers to them: calls, vectors and elements of vectors."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..errors import InputError
from .expressions import Expression, NumberLiteral, Operation, TextLiteral, Variable, get_variable_names
from .formulas import CONSTANTS, FUNCTIONS, OR, FormulaParser, NameResolver
from .printing import format_expression
from .tokens import format_spelling_hint, is_name


@dataclass(frozen=True, slots=True)
class Signature:
    """How a quantity is used.

    Attributes:
        length: The number of elements of a vector, or None for a scalar.
        is_exchangeable: Whether all elements have one distribution, so that any stands for the others.
    """

    covariates: tuple[str, ...] = ()
    length: int | None = None
    is_exchangeable: bool = True


class Scope(NameResolver):
    """The quantities of a model. In a belief, each call, element or vector sum is one scalar `Variable`."""

    def __init__(self, signatures: Mapping[str, Signature]) -> None:
        self.signatures = signatures
        #: In a definition, its covariates. Calls, elements and sums are then operations.
        self.covariates: tuple[str, ...] | None = None
        self._folded_names: dict[str, str | None] = {}
        for name in signatures:
            key = _fold_name(name)
            self._folded_names[key] = None if key in self._folded_names else name

    def enter_definition(self, covariates: tuple[str, ...] = ()) -> Scope:
        """Return the scope of the right side of a definition."""
        scope = copy.copy(self)
        scope.covariates = covariates
        return scope

    def __contains__(self, name: object) -> bool:
        return name in self.signatures or name in (self.covariates or ())

    def __iter__(self) -> Iterator[str]:
        yield from self.covariates or ()
        yield from self.signatures

    def __len__(self) -> int:
        return len(self.signatures) + len(self.covariates or ())

    def find_name(self, name: str) -> str | None:
        return (
            name if name in self else None if name in CONSTANTS else self._folded_names.get(_fold_name(name))
        )

    def takes_brackets(self, name: str) -> bool:
        signature = self.signatures.get(name)
        return bool(signature and (signature.covariates or signature.length))

    def parse_reference(self, parser: FormulaParser, name: str, position: int) -> Expression | None:
        is_call = parser.tokens[parser.index] == "("
        if name in (self.covariates or ()):
            return None
        # A scalar's own name may look like an element, as in a sheet or in draws from a sampler.
        indexed = name + "".join(parser.tokens[parser.index : parser.index + 3])
        if name not in self and indexed.endswith("]") and indexed in self:
            parser.index += 3
            return Variable(indexed)
        if is_call and not (name in self and self.signatures[name].covariates):
            if name.lower() not in FUNCTIONS and not self.find_name(name):
                functions = [key for key, signature in self.signatures.items() if signature.covariates]
                if hint := format_spelling_hint(name, functions):
                    parser.fail(f"unknown function {name[:40]!r}{hint}", position)
            if name.lower() != "sum":
                return None
        elif (name := self.find_name(name) or "") not in self.signatures:
            return None
        parser.columns = self if self.covariates is not None else self.enter_definition()
        if name in self and (self.signatures[name].covariates or not is_call):
            node = self._parse_quantity(parser, name, position)
        else:
            node = parser.parse_function_call(name, position)
        parser.columns = self
        return node if self.covariates is not None else self._reduce_to_scalar(parser, node, position)

    def _parse_quantity(self, parser: FormulaParser, name: str, position: int) -> Expression:
        node: Expression = Variable(name)
        if covariates := self.signatures[name].covariates:
            usage = f"{name} is a function; write {name}({', '.join(covariates)}) with a value for each"
            opener_index, tokens = parser.index, parser.tokens
            if not parser.accept("(") or tokens[parser.index] == ")":
                parser.fail(usage, position)
            arguments: dict[str, Expression] = {}
            while not arguments or parser.accept(","):
                key = covariates[len(arguments)] if len(arguments) < len(covariates) else ""
                if tokens[parser.index + 1] == "=" and is_name(tokens[parser.index]):
                    key, parser.index = tokens[parser.index], parser.index + 2
                if key not in covariates or key in arguments:
                    parser.fail(usage, position, parser.index + 1)
                arguments[key] = parser.parse_binary(OR)
            parser.expect_closer(opener_index)
            if len(arguments) < len(covariates):
                parser.fail(usage, position, parser.index)
            node = Operation("call", (TextLiteral(name), *(arguments[key] for key in covariates)))
        if parser.accept("["):
            opener_index = parser.index - 1
            node = Operation("element", (node, parser.parse_formula()))
            parser.expect_closer(opener_index)
        return node

    def _reduce_to_scalar(self, parser: FormulaParser, node: Expression, position: int) -> Expression:
        try:
            signature = self.infer_signature(node)
        except InputError as error:
            parser.fail(str(error), position, parser.index)
        if signature.length:
            text = format_expression(node)
            if not signature.is_exchangeable or (isinstance(node, Operation) and node.operation != "call"):
                message = f"{text} is a vector whose elements differ; name one, as in {text}[0], or use sum"
                parser.fail(message, position, parser.index)
            node = Operation("element", (node, NumberLiteral(0.0)))
        is_reference = isinstance(node, Operation)
        return Variable(format_expression(node), is_formula=True) if is_reference else node

    def infer_signature(self, node: Expression) -> Signature:
        """Return the length of the value of `node`, or raise `InputError` if its vectors do not match."""
        if isinstance(node, Variable) and node.name not in (self.covariates or ()):
            return self.signatures[node.name]
        if not isinstance(node, Operation):
            return Signature()
        parts = [self.infer_signature(argument) for argument in node.arguments]
        lengths = sorted({part.length for part in parts if part.length})
        match node:
            case Operation("call", (TextLiteral(name), *_)):
                if lengths:
                    raise InputError(f"the covariates of {name} are scalars, but one value here is a vector")
                return self.signatures[name]
            case Operation("sum", (vector,)):
                if not lengths:
                    raise InputError(f"sum needs a vector, but {format_expression(vector)} is a scalar")
                return Signature()
            case Operation("element", (vector, index)):
                if not parts[0].length or parts[1].length:
                    raise InputError(f"{format_expression(node)} needs a vector and a scalar index")
                if not get_variable_names(index):
                    validate_index(vector, index, parts[0].length)
                # One element makes a formula in the same vector asymmetric.
                return Signature(is_exchangeable=False)
        if len(lengths) > 1:
            raise InputError(f"vectors of lengths {lengths[0]} and {lengths[1]} cannot be combined")
        return Signature((), next(iter(lengths), None), all(part.is_exchangeable for part in parts))


def _fold_name(name: str) -> str:
    return " ".join(name.casefold().split())


def validate_index(vector: Expression, index: Expression, length: int) -> None:
    if not (isinstance(index, NumberLiteral) and index.value % 1 == 0 and 0 <= index.value < length):
        raise InputError(
            f"an index of {format_expression(vector)} is a constant whole number from 0 to {length - 1}, "
            f"not {format_expression(index)}"
        )

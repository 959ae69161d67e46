"""Model text to definitions: `name ~ family` and `name = formula`, with covariates or a length."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NoReturn

from ..beliefs.expressions import Expression, NumberLiteral
from ..beliefs.forms import CallArgument, CallForm, CallFormParser
from ..beliefs.formulas import FUNCTIONS, PRECEDENCE
from ..beliefs.limits import MAX_LIST_LENGTH, MAX_QUANTITIES
from ..beliefs.scope import Scope
from ..beliefs.tokens import END, TokenStream, is_name, strip_quotes
from ..distributions.composite.partial import derive_family, pop_truncation, unwrap_composite_form
from ..distributions.families import Family
from ..distributions.families.parameters import RangeCondition
from ..distributions.joint.definitions import ConditionalPrior, Definition, Source
from ..distributions.multivariate import MatrixFamily, VectorFamily
from ..distributions.prior import Prior
from ..distributions.registry import as_prior, find_prior_class
from ..errors import InputError, Message
from ..formatting import join_with_conjunction

#: A line that ends with one of these tokens, or starts with one, continues a definition.
_CONTINUATIONS = frozenset({*PRECEDENCE, "=", "~"} - {"²", "³"})
_FAMILY_NAME = re.compile(r"[^\W\d](?:[\w\s'’]|(?<=\w)-)*")
_SYNTAX = "a definition is name ~ Family(...) or name = formula"


@dataclass(frozen=True)
class Statement:
    """A definition whose right side, from token `start` of `text` on, is still to be parsed."""

    head: Definition
    text: str
    start: int = 0
    is_random: bool = False

    def parse_definition(self, scope: Scope) -> Definition:
        try:
            parser = _DefinitionParser(
                self.text, MAX_LIST_LENGTH, scope.enter_definition(self.head.covariates)
            )
            parser.index = self.start
            return replace(self.head, source=parser.parse_source(self.is_random))
        except InputError as error:
            raise self.head.build_error(error) from None

    def find_multivariate_prior(self) -> Prior | None:
        """Return the prior on vectors or matrices that the right side states, whose entries need names."""
        if self.start and not self.is_random:
            return None
        with contextlib.suppress(InputError):
            stream = TokenStream(self.text, MAX_LIST_LENGTH)
            text = self.text[stream.get_span(self.start)[0] :]
            name, bracket, _ = text.removeprefix("ps.").partition("(")
            is_candidate = bracket and name.lower() not in FUNCTIONS and _FAMILY_NAME.fullmatch(name)
            if is_candidate and issubclass(find_prior_class(name), VectorFamily | MatrixFamily):
                return as_prior(text)
        return None

    def fail(self, message: Message) -> NoReturn:
        """Raise an `InputError` with the line, and a caret under the right side."""
        stream = TokenStream(self.text, MAX_LIST_LENGTH)
        try:
            stream.fail(message, self.start, len(stream.tokens) - 2)
        except InputError as error:
            raise self.head.build_error(error) from None


def iter_statement_texts(text: str) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each definition, without comments."""
    if len(text) > MAX_LIST_LENGTH:
        raise InputError(f"the model is {len(text):,} characters long; the limit is {MAX_LIST_LENGTH:,}")
    pieces: list[str] = []
    first_number, depth, last_token = 0, 0, END
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        stream = TokenStream(line, MAX_LIST_LENGTH)
        tokens, start = stream.tokens, 0
        for index, token in enumerate(tokens):
            is_last = token in ("#", END) or tokens[index : index + 2] == ["/", "/"]
            if (is_last or token == ";") and index > start:
                piece = tokens[start:index]
                is_open = depth > 0 or last_token in _CONTINUATIONS or piece[0] in _CONTINUATIONS
                if not (pieces and is_open and not start and (piece[0] == "~" or "~" not in piece)):
                    if pieces:
                        yield first_number, " ".join(pieces)
                    pieces, first_number, depth = [], number, 0
                pieces.append(stream.get_source(start, index))
                depth += sum((each in ("(", "[")) - (each in (")", "]")) for each in piece)
                last_token = piece[-1]
            if is_last:
                break
            start = index + 1 if token == ";" else start
    if pieces:
        yield first_number, " ".join(pieces)


def read_statement(text: str, location: str) -> Statement:
    """Parse the left side of a definition. `location` names its line in errors."""
    try:
        return _DefinitionParser(text, MAX_LIST_LENGTH, ()).parse_head(location)
    except InputError as error:
        raise InputError(t"{location}: {error}") from None


def is_prior_text(text: str, scope: Scope) -> bool:
    """Return whether `text` is a prior's text form rather than a formula."""
    name, bracket, _ = text.partition("(")
    name = name.strip().removeprefix("ps.")
    if name.lower() in FUNCTIONS or (name in scope and (not bracket or scope.takes_brackets(name))):
        return False
    if not _FAMILY_NAME.fullmatch(name):
        return False
    with contextlib.suppress(InputError):
        return bool(find_prior_class(name)) and (bool(bracket) or name.isidentifier())
    # A capital indicates a misspelled family, whose error message is the more useful.
    return bool(bracket) and name.isalpha() and name[0].isupper()


class _DefinitionParser(CallFormParser):
    def parse_head(self, location: str) -> Statement:
        name, covariates, length = self._parse_identifier(), list[str](), None
        if self.accept("("):
            if name in (*FUNCTIONS.values(), "ln"):
                self.fail(f"{name} is a built-in function; define the quantity itself, as in p = expit(a)", 0)
            while not covariates or self.accept(","):
                covariates.append(self._parse_identifier())
                if covariates[-1] in covariates[:-1]:
                    self.fail("this covariate is named twice", self.index - 1)
            self.expect_closer(1)
        if self.accept("["):
            first = self.index
            size = 0.0 if is_name(self.tokens[first]) else self.parse_constant()
            if size % 1 or not 1 <= size <= MAX_QUANTITIES:
                self.fail(f"the length of a vector is a whole number from 1 to {MAX_QUANTITIES:,}", first)
            length = int(size)
            self.expect_closer(first - 1)
        is_random = self.accept("~")
        if not (is_random or self.accept("=")):
            self.fail(f"expected ~ or = here; {_SYNTAX}")
        head = Definition(name, NumberLiteral(0.0), tuple(covariates), length, location=location)
        return Statement(head, self.text, self.index, is_random)

    def _parse_identifier(self) -> str:
        token = self.tokens[self.index]
        is_quoted = token[:1] == "`" and len(token) > 2
        if not is_quoted and (not is_name(token) or token in PRECEDENCE):
            self.fail(f"expected a name here; {_SYNTAX}, and a function is name(covariate) = formula")
        self.index += 1
        return strip_quotes(token) if is_quoted else token

    def is_form(self) -> bool:
        token, scope = self.tokens[self.index], self.columns
        assert isinstance(scope, Scope)
        return self.tokens[self.index + 1] == "(" and is_prior_text(f"{token}(", scope)

    def _parse_value(self) -> CallArgument:
        """The first argument of a composite may be a bare family, as in `Truncated(Normal, lower=0)`."""
        is_first = self.tokens[self.index - 1] == "("
        is_base = is_first and self.tokens[self.index - 2].lower().endswith(("truncated", "inflated"))
        return self.parse_form() if is_base and is_name(self.tokens[self.index]) else super()._parse_value()

    def parse_source(self, is_random: bool) -> Source:
        first, scope = self.index, self.columns
        assert isinstance(scope, Scope)
        text = self.text[self.get_span(first)[0] :]
        if not is_random:
            if is_prior_text(text, scope):
                self.fail("= takes a formula; write ~ before a prior", first - 1)
            formula = self.parse_formula()
            self.expect_end()
            return formula
        token = self.tokens[first]
        if token != END and not is_prior_text(text, scope) and (token in scope or token in FUNCTIONS):
            self.fail("~ takes a prior; write = before a formula", first - 1)
        form = self.parse_form()
        self.expect_end()
        try:
            return _build_prior_source(form, text)
        except InputError as error:
            self.fail(t"{error}", first, self.index)


def _has_formula(value: object) -> bool:
    if isinstance(value, CallForm):
        value = [*value.arguments, *value.keywords.values()]
    return any(map(_has_formula, value)) if isinstance(value, list) else isinstance(value, Expression)


def _build_prior_source(form: CallForm, text: str) -> Source:
    """Return the prior that `form` names, or its family if some parameters are formulas or left out."""
    has_formula = _has_formula(form)
    refusal = InputError(f"the parameters of {form.name} cannot differ from draw to draw")
    if not has_formula:
        try:
            return as_prior(text)
        except InputError as error:
            refusal = error
    try:
        inner, given, is_truncated, is_inflated = unwrap_composite_form(form, {}, text)
    except InputError:
        raise refusal from None
    base = find_prior_class(inner.name)
    if not (issubclass(base, Family) and all(isinstance(p.condition, RangeCondition) for p in base.declared)):
        raise refusal
    if is_truncated and _has_formula([given.get("lower"), given.get("upper")]):
        raise InputError("lower and upper of Truncated must be numbers")
    truncation = pop_truncation(given) if is_truncated else None
    family = derive_family(base, is_inflated, truncation)
    arguments = {
        name: value
        if isinstance(value, Expression)
        else NumberLiteral(float(family.get_parameter(name).validate_value(value, base.__name__)))
        for name, value in family.bind_arguments(inner.arguments, given).items()
    }
    free = _list_free_parameters(family, arguments)
    source = ConditionalPrior(base, arguments, free, is_inflated, truncation)
    return source.build_constant_prior() or source


def _list_free_parameters(family: type[Family], arguments: dict[str, Expression]) -> tuple[str, ...]:
    """Return the parameters that complete `arguments`, in the first parameterization that has them all."""
    names = family.resolve_synonyms(dict.fromkeys(arguments, 1.0)).keys()
    candidates = [
        [p for p in parameters if p.name not in names and p.default is None]
        for parameters in (family.declared, *(each.parameters for each in family.alternatives))
        if names <= {p.name for p in parameters}
    ]
    if not candidates:
        family.require_complete_parameters(arguments)
    free = candidates[0] if all(candidates) else []
    if integers := [
        p.name for p in free if isinstance(p.condition, RangeCondition) and p.condition.integer_only
    ]:
        raise InputError(
            f"{join_with_conjunction(integers)} of {family.__name__} must be given, as a whole number"
        )
    return tuple(p.name for p in free)

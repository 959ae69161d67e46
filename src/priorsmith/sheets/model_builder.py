"""Build a sheet's copula and model on its fixed priors, with each error at its location in the sheet."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..api.copula import fit_copula
from ..api.fit import fit
from ..beliefs.constraints import Belief
from ..beliefs.expressions import get_variable_names, substitute_variables
from ..beliefs.parser import parse_beliefs
from ..beliefs.printing import format_range, format_statistic
from ..beliefs.scope import Scope, Signature
from ..beliefs.statistics import Probability
from ..distributions.base import Distribution
from ..distributions.families import Uniform
from ..distributions.joint.copula import GaussianCopula
from ..distributions.prior import Prior
from ..errors import InfeasibleError, InputError, PriorError
from ..models.model import Model
from ..models.model_parser import Statement, iter_statement_texts, read_statement
from .model_rows import get_first_name, is_multivariate
from .specification import Sheet, SheetLine, SourceLocation, ValidationIssue, join_locations
from .summary import is_constant

#: The draws in which a build looks for a formula or a parameter that is undefined.
CHECK_DRAW_COUNT = 2000


class SheetModel:
    """The model and the copula of a sheet. The constructor parses them, and `fit` solves them.

    Attributes:
        issues: The lines that cannot be parsed.
        descriptions: Those of the definitions, by name.
    """

    def __init__(self, sheet: Sheet, priors: Mapping[str, Prior]) -> None:
        self.sheet = sheet
        self.issues: list[ValidationIssue] = []
        self.descriptions: dict[str, str] = {}
        self.model: Model | None = None
        self.copula: GaussianCopula | None = None
        scalars = {name: prior for name, prior in priors.items() if isinstance(prior, Distribution)}
        self._marginals = {name: prior for name, prior in scalars.items() if not is_constant(prior)}
        self._sources: dict[str, Prior | float] = {
            **priors,
            **{n: p.support()[0] for n, p in scalars.items() if is_constant(p)},
        }
        self._statements = dict(self._iter_statements())
        self._dependence: list[SheetLine] = []
        self._outcomes: list[SheetLine] = []
        self._dependent_names: set[str] = set()
        self._fitted_names: set[str] = set()
        try:
            self.model = Model(self._sources, *self._statements)
        except InputError as error:
            self._add_definition_issues(error)
            return
        for line in sheet.joint_beliefs if not self.issues else ():
            try:
                for text in restate_beliefs(line, self.model):
                    names = _find_dependent_names(parse_beliefs(text, self.model.scope), self._marginals)
                    (self._dependence if names else self._outcomes).append(replace(line, text=text))
                    self._dependent_names |= names
            except InputError as error:
                self.issues.append(ValidationIssue(line.location, error))

    def _iter_statements(self) -> Iterator[tuple[Statement, SourceLocation]]:
        """Yield each definition with its row. Its errors state their own location."""
        for line in self.sheet.definitions:
            texts = list(iter_statement_texts(line.text))
            for number, text in texts:
                parts = [line.location.text, f"line {number}" * (len(texts) > 1 or not line.location.text)]
                try:
                    statement = read_statement(text, ", ".join(filter(None, parts)))
                except InputError as error:
                    self.issues.append(ValidationIssue(SourceLocation("", line.location.row), error))
                    continue
                if line.description:
                    self.descriptions[statement.head.name] = line.description
                yield statement, SourceLocation("", line.location.row)

    def _add_definition_issues(self, first: InputError) -> None:
        """Add `first`, at which the model stopped, and every other definition that cannot be parsed."""
        heads = {
            each.head.name: Signature(each.head.covariates, each.head.length) for each in self._statements
        }
        scope = Scope({**(Model(self._sources).scope.signatures if self._sources else {}), **heads})
        is_reported = self.issues and not self._statements  # The model is empty because of those issues.
        issues = {} if is_reported else {str(first): ValidationIssue(SourceLocation(), first)}
        for statement, location in self._statements.items():
            try:
                statement.parse_definition(scope)
            except InputError as error:
                issues[str(error)] = ValidationIssue(location, error)
        self.issues += issues.values()

    def fit(self) -> None:
        """Fit the copula and then the model, or raise one error that lists the issues."""
        if self.issues or self.model is None:
            raise self.sheet.combine_issues(self.issues)
        model, closest = self.model, self.sheet.closest
        if self._dependence:
            joined = {name: prior for name, prior in self._marginals.items() if name in self._dependent_names}
            with self._locate_errors(self._dependence) as texts:
                self.copula = fit_copula(joined, *texts, closest=closest)
            rest = {name: source for name, source in self._sources.items() if name not in joined}
            model = Model(self.copula, rest, *self._statements)
        self._fitted_names = {each.quantity for each in model.hyperparameters}
        if self._outcomes or model.hyperparameters:
            with self._locate_errors(self._outcomes) as texts:
                model = fit(model, *texts, closest=closest)
        with self._locate_errors([]):
            model.draw(CHECK_DRAW_COUNT, rng=0)
        self.model = model if self._statements or self._outcomes else None

    def list_priors(self) -> dict[str, tuple[Prior, bool]]:
        """Return each prior that a definition gives, and whether it was fitted."""
        definitions = self.model.definitions if self.model else {}
        return {
            name: (definition.source, name in self._fitted_names)
            for name, definition in definitions.items()
            if isinstance(definition.source, Prior) and name not in self._sources
        }

    @contextlib.contextmanager
    def _locate_errors(self, lines: Sequence[SheetLine]) -> Iterator[list[str]]:
        """Yield the texts of `lines`, and restate an error at the locations of those that it is about."""
        try:
            yield [line.text for line in lines]
        except PriorError as error:
            indices = (isinstance(error, InfeasibleError) and error.conflict) or range(len(lines))
            location = join_locations([lines[index].location for index in indices] or [SourceLocation()])
            raise self.sheet.combine_issues([ValidationIssue(location, error)]) from None


def list_syntax_issues(sheet: Sheet) -> list[ValidationIssue]:
    """Return the issues that can be found before the priors are built, so that one error lists them all."""
    if any(is_multivariate(spec.family) for spec in sheet.specifications):
        return []  # Its entries have names that only the prior gives.
    return parse_model(sheet).issues


def parse_model(sheet: Sheet) -> SheetModel:
    """Return the unfitted model, with a placeholder for each parameter's prior."""
    stated = [spec.parameter for spec in sheet.specifications if not spec.is_placeholder]
    defined = {get_first_name(line.text) for line in sheet.definitions} - set(stated)
    names = stated + [issue.parameter for issue in sheet.issues]
    return SheetModel(sheet, {name: Uniform(0, 1) for name in names if name.strip() and name not in defined})


def restate_beliefs(line: SheetLine, model: Model) -> list[str]:
    """Return the texts of `line`, with its subject in place of x if it has one."""
    if not line.subject:
        return [line.text]
    subject, texts = model.parse_formula(line.subject), []
    for belief in parse_beliefs(line.text):
        statistic = belief.statistic
        given = statistic.given and substitute_variables(statistic.given, {"x": subject})
        renamed = replace(statistic, of=substitute_variables(statistic.of, {"x": subject}), given=given)
        texts.append(format_range(format_statistic(renamed), belief.lower, belief.upper))
    return texts


def _find_dependent_names(beliefs: Sequence[Belief], marginals: Mapping[str, Distribution]) -> set[str]:
    """Return the names in `beliefs` if they state the dependence between fixed priors, and else none."""
    statistic = beliefs[0].statistic
    if statistic.is_of_every_pair:
        if len(marginals) < 2:
            raise InputError(f"{statistic.kind} needs two parameters that have priors of their own")
        return set(marginals)
    names = {name for part in beliefs[0].expressions for name in get_variable_names(part)}
    is_pair = statistic.argument_count == 2 or (isinstance(statistic, Probability) and len(names) == 2)
    return names if is_pair and names <= marginals.keys() else set()

"""`build`, and the priors that it returns with their files, code and report."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..distributions.prior import Prior
from ..errors import InputError
from ..formatting import TextTable, render_html_block, truncate_middle
from ..targets import TARGETS
from .builder import ElicitedParameter, ProgressCallback, build_parameters
from .model_rows import separate_model
from .output import write_priors
from .read import read_sheet
from .specification import PriorSpecification, Sheet
from .summary import SUMMARY_HEADER, build_summary_row

if TYPE_CHECKING:
    from ..models.design.result import Design
    from ..models.meta_analysis.result import MetaAnalysis
    from ..models.model import ModelPart
    from .model_builder import SheetModel


class SheetPriors(Mapping[str, Prior]):
    """The priors of the file `source`, by parameter name. `parameters` also has the experts' judgments.

    `notes` name the encoding, unless it is UTF-8, and the unused parts of the sheet. `model` is the fitted
    `Model` and `copula` the joint prior of the dependent parameters, if the sheet has them.
    """

    def __init__(
        self, parameters: Iterable[ElicitedParameter], sheet: Sheet, joint: SheetModel | None = None
    ) -> None:
        self._joint = joint
        self.model, self.copula = (joint.model, joint.copula) if joint else (None, None)
        self.parameters = {parameter.name: parameter for parameter in parameters}
        self.source, self.title, self.notes = sheet.name, sheet.title, sheet.notes
        self.unread: Sequence[str] = ()  # The workbench builds a sheet in spite of such issues.
        self.evidence: Sequence[MetaAnalysis | Design] = ()  # Each gets a section of the report.
        self._input_paths: list[Path] = []

    def __getitem__(self, name: str) -> Prior:
        return self.parameters[name].prior

    def __iter__(self) -> Iterator[str]:
        return iter(self.parameters)

    def __len__(self) -> int:
        return len(self.parameters)

    def list_model_parts(self) -> list[ModelPart]:
        """Return what `Model` takes in its place, so that the sheet's dependence and formulas are kept."""
        if self.model or not self.copula:
            return [self.model or dict(self)]
        return [self.copula, {name: prior for name, prior in self.items() if name not in self.copula}]

    def code(self, target: str) -> str:
        """Return one block of code with all the priors, for a target that `Prior.code` takes."""
        from ..export import model_code

        if self.model:
            return self.model.code(target)
        if not self.copula:
            return model_code(dict(self), target)
        independent = {name: prior for name, prior in self.items() if name not in self.copula.names}
        return model_code({self.copula.names[0]: self.copula, **independent}, target)

    def html(self, target: str = "pymc", progress: ProgressCallback | None = None) -> str:
        """Return the report as one self-contained page, with each prior's code for `target`."""
        from .report import render_report

        heading = {"source": self.source, "title": self.title, "notes": self.notes, "unread": self.unread}
        sections = []
        if self._joint:
            from .model_report import build_model_sections

            sections = build_model_sections(self._joint, target, self.code)
        if self.evidence:
            from .evidence_report import build_evidence_section

            sections += map(build_evidence_section, self.evidence)
        return render_report(list(self.parameters.values()), target, progress, sections, **heading)

    def write(
        self, out: str | os.PathLike[str], to: str | None = None, progress: ProgressCallback | None = None
    ) -> list[Path]:
        """Write each prior, the report and, with `to`, the code. On failure, `out` is unchanged.

        An `InputError` is raised if that would replace a file that no build wrote, or one edited since.
        """
        files = {TARGETS[to.strip().casefold()].filename: code} if to and (code := self.code(to)) else {}
        priors = dict(self)
        for name, joint in (("model", self.model), ("copula", self.copula)):
            while name in map(str.casefold, priors):
                name += "_"
            priors |= {name: joint} if joint else {}
        return write_priors(out, priors, self.html(to or "pymc", progress), self._input_paths, files)

    def table(self) -> TextTable:
        """Return a row for each parameter: its prior, median and 90% interval. Outcomes follow."""
        rows = list(map(build_summary_row, self.parameters.values()))
        if self._joint:
            from .model_report import list_summary_rows

            rows += list_summary_rows(self._joint)
        cells = [[truncate_middle(cell, 60) for cell in row] for row in rows]
        return TextTable(SUMMARY_HEADER, cells, left_aligned_columns=(0, 1, 5))

    def __repr__(self) -> str:
        return "\n\n".join([self.table().render_text(), *self.notes])

    def _repr_html_(self) -> str:
        return render_html_block(self.title or f"Priors from {self.source}", self.table(), self.notes)


def build_sheet(
    sheet: Sheet, method: str | None = None, progress: ProgressCallback | None = None
) -> SheetPriors:
    """Build the priors of `sheet`, then its copula and its model."""
    sheet = separate_model(sheet)
    if not (sheet.definitions or sheet.joint_beliefs):
        return SheetPriors(build_parameters(sheet, method, progress), sheet)
    from .model_builder import SheetModel, list_syntax_issues  # Imported lazily for start-up time.

    parameters = build_parameters(
        replace(sheet, issues=sheet.issues + list_syntax_issues(sheet)), method, progress
    )
    joint = SheetModel(sheet, {parameter.name: parameter.prior for parameter in parameters})
    joint.fit()
    for name, (prior, is_fitted) in joint.list_priors().items():
        spec = PriorSpecification(name, description=joint.descriptions.pop(name, ""))
        parameters.append(ElicitedParameter(name, prior, [(spec, prior)], is_fitted=is_fitted))
    return SheetPriors(parameters, sheet, joint)


def build(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    to: str | None = None,
    family: str | None = None,
    closest: bool = False,
    method: str | None = None,
    evidence: Iterable[MetaAnalysis | Design | str | os.PathLike[str]] = (),
    encoding: str | None = None,
    progress: ProgressCallback | None = None,
) -> SheetPriors:
    """Build every prior in a CSV, xlsx or TOML sheet.

    Args:
        path: The sheet: beliefs, estimates, or experts' quantiles or roulette chips.
        out: A directory for `<parameter>.json` and `report.html`. Without it nothing is written.
        to: Also write the model's code for a target that `Prior.code` takes.
        family: Use the closest member of this family for each expert, overriding the sheet.
        closest: Wherever no family member, model or copula meets the beliefs, take the closest.
        method: How a parameter's experts are pooled: "linear" or "log". The default is the sheet's.
        evidence: Meta-analyses and designs, or their saved files, for further sections of the report.
        encoding: The encoding of a text file. By default it is detected.
        progress: Receives the number of priors built, their total and the last one's name.

    Returns:
        The priors by name, with `model`, `copula`, `code(target)`, `html()` and `write(out)`.

    Raises:
        PriorError: It lists every invalid row with its cause, and nothing has been written.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"build takes the path of a sheet, not a {type(path).__name__}")
    sheet = read_sheet(path, family=family, encoding=encoding)
    if closest:
        sheet.specifications = [replace(spec, closest=True) for spec in sheet.specifications]
        sheet.closest = True
    priors = build_sheet(sheet, method, progress)
    paths = [path]
    if evidence:
        from .evidence_report import read_evidence

        priors.evidence, evidence_paths = read_evidence(evidence)
        paths += evidence_paths
    priors._input_paths += [Path(each).expanduser().absolute() for each in paths]
    if out is not None:
        priors.write(out, to)
    return priors

"""The report as one self-contained page."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import jinja2

from ..distributions.base import Distribution
from ..distributions.report import ReportRow
from ..errors import PriorError
from ..export import model_code
from ..formatting import format_number
from ..targets import TARGETS
from .builder import ElicitedParameter, ProgressCallback
from .summary import SUMMARY_HEADER, build_summary_row, describe_assumptions, format_short_name, is_constant
from .svg import HEIGHT, ROW_HEIGHT, WIDTH, build_density_plot

LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)


class ReportSection(NamedTuple):
    """A template file that gets `context` as `section`. Its `rows` count among the report's beliefs."""

    template: str
    context: Mapping[str, object]
    rows: Sequence[ReportRow] = ()


def render_report(
    parameters: Sequence[ElicitedParameter],
    target: str,
    progress: ProgressCallback | None,
    extra_sections: Sequence[ReportSection] = (),
    **heading: object,
) -> str:
    """Return the page, with each prior's code for `target`. `heading` has its other variables."""
    sections = []
    for done_count, parameter in enumerate(parameters, start=1):
        sections.append(_build_section(parameter, target))
        if progress:
            progress(done_count, len(parameters), parameter.name)
    rows = [row for p in parameters for _, prior in p.judgments if prior.report for row in prior.report.rows]
    rows += [row for section in extra_sections for row in section.rows]
    heading |= {"extra_sections": extra_sections}
    target = TARGETS[key].title if (key := target.strip().casefold()) in TARGETS else target
    return render_page("report.html", sections=sections, rows=rows, target=target, **heading)


def render_page(template: str, **context: object) -> str:
    """Return a template that extends page.html, which takes `title` and `notes`."""
    return _create_environment().get_template(template).render(**context)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.loader, environment.undefined = jinja2.PackageLoader(__package__), jinja2.StrictUndefined
    environment.globals |= {"WIDTH": WIDTH, "HEIGHT": HEIGHT, "ROW_HEIGHT": ROW_HEIGHT}
    environment.globals["SUMMARY_HEADER"] = SUMMARY_HEADER
    environment.filters |= {
        "format_short_name": format_short_name,
        "describe_assumptions": describe_assumptions,
    }
    return environment


def _build_section(parameter: ElicitedParameter, target: str) -> dict[str, object]:
    prior, plot, statistics = parameter.prior, None, {}
    experts = {name: p for name, p in parameter.expert_priors.items() if isinstance(p, Distribution)}
    if isinstance(prior, Distribution) and not is_constant(prior):
        beliefs = prior.report.beliefs if prior.report else ()
        plot = build_density_plot({"": prior} | (experts if len(experts) > 1 else {}), beliefs)
        quantiles = dict(zip((f"{level:.0%}" for level in LEVELS), prior.ppf(LEVELS).tolist(), strict=True))
        spread = quantiles["95%"] - quantiles["5%"]
        for name, value in {"mean": prior.mean(), "sd": prior.std(), **quantiles}.items():
            statistics[name] = format_number(value, spread * (name != "sd"), digits=4)
    assumptions = describe_assumptions(prior, parameter.pooling)
    section: dict[str, object] = {"parameter": parameter, "plot": plot, "statistics": statistics}
    section |= {"summary": build_summary_row(parameter), "assumptions": assumptions}
    try:
        return section | {"code": model_code({parameter.name: prior}, target).rstrip(), "code_error": ""}
    except PriorError as error:
        return section | {"code": "", "code_error": error.render("page")}

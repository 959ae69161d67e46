"""Commands for elicitation sheets: build, pool, and the workbench that edits them."""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import priorsmith as ps

from ..errors import InputError
from .options import FILE_PATH, add_output_options, encoding_option, is_prior_path, read_prior
from .output import OutputOptions, print_text, show_spinner

#: The browser stores the work under the page's origin, so the default port is fixed.
DEFAULT_PORT = 8642
#: The thread switch interval in seconds. At Python's default of 5 ms, a request that releases the GIL many
#: times would stall while another thread builds candidates.
_SWITCH_INTERVAL = 2e-4
#: If standard error is not a terminal, progress is logged for a sheet with at least this many parameters.
_MIN_LOGGED_COUNT = 50
_SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".toml")

_pooling_option = click.option(
    "--method",
    type=click.Choice(["linear", "log"], case_sensitive=False),
    help="Pool experts by averaging their densities or their log densities. [default: a sheet's, or linear]",
)
group = click.Group()


@group.command("build", short_help="Make every prior in a sheet, with the model's code and a report.")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The directory for the priors and the report. Without it, the sheet is only checked and summarised.",
)
@click.option("--family", help="Use this family's closest member throughout, overriding the sheet.")
@click.option("--closest", is_flag=True, help="If no member of a family meets the beliefs, take the closest.")
@click.option(
    "--evidence", type=FILE_PATH, multiple=True, help="A saved meta-analysis or design, for the report."
)
@_pooling_option
@encoding_option
@add_output_options("json", "to")
def run_build(file: Path, out: Path | None, output: OutputOptions, **options: Any) -> None:
    """Make the priors in FILE, a CSV, xlsx or TOML sheet of beliefs, estimates or experts' judgements.

    DIR gets PARAMETER.json for each, report.html and, with --to, the code. A sheet with formulas adds
    model.json, and one with dependence copula.json. All invalid rows are reported together,
    and then nothing is written.

    \b
    Examples:
      priorsmith build beliefs.csv --out priors --to stan
      priorsmith build ranges.xlsx
    """
    from .summary import summarize_prior

    with _show_progress("Making priors") as report_progress:
        priors = ps.build(file, progress=report_progress, **options)
    code, output.notes = output.to and priors.code(output.to), priors.notes
    with _show_progress("Writing the report") as report_progress:
        paths = priors.write(out, output.to, report_progress) if out else []
    output.write_result(
        text=lambda: priors.table().render_text(),
        data=lambda: {
            "priors": {name: summarize_prior(prior) for name, prior in priors.items()},
            **{
                key: summarize_prior(j)
                for key, j in (("model", priors.model), ("copula", priors.copula))
                if j
            },
            "files": list(map(str, paths)),
        },
        code=code,
    )
    if paths and not output.json:
        print_text(f"\nWrote {len(paths)} files to {out}. The report is {paths[-1]}.", err=True)


@contextlib.contextmanager
def _show_progress(task: str) -> Iterator[Callable[[int, int, str], None]]:
    """Yield a progress callback that updates a spinner, or logs a line at each tenth of the total."""
    with show_spinner(task) as set_status:

        def report_progress(done: int, total: int, name: str) -> None:
            set_status(status := f"{task}: {done}/{total}")
            if total >= _MIN_LOGGED_COUNT and 10 * done % total < 10 and not sys.stderr.isatty():
                print_text(status, err=True)

        yield report_progress


@group.command("pool", short_help="Combine several experts' priors into one.")
@click.argument("priors", nargs=-1, required=True, metavar="FILE | PRIOR...")
@click.option("--weights", metavar="WEIGHTS", help='In order, as in "2, 1", or by name, as in "A=2, B=1".')
@_pooling_option
@click.option("--family", help="For a sheet: fit this family to each expert, instead of a smooth prior.")
@encoding_option
@add_output_options()
def run_pool(
    priors: Sequence[str],
    weights: str | None,
    method: str | None,
    output: OutputOptions,
    **sheet_options: Any,
) -> None:
    """Pool the experts in a sheet of quantiles or roulette chips, or several saved priors or text forms.

    The weights are equal unless --weights or the sheet gives them. With --family, a Beta is rescaled to
    the expert's limits L and U, and any other family is truncated to them.

    \b
    Examples:
      priorsmith pool experts.csv --family beta --plot experts.png
      priorsmith pool anna.json ben.json --weights 2,1 --save pooled.json
      priorsmith pool "Normal(0, 1)" "Normal(3, 2)" --method log
    """
    from .summary import summarize_prior

    is_single_file = len(priors) == 1 and os.path.isfile(priors[0])
    if (is_single_file and not priors[0].lower().endswith(".json")) or any(
        argument.lower().endswith(_SHEET_SUFFIXES) for argument in priors
    ):
        if len(priors) > 1:
            raise InputError("give one sheet of experts, or several saved priors and text forms, not both")
        experts, sheet_weights, sheet_method = _read_experts(priors[0], output, **sheet_options)
        method = method or sheet_method
    elif sheet_options["family"]:
        raise InputError("--family is for a sheet of experts' judgements; these are priors already")
    else:
        experts, sheet_weights = {}, None
        for position, text in enumerate(priors, start=1):
            label = os.path.basename(text).removesuffix(".json") if is_prior_path(text) else text
            experts[f"{label} ({position})" if label in experts else label] = read_prior(text)
    output.write_prior(
        ps.pool(experts, _parse_weights(weights) if weights else sheet_weights, method or "linear"),
        lambda: {"experts": {label: summarize_prior(prior) for label, prior in experts.items()}},
        header="".join(f"{label}: {prior.report}\n\n" for label, prior in experts.items() if prior.report),
    )


def _read_experts(
    path: str, output: OutputOptions, **sheet_options: Any
) -> tuple[dict[str, ps.Prior], list[float] | None, str]:
    """Return the experts' priors, weights and pooling, and add the reader's notes to `output`."""
    from ..sheets.builder import build_parameters
    from ..sheets.read import read_sheet

    sheet = read_sheet(path, **sheet_options)
    output.notes += sheet.notes
    if (count := len({spec.parameter for spec in sheet.specifications if not spec.is_placeholder})) > 1:
        raise InputError(f"{sheet.name} has {count} parameters; `priorsmith build` pools the experts of each")
    if sheet.definitions or sheet.joint_beliefs or any(spec.formulas for spec in sheet.specifications):
        raise InputError(f"{sheet.name} states a model or dependence; use `priorsmith build`")
    judgements = build_parameters(sheet, "linear")[0].judgments
    experts = {specification.expert or "unnamed": prior for specification, prior in judgements}
    weights = [specification.weight for specification, _ in judgements if specification.weight is not None]
    return experts, weights or None, max(specification.pooling for specification, _ in judgements)


def _parse_weights(text: str) -> list[float] | dict[str, float]:
    separator = ";" if ";" in text else ","
    if "=" not in text:
        return [_parse_weight(word) for word in re.split(rf"[{separator}\s]+", text.strip("[] "))]
    pairs = [item.rpartition("=") for item in text.split(separator)]
    weights = {name.strip(): _parse_weight(word) for name, _, word in pairs}
    if len(weights) < len(pairs):
        raise InputError(f"--weights names an expert twice in {text!r}")
    return weights


def _parse_weight(text: str) -> float:
    from ..beliefs.expressions import NumberLiteral
    from ..beliefs.parser import parse_expression

    if not isinstance(expression := parse_expression(text), NumberLiteral):
        raise InputError(f"the weight {text!r} is not a number")
    return expression.value


@group.command("app", short_help="Open the workbench, a local page for eliciting priors.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 is any free port.",
)
@click.option("--browser/--no-browser", default=True, help="Whether to open the page in your browser.")
def run_app(port: int, browser: bool) -> None:
    """Serve the workbench to this computer only, until Ctrl+C.

    Type beliefs, drag handles or place chips; compare candidate priors; pool experts; and download the sheet,
    the report and the code. The browser stores the work, separately for each port.
    """
    import importlib.util
    import threading
    import webbrowser

    if not all(map(importlib.util.find_spec, ("flask", "msgspec"))):
        raise ModuleNotFoundError(
            "the workbench needs Flask and msgspec. Install them with `pip install flask msgspec`, or with "
            '`pip install ".[app]"` in priorsmith\'s source directory.'
        )
    from ..app.server import HOST, create_server

    try:
        server = create_server(port)
    except OSError as error:
        message = f"cannot listen on port {port}: {error.strerror}. Choose another with --port."
        if error.errno == errno.EADDRINUSE:
            message = (
                f"port {port} is in use. If the workbench is already running, it is at "
                f"http://{HOST}:{port}/. Otherwise choose another port with --port."
            )
        raise InputError(message) from None
    url = f"http://{HOST}:{server.port}/"
    print_text(f"The workbench is at {url}\nPress Ctrl+C to stop it. Your work stays in the browser.")
    if browser:
        # A browser that runs in the terminal would block until it was closed.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    server.serve_forever()

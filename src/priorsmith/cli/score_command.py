"""The command for Cooke's classical model."""

from pathlib import Path
from typing import Any

import click

import priorsmith as ps

from ..errors import InputError
from .options import FILE_PATH, add_output_options, add_reader_options
from .output import OutputOptions, print_text

group = click.Group()


def _parse_cutoff(context: click.Context, parameter: click.Parameter, text: str) -> float | str:
    return "optimal" if text.casefold() == "optimal" else click.FloatRange(0, 1)(text, parameter, context)


@group.command("score", short_help="Weight experts by their calibration on seed items.")
@click.argument("assessments", type=FILE_PATH)
@click.argument("realizations", type=FILE_PATH, required=False)
@click.option(
    "--weights",
    type=click.Choice(["global", "item", "equal"], case_sensitive=False),
    default="global",
    show_default=True,
    help="Calibration times mean information, or times each item's information, or equal weights.",
)
@click.option(
    "--cutoff",
    default="0",
    callback=_parse_cutoff,
    metavar="NUMBER|optimal",
    help="Experts with a lower calibration have no weight.  [default: 0]",
)
@click.option("--overshoot", default=0.1, show_default=True, help="The extension of each item's range.")
@click.option("--smooth", is_flag=True, help="Pool smooth priors instead of piecewise uniform ones.")
@click.option("--robustness", is_flag=True, help="Also leave out each expert and each seed item in turn.")
@click.option("--item", help="Give this item's pooled prior, which --save, --plot and --to then apply to.")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Write every item's prior and a report."
)
@add_reader_options
@add_output_options()
def run_score(
    robustness: bool, item: str | None, out: Path | None, output: OutputOptions, **options: Any
) -> None:
    """Score the experts in ASSESSMENTS by Cooke's classical model, and pool their answers.

    ASSESSMENTS has the columns expert, item, one for each level (such as P5, P50, P95), and optionally
    realization and scale; or it is an Excalibur .dtt file. REALIZATIONS has the columns item and
    realization, or is an .rls file.

    \b
    Examples:
      priorsmith score panel.csv --cutoff optimal --robustness --plot ranges.png
      priorsmith score study.dtt study.rls --weights item --out priors
      priorsmith score panel.csv --item "leak rate" --to stan
    """
    scores = ps.score_experts(**options)
    if output.to and item is None:
        raise InputError("--to exports the prior of one item; name it with --item")
    if item is not None:
        scores.get_item_index(item)
        if item not in scores.priors:
            raise InputError(f"no expert with a weight answered {item!r}, so it has no prior")
    text, data = repr(scores), scores.to_dict()
    if robustness and not output.json:
        text += f"\n\n{scores.tabulate_robustness().render_text()}"
    elif robustness:
        omissions = scores.compute_robustness()
        data["robustness"] = [o._asdict() | {"scores": o.scores and o.scores.to_dict()} for o in omissions]
    if out:
        from ..sheets.output import write_priors

        inputs = filter(None, [options["assessments"], options["realizations"]])
        paths = write_priors(out, scores.priors, scores.html(), inputs)
    if item is None:
        output.write_result(text=lambda: text, data=lambda: data, plot=scores.plot, save=scores.save)
    else:
        output.write_prior(scores.priors[item], lambda: {"scores": data}, header=f"{text}\n\n")
    if out and not output.json:
        print_text(f"\nWrote {len(paths)} files to {out}. The report is {paths[-1]}.", err=True)

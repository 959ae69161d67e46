"""Commands for priors from earlier studies: meta-analysis, mixture, robustify, predict and design."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import priorsmith as ps

from ..errors import InputError
from .options import FILE_PATH, add_output_options, add_reader_options, draws_option, read_draws, read_prior
from .output import OutputOptions

group = click.Group()
_report_option = click.option("--report", "out", type=FILE_PATH, help="Write an HTML report to this file.")


@contextlib.contextmanager
def _write_report(result: ps.MetaAnalysis | ps.Design, path: Path | None) -> Iterator[None]:
    """Write the report to `path`, unless the body of the context fails."""
    from ..files import replace_atomically

    with replace_atomically(path) if path else contextlib.nullcontext() as temporary:
        if temporary:
            temporary.write_text(result.html(), encoding="utf-8")
        yield


def _read_value(text: str) -> float | ps.Prior:
    """Parse a number such as 0.25 or 25%, or else read a prior."""
    from ..tables.cells import NumberFormat, is_number, parse_number

    return parse_number(text, NumberFormat()) if is_number(text) else read_prior(text)


@group.command("meta-analysis", short_help="The prior for a new study, from a table of earlier ones.")
@click.argument("studies", type=FILE_PATH)
@click.argument("outcome", type=click.Choice(["binomial", "poisson", "normal"], case_sensitive=False))
@click.option("--mean-prior", metavar="PRIOR", help="On the link scale.  [binomial default: Normal(0, 2)]")
@click.option(
    "--tau-prior", metavar="PRIOR|NUMBER", help="The sd between studies.  [count default: HalfNormal(1)]"
)
@_report_option
@add_reader_options
@add_output_options()
def run_meta_analysis(
    studies: Path,
    outcome: str,
    mean_prior: str | None,
    tau_prior: str | None,
    out: Path | None,
    output: OutputOptions,
    **reader_options: Any,
) -> None:
    """Fit a random-effects model to STUDIES, a CSV, xlsx or Parquet file with a row for each study.

    The columns are events and total (binomial), events and exposure (poisson), or estimate and se (normal).
    A saved analysis stands for its predictive prior in other commands, and --to exports that prior.

    \b
    Examples:
      priorsmith meta-analysis trials.csv binomial --plot forest.png --save control.json
      priorsmith meta-analysis trials.csv poisson --mean-prior "Normal(0, 4)" --tau-prior "HalfNormal(0.5)"
    """
    table = ps.read_table(studies, name=str(studies), **reader_options)
    output.notes += table.notes
    priors: dict[str, Any] = {
        "mean_prior": mean_prior and read_prior(mean_prior),
        "tau_prior": tau_prior and _read_value(tau_prior),
    }
    result = ps.fit_meta_analysis(table, outcome, **priors)
    with _write_report(result, out):
        output.write_result(
            text=lambda: repr(result),
            data=result.to_dict,
            plot=result.plot,
            prior=result.predictive,
            save=result.save,
        )


@group.command("mixture", short_help="Approximate a prior or draws by a mixture of one family.")
@click.argument("family")
@click.argument("prior", required=False)
@draws_option
@click.option("--column", help="The file's column of draws, if it has several.")
@click.option("--components", type=int, help="Their number.  [default: the fewest that fit]")
@add_reader_options
@add_output_options()
def run_mixture(
    family: str,
    prior: str | None,
    data: Sequence[str],
    column: str | None,
    components: int | None,
    output: OutputOptions,
    **reader_options: Any,
) -> None:
    """Find the mixture of FAMILY that is nearest to PRIOR, a saved file or a text form, or to draws.

    \b
    Examples:
      priorsmith mixture beta control.json --save mixture.json
      priorsmith mixture gamma --data draws.csv --column rate --components 2
    """
    if (prior is None) == (not data):
        raise click.UsageError("give either PRIOR or --data")
    draws = read_draws(data, column, output, **reader_options)
    target: Any = draws if prior is None else read_prior(prior)
    output.write_prior(ps.fit_mixture(target, family, components))


@group.command("robustify", short_help="Add a vague component, so that data can overrule a prior.")
@click.argument("prior")
@click.argument("weight")
@click.option(
    "--vague", metavar="PRIOR", help="The vague component.  [default: uniform, on a bounded support]"
)
@add_output_options()
def run_robustify(prior: str, weight: str, vague: str | None, output: OutputOptions) -> None:
    """Mix PRIOR, a saved file or a text form, with a vague prior that has the probability WEIGHT.

    \b
    Examples:
      priorsmith robustify "Beta(11, 32)" 0.2 --save robust.json
      priorsmith robustify "Normal(-49, 20)" 20% --vague "Normal(-49, 88)"
    """
    arguments: list[Any] = [
        weight if weight[:1].isalpha() else _read_value(weight),
        vague and read_prior(vague),
    ]
    output.write_prior(read_prior(prior).robustify(*arguments))


@group.command("predict", short_help="The distribution of an observation under a prior.")
@click.argument("prior")
@click.argument("likelihood")
@add_output_options()
def run_predict(prior: str, likelihood: str, output: OutputOptions) -> None:
    """Show the prior predictive distribution of an observation from LIKELIHOOD, in which x has PRIOR.

    \b
    Examples:
      priorsmith predict robust.json "Binomial(24, x)" --plot responders.png
      priorsmith predict "LogNormal(1, 0.5)" "Poisson(3 * x)" --json
    """
    output.write_prior(read_prior(prior).predict(likelihood))


@group.command("design", short_help="The successful outcomes, power and assurance of a trial.")
@click.argument("saved", type=FILE_PATH, required=False)
@click.option(
    "--arm", nargs=3, multiple=True, metavar="NAME PRIOR LIKELIHOOD", help="An arm. Give one or two."
)
@click.option(
    "--success", multiple=True, metavar="CRITERION", help="Repeat it for several that must all hold."
)
@click.option(
    "--true",
    "true_values",
    nargs=2,
    multiple=True,
    metavar="NAME NUMBER|PRIOR",
    help="An arm's true value, or a prior for the assurance. Repeat it; every combination is computed.",
)
@_report_option
@add_output_options("json", "plot", "save")
def run_design(
    saved: Path | None,
    arm: Sequence[tuple[str, str, str]],
    success: Sequence[str],
    true_values: Sequence[tuple[str, str]],
    out: Path | None,
    output: OutputOptions,
) -> None:
    """Show the outcomes with which a trial succeeds, and its probability of success.

    The design is given by --arm and --success, or is the file SAVED. --plot draws its type I error and power.

    \b
    Examples:
      priorsmith design --arm effect "Normal(0, 10)" "Normal(x, 1.5)" --success "P(effect > 0) > 0.975"
      priorsmith design trial.json --true treated 0.25 --true treated 0.6 --true control 0.25
      priorsmith design trial.json --true treated "Beta(12, 8)" --true control robust.json
    """
    from itertools import product

    from ..formatting import TextTable, format_number

    if (bool(saved), bool(saved)) != (not arm, not success):
        raise click.UsageError("give --arm and --success, or else a saved design")
    if len({name for name, _, _ in arm}) < len(arm):
        raise InputError("each --arm needs a name of its own")
    arms: dict[str, Any] = {name: (read_prior(prior), likelihood) for name, prior, likelihood in arm}
    design = ps.load(saved) if saved else ps.Design(arms, success)
    if not isinstance(design, ps.Design):
        raise InputError(f"{saved} holds a {type(design).__name__}, not a design")
    choices: dict[str, list[str]] = {}
    for name, text in true_values:
        choices.setdefault(name, []).append(text.strip())
    values: dict[str, Any] = {text.strip(): _read_value(text) for _, text in true_values}
    scenarios = [dict(zip(choices, texts, strict=True)) for texts in product(*choices.values()) if texts]
    results = [
        (texts, design.compute_success_probability(**{name: values[text] for name, text in texts.items()}))
        for texts in scenarios
    ]
    rows = [[*texts.values(), format_number(probability)] for texts, probability in results]
    table = TextTable(
        [*(f"true {name}" for name in choices), "probability of success"], rows, range(len(choices))
    )
    last_texts = choices.get([*design.arms][-1], [])
    references = [values[text] for text in last_texts if isinstance(values[text], float)]
    entries = [{"true": texts, "success_probability": probability} for texts, probability in results]
    with _write_report(design, out):
        output.write_result(
            text=lambda: repr(design) + (f"\n\n{table.render_text()}" if rows else ""),
            data=lambda: design.to_dict() | {"scenarios": entries},
            plot=lambda figure: design.plot(figure=figure, references=references or None),
            save=design.save,
        )

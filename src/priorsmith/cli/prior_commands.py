"""Commands that start from beliefs or data: maxent, fit, smooth, suggest, bounds and update."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import priorsmith as ps

from ..errors import InputError
from .named_values import is_named, parse_named_values, read_named_priors
from .options import (
    add_output_options,
    add_reader_options,
    beliefs_argument,
    build_column_error,
    draws_option,
    is_prior_path,
    read_draws,
    read_prior,
    read_tables,
    support_option,
)
from .output import OutputOptions, show_spinner

if TYPE_CHECKING:
    from ..numerics.arrays import Array
    from ..tables.table import Table

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")

group = click.Group()


@group.command("maxent", short_help="The maximum-entropy prior that meets your beliefs.")
@beliefs_argument
@click.option(
    "--support",
    multiple=True,
    metavar="[NAME=]SUPPORT",
    help='The possible values: "[0, 1]", "(0, inf)", 1..6, "{1, 2.5, 10}", real, positive, unit or counts.',
)
@click.option(
    "--base",
    multiple=True,
    metavar="[NAME=]PRIOR",
    help='Stay close to this prior: a file, or "Normal(0, 1)".',
)
@add_output_options()
def run_maxent(
    beliefs: Sequence[str], support: Sequence[str], base: Sequence[str], output: OutputOptions
) -> None:
    """Find the prior of maximum entropy that meets every BELIEF.

    Put each belief in quotes. The default support is the real line, or the support of the base. For a joint
    prior, repeat --support or --base with a name for each variable.

    \b
    Examples:
      priorsmith maxent "mean = 4.5" --support 1..6
      priorsmith maxent "mean = 0" "sd = 1" "P(x > 0) = 25%" --support "[-5, 5]" --plot prior.png
      priorsmith maxent "-1 <= mean <= -0.5" --support -3..3 --json
      priorsmith maxent "P(x > 1) = 0.3" --base "Normal(0, 1)" --to stan --name effect
      priorsmith maxent "P(a > b) = 0.8" --support a=unit --base "b=Beta(2, 2)"
    """
    if (
        len(support) > 1
        or len(base) > 1
        or any(is_named(text) for text in (*support, *base) if not os.path.isfile(text))
    ):
        supports, priors = parse_named_values(support, "--support"), read_named_priors(base, "--base", output)
        output.write_prior(ps.maxent(*beliefs, support=supports, base=priors))
        return
    base_prior = read_prior(base[0]) if base else None
    if base_prior is not None and not isinstance(base_prior, ps.Distribution):
        raise click.BadParameter("it must be a prior in one variable", param_hint="--base")
    output.write_prior(ps.maxent(*beliefs, support=support[0] if support else None, base=base_prior))


@group.command("fit", short_help="The member of a family, or the priors of a model, that meet your beliefs.")
@click.argument("family", metavar="FAMILY|MODEL")
@beliefs_argument
@support_option
@click.option("--closest", is_flag=True, help="If no member meets the beliefs, take the nearest.")
@click.option("--shift", type=float, help="Shift the family by this amount before it is fitted.")
@draws_option
@click.option("--column", multiple=True, help="The column of draws. Repeat it for a multivariate prior.")
@add_reader_options
@add_output_options()
def run_fit(
    family: str,
    beliefs: Sequence[str],
    support: str | None,
    closest: bool,
    shift: float | None,
    data: Sequence[str],
    column: Sequence[str],
    output: OutputOptions,
    **reader_options: Any,
) -> None:
    """Find the member of FAMILY that meets every BELIEF; of several, the one of maximum entropy.

    FAMILY is a name, or a text form with some parameters fixed. A support truncates it. MODEL is a file of
    model text or a saved model, whose free hyperparameters are fitted to beliefs about its quantities.

    \b
    Examples:
      priorsmith fit gamma "P(0.1 < x < 0.4) = 0.95" --to pymc
      priorsmith fit "StudentT(nu=4)" "median = 0" "P(x > 2) = 5%"
      priorsmith fit normal "mean = 2" "sd = 1.5" --support positive
      priorsmith fit beta "mode = 0.2" "median = 0.25" "P(x > 0.5) = 5%" --closest
      priorsmith fit "LKJ(dim=4)" "P(-0.3 < x < 0.3) = 0.8"
      priorsmith fit lognormal --data posterior.csv --column tau
      priorsmith fit trial.txt "interval(risk(50), 90%) = [2%, 15%]" --save trial.json --to stan
    """
    if _is_model_argument(family):
        options = {"support": support, "shift": shift, "data": data or None, "column": column or None}
        encoding = reader_options.pop("encoding")
        if names := [name for name, value in (options | reader_options).items() if value is not None]:
            raise InputError(f"the fit of a model does not take --{names[0]}")
        _run_model_fit(family, beliefs, closest, encoding, output)
        return
    if column and not data:
        raise InputError("--column is for draws in a file; name the file with --data")
    draws = _select_draws(family, read_tables(data, output, **reader_options), column) if data else None
    output.write_prior(ps.fit(family, *beliefs, support=support, closest=closest, data=draws, shift=shift))


def _is_model_argument(argument: str) -> bool:
    """Return whether `argument` is model text or a path. A family's name wins over a file of that name."""
    from ..distributions.registry import find_prior_class

    if "~" in argument or argument.lower().endswith((".txt", ".model")):
        return True
    if not is_prior_path(argument):
        return False
    try:
        find_prior_class(argument)
    except InputError:
        return True
    return False


def _run_model_fit(
    argument: str, beliefs: Sequence[str], closest: bool, encoding: str | None, output: OutputOptions
) -> None:
    from ..api.model_fit import fit_model
    from ..files import refuse_overwrite
    from ..tables.files import read_text_with_notes

    refuse_overwrite([output.save, output.plot], [argument])
    if "~" in argument and not os.path.isfile(argument):
        model = ps.Model(argument)
    elif argument.lower().endswith((".toml", ".csv", ".xlsx")):
        raise InputError(f"{argument} is a sheet, not model text; run `priorsmith build` on it")
    elif argument.lower().endswith(".json"):
        if not isinstance(loaded := ps.load(argument), ps.Model):
            raise InputError(f"{argument} holds a {type(loaded).__name__}, not a model")
        model = loaded
    else:
        text, output.notes = read_text_with_notes(argument, encoding=encoding)
        try:
            model = ps.Model(text)
        except InputError as error:
            raise InputError(t"{argument}, {error}") from None
    with show_spinner("Fitting the model") as set_status:
        fitted = fit_model(model, beliefs, closest, lambda stage: set_status(f"Fitting the model: {stage}"))
    output.write_prior(fitted)


@group.command("smooth", short_help="A smooth prior through any quantiles.")
@beliefs_argument
@support_option
@draws_option
@click.option("--column", help="The file's column of draws, if it has several.")
@add_reader_options
@add_output_options()
def run_smooth(
    beliefs: Sequence[str],
    support: str | None,
    data: Sequence[str],
    column: str | None,
    output: OutputOptions,
    **reader_options: Any,
) -> None:
    """Find the smoothest transformation of a Normal that meets every BELIEF.

    Put each belief in quotes. Increasing quantiles always have a solution. The support is an interval or a
    range of integers, by default the real line.

    \b
    Examples:
      priorsmith smooth "quantile(5%) = 2" "median = 3" "quantile(95%) = 5" --support positive
      priorsmith smooth "mean = 30" "median = 25" "P(10 < x < 60) = 80%" --support "[0, 100]" --plot prior.png
      priorsmith smooth "P(x = 0) = 0.3" "median = 2" "quantile(90%) = 10" --support counts --to stan
    """
    draws = read_draws(data, column, output, **reader_options)
    output.write_prior(ps.smooth(*beliefs, support=support, data=draws))


@group.command("suggest", short_help="Compare candidate priors, or ask which family suits.")
@beliefs_argument
@support_option
@click.option("--about", metavar="KIND", help='The kind of quantity, such as scale, count or "waiting time".')
@click.option("--only", metavar="NAME", help="Build only this candidate, such as Gamma or smooth.")
@add_output_options()
def run_suggest(beliefs: Sequence[str], output: OutputOptions, **options: Any) -> None:
    """Rank maxent, smooth and the suitable families by how they meet every BELIEF.

    Tail weight is the 1% to 99% range over the interquartile range, where a Normal has 1. With --about and
    no beliefs, say which family suits that kind of quantity, and why. --save and --to take the first row.

    \b
    Examples:
      priorsmith suggest "median = 3" "P(2 < x < 5) = 90%" --support positive --plot candidates.png
      priorsmith suggest "median = 3" "P(2 < x < 5) = 90%" --support positive --only Gamma --to stan
      priorsmith suggest --about "overdispersed count"
    """
    rows = ps.suggest(*beliefs, **options)
    best = rows[0]
    if (output.save or output.to) and not (beliefs and best.met):
        hint = f"to take its closest member, run: {best.call.shell()}" if best.call else "state some beliefs"
        raise InputError(f"{best.name} is not a prior that meets stated beliefs; {hint}")
    output.write_result(text=lambda: str(rows), data=rows.to_dict, plot=rows.plot, prior=best.prior)


@group.command("bounds", short_help="The range of a statistic that your beliefs allow.")
@click.argument("statistic")
@beliefs_argument
@support_option
@add_output_options("json", "plot", "save")
def run_bounds(statistic: str, beliefs: Sequence[str], support: str | None, output: OutputOptions) -> None:
    """Find the infimum and supremum of STATISTIC over all distributions that meet every BELIEF.

    A mode means that the density has a single peak there. --plot draws the band of possible cdfs.

    \b
    Examples:
      priorsmith bounds "P(x > 160)" "mean = 100" "sd = 20" --plot band.png
      priorsmith bounds mean "Q1 = 20" "median = 30" "Q3 = 50" --support "[0, 100]" --json
      priorsmith bounds P99 "mode = 2" "mean = 3" --support positive
    """
    bounds = ps.compute_bounds(statistic, *beliefs, support=support)
    output.write_result(text=lambda: repr(bounds), data=bounds.to_dict, plot=bounds.plot, save=bounds.save)


@group.command("update", short_help="The posterior and the evidence, given a likelihood and data.")
@click.argument("prior")
@click.argument("likelihood")
@click.argument("values", nargs=-1, metavar="[VALUE]...")
@click.option(
    "--data",
    multiple=True,
    metavar="DATA",
    help='Numbers, as in "2.2, 3.4", or a CSV, xlsx or Parquet file. Repeat it to concatenate.',
)
@click.option("--column", help="The file's column of observations, if it has several and none is called y.")
@click.option("--compare", multiple=True, metavar="PRIOR", help="Another prior to update with the same data.")
@click.option("--power", default=1.0, help="Discount the data: the likelihood's exponent, from 0 to 1.")
@add_reader_options
@add_output_options()
def run_update(
    prior: str,
    likelihood: str,
    values: Sequence[str],
    data: Sequence[str],
    column: str | None,
    compare: Sequence[str],
    power: float,
    output: OutputOptions,
    **reader_options: Any,
) -> None:
    """Update PRIOR, a saved file or a text form, with data from LIKELIHOOD, in which x is the unknown.

    \b
    Examples:
      priorsmith update "Beta(2, 8)" "Binomial(n=20, p=x)" --data 7
      priorsmith update effect.json "Normal(mu=x, sigma=1)" --data "2.2, 3.4" --plot posterior.png
      priorsmith update rate.json "Poisson(x * days)" --data visits.csv --column count
      priorsmith update "Normal(0, 1)" "Normal(x, 1)" --data 6 --compare "StudentT(3, 0, 1)"
    """
    arguments = [*data, *values]
    observations: Table | list[float]
    if arguments and all(map(_is_data_path, arguments)):
        observations = _select_observations(read_tables(arguments, output, **reader_options), column)
    elif column or reader_options["sheet"] or reader_options["decimal"]:
        raise InputError("each of --column, --sheet and --decimal is for data in a file")
    else:
        observations = _parse_observations(arguments)
    if compare:
        priors = {text: read_prior(text) for text in (prior, *compare)}
        result = ps.compare_posteriors(priors, likelihood, observations, power=power)
        output.write_result(
            text=lambda: repr(result), data=lambda: {"posteriors": result.to_dict()}, plot=result.plot
        )
        return
    posterior = read_prior(prior).update(likelihood, observations, power=power)
    evidence = {"evidence": posterior.evidence, "log_evidence": posterior.log_evidence}
    output.write_prior(posterior, lambda: evidence)


def _select_draws(family: str, table: Table, columns: Sequence[str]) -> dict[str, Array] | Array:
    from ..distributions.registry import parse_partial_family

    is_univariate = issubclass(parse_partial_family(family)[0], ps.Distribution)
    names = [table.resolve_column_name(name) for name in columns] or table.column_names
    if not is_univariate:
        return {name: table.get_numeric_column(name) for name in names}
    if len(names) > 1:
        raise build_column_error(table)
    return table.get_numeric_column(names[0])


def _select_observations(table: Table, column: str | None) -> Table:
    """Return `table` with the observations in its column `y`, or as its only column."""
    from ..tables.table import Table

    covariates = [name for name in table.column_names if name.casefold() != "y"]
    if column is None:
        if len(covariates) == len(table.column_names) > 1:
            raise build_column_error(table)
        return table
    observations = table.get_numeric_column(column)
    return Table(
        (*covariates, "y"),
        table.row_count,
        lambda name: observations if name == "y" else table.get_numeric_column(name),
        table.take_rows,
        table.name,
        table.row_numbers,
    )


def _parse_observations(arguments: Sequence[str]) -> list[float]:
    from ..models.likelihood import parse_observations

    if not arguments:
        raise InputError('give the observations, as in --data "2.2, 3.4" or --data observations.csv')
    if any(map(_is_data_path, arguments)):
        raise InputError("give the data as files or as numbers, not both")
    return [number for argument in arguments for number in parse_observations(argument)]


def _is_data_path(argument: str) -> bool:
    is_numeric = re.fullmatch(r"[-+\d.\s]+", argument)
    return not is_numeric and (argument.lower().endswith(_TABLE_SUFFIXES) or os.path.exists(argument))

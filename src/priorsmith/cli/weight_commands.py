"""Commands that compute weights: solve, reweight and balance."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import priorsmith as ps

from ..errors import InputError
from .options import FILE_PATH, add_output_options, add_reader_options, beliefs_argument, encoding_option
from .output import OutputOptions, show_spinner

if TYPE_CHECKING:
    from ..api.weights import Weighting
    from ..tables.files import FileTable

group = click.Group()


@group.command("solve", short_help="Maximum-entropy weights for a matrix of constraints.")
@click.argument("matrix", type=FILE_PATH)
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@click.option("--base", type=FILE_PATH, help="A file of weights to stay close to, one for each outcome.")
@click.option("--out", type=FILE_PATH, help="Write the weights to a .npy file, or one per line to any other.")
@encoding_option
@add_output_options("json")
def run_solve(
    matrix: Path,
    targets: Sequence[str],
    base: Path | None,
    out: Path | None,
    encoding: str | None,
    output: OutputOptions,
) -> None:
    """Find the weights p of maximum entropy under which each row of MATRIX has its TARGET as its mean.

    MATRIX has a row for each constraint and a column for each outcome. It is a NumPy .npy file, which is
    memory-mapped, or a CSV or xlsx file that holds only numbers. A TARGET is a number, or a range such as
    1:2, 1: or :2. For a table with named columns, use reweight.

    \b
    Examples:
      priorsmith solve faces.csv 4.5
      priorsmith solve scenarios.npy 0.1 :0.04 -1:1 --out weights.npy
    """
    import numpy as np

    from ..files import write_atomically
    from ..tables.files import read_array

    lower, upper = zip(*map(_parse_bounds, targets), strict=True)
    with show_spinner("Finding weights"):
        rows, notes = read_array(matrix, encoding)
        rows = np.atleast_2d(rows)
        base_weights, base_notes = read_array(base, encoding) if base else (None, ())
        output.notes += notes + base_notes
        if len(rows) != len(targets):
            raise InputError(
                f"give a target for each of the {len(rows):,} rows of {matrix}; there are {len(targets)}"
            )
        result = ps.solve(rows, lower=lower, upper=upper, base=base_weights)
        if out and out.suffix.lower() == ".npy":
            np.save(buffer := io.BytesIO(), result.weights)
            write_atomically(out, buffer.getvalue())
        elif out:
            write_atomically(out, "".join(f"{weight!r}\n" for weight in result.weights.tolist()))
    footer = f"The weights are in {out}." if out else f"weights {result.weights}"
    output.write_result(
        text=lambda: f"{result.report!r}\n\n{footer}", data=lambda: _summarize_weights(result, out)
    )


def _parse_bounds(target: str) -> tuple[float, float]:
    from ..tables.cells import parse_number

    lower, colon, upper = target.strip().partition(":")
    if not colon:
        return parse_number(lower), parse_number(lower)
    return parse_number(lower or "-inf"), parse_number(upper or "inf")


def _summarize_weights(result: Weighting, out: Path | None, **location: str) -> dict[str, object]:
    """Return the JSON entries. If the weights were written to `out`, their location replaces them."""
    return {
        "kl": result.kl,
        "effective_size": result.effective_size,
        "multipliers": result.multipliers,
        "report": result.report.to_dict(),
        **({"out": str(out), **location} if out else {"weights": result.weights}),
    }


def _add_table_options(callback: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `_reweight_file` takes, including those that it passes to the solver."""
    callback = add_reader_options(add_output_options("json", "plot")(callback))
    for option in (
        click.option(
            "--confidence",
            default="1",
            metavar="C",
            help="Mix C of the solved weights with 1 - C of the base weights.",
        ),
        click.option(
            "--max-weight-ratio", type=float, metavar="R", help="No weight exceeds R times its base weight."
        ),
        click.option(
            "--min-weight-ratio", type=float, metavar="R", help="No weight is below R times its base weight."
        ),
        click.option("--column", metavar="NAME", help="The new column.  [default: weight, or new_weight]"),
        click.option("--weights", metavar="COLUMN", help="The column that holds the rows' base weights."),
        click.option("--out", type=FILE_PATH, help="Write the weighted table as .csv, .xlsx or .parquet."),
    ):
        option(callback)
    return callback


@group.command("reweight", short_help="Weights for a table's rows that meet your beliefs.")
@click.argument("file", type=FILE_PATH)
@beliefs_argument
@_add_table_options
def run_reweight(beliefs: Sequence[str], **options: Any) -> None:
    """Weight the rows of FILE so that they meet every BELIEF, with minimum relative entropy.

    FILE is CSV, xlsx or Parquet. Write a column name that has spaces between backticks, and put such a
    belief in single quotes.

    \b
    Examples:
      priorsmith reweight draws.csv "mean(a) = 0.1" "corr(a, b) >= 0.5" --out weighted.csv
      priorsmith reweight survey.xlsx 'P(region = "north") = 30%' --weights design --out raked.xlsx
      priorsmith reweight returns.parquet 'sd(`EM Equity`) <= 20%' --plot views.png
      priorsmith reweight returns.csv "sd(a) = 1.2 * before" "cvar(a, 5%) = -0.3" --confidence 80%
    """
    _reweight_file(lambda table, **settings: ps.reweight(table, *beliefs, **settings), **options)


@group.command("balance", short_help="Weights that make one table resemble another.")
@click.argument("file", type=FILE_PATH)
@click.argument("columns", nargs=-1, metavar="[COLUMN]...")
@click.option("--to", "target", type=FILE_PATH, required=True, help="The rows or the margins to match.")
@click.option("--to-weights", metavar="COLUMN", help="The column that holds the weights of its rows.")
@click.option("--to-sheet", metavar="NAME", help="Its worksheet.")
@_add_table_options
def run_balance(
    columns: Sequence[str],
    target: Path,
    to_weights: str | None,
    to_sheet: str | None,
    **options: Any,
) -> None:
    """Weight the rows of FILE to match another table's means and category shares, in each COLUMN.

    Without a COLUMN, all columns that the two tables share are matched. The target may instead hold
    margins, with the columns variable, level and target: a count or a share for each label, or a mean.

    \b
    Examples:
      priorsmith balance controls.csv age educ race --to treated.csv --out weighted.csv
      priorsmith balance survey.csv --to margins.csv --max-weight-ratio 5 --out raked.csv
      priorsmith balance study.xlsx --sheet sample --to study.xlsx --to-sheet census --plot balance.png
    """
    from ..tables.files import read_table

    def balance_table(table: FileTable, **settings: Any) -> ps.Reweighting:
        other = read_table(target, sheet=to_sheet, encoding=options["encoding"], decimal=options["decimal"])
        options["output"].notes += other.notes
        return ps.balance(table, other, columns or None, to_weights=to_weights, **settings)

    _reweight_file(balance_table, **options)


def _reweight_file(
    compute_weights: Callable[..., ps.Reweighting],
    file: Path,
    out: Path | None,
    column: str | None,
    output: OutputOptions,
    confidence: str,
    **reader_options: Any,
) -> None:
    """Read the table in `file`, write it with its weights to `out`, and print the report."""
    from ..tables.cells import parse_number
    from ..tables.files import read_table

    settings = {
        name: reader_options.pop(name) for name in ("weights", "min_weight_ratio", "max_weight_ratio")
    }
    settings["confidence"] = parse_number(confidence)
    for path in filter(None, (out, output.plot)):
        if not path.expanduser().parent.is_dir():
            raise InputError(f"cannot write {path}: its directory does not exist")
    with show_spinner(f"Reading {file.name}") as set_status:
        table = read_table(file, **reader_options)
        output.notes += table.notes
        column = column or _choose_weight_column(table)
        if out:
            from ..tables import writing

            writing.validate_output_path(table, out, column)
        set_status(f"Finding weights for {table.row_count:,} rows")
        result = compute_weights(table, **settings)
        footer = "Add --out FILE to save the weights."
        if out:
            set_status(f"Writing {out.name}")
            writing.write_table(table, out, column, result.weights)
            footer = f"The weights are in column {column!r} of {out}."
    output.write_result(
        text=lambda: f"{result.report!r}\n\n{footer}",
        data=lambda: {"rows": table.row_count, **_summarize_weights(result, out, column=column)},
        plot=result.plot,
    )


def _choose_weight_column(table: FileTable) -> str:
    name = "weight"
    while name in map(str.casefold, table.header):
        name = f"new_{name}"
    return name

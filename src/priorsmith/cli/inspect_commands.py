"""Commands that describe or use an existing prior or family: show, sample, export, explain and families."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

import priorsmith as ps

from ..errors import InputError
from ..targets import TARGETS
from .options import FILE_PATH, add_output_options, read_prior, read_result
from .output import OutputOptions

if TYPE_CHECKING:
    from ..numerics.arrays import Values

#: The number of values that `sample` formats at once, which bounds the memory that the text takes.
_CHUNK_SIZE = 2**16
#: The limit on the number of values that `sample` prints: about 2 GB of text.
MAX_SAMPLE_VALUES = 10**8

group = click.Group()


@group.command("show", short_help="Describe a saved prior or a text form.")
@click.argument("prior")
@click.option(
    "--transform", metavar="FORMULA", help='Show the prior of a monotone function, such as "exp(x)".'
)
@click.option("--worth", metavar="LIKELIHOOD", help='Add its effective sample size, as for "Bernoulli(x)".')
@click.option(
    "--method",
    type=click.Choice(["elir", "moment"]),
    help="How --worth is measured: by the expected local-information ratio (the default), or by moments.",
)
@add_output_options()
def run_show(
    prior: str,
    transform: str | None,
    worth: str | None,
    method: Literal["elir", "moment"] | None,
    output: OutputOptions,
) -> None:
    """Show PRIOR: the stated and achieved values of its beliefs, a chart and its quantiles.

    PRIOR is a text form, or a saved prior, joint prior or model. Saved bounds, designs and experts' scores
    are shown too.

    \b
    Examples:
      priorsmith show effect.json --plot effect.png
      priorsmith show "Beta(4, 16)" --worth "Bernoulli(x)"
      priorsmith show "Normal(0, 1)" --transform "exp(x)"
    """
    if method and worth is None:
        raise click.UsageError("--method needs --worth")
    result: Any = read_result(prior) if transform is None and worth is None else read_prior(prior)
    if not isinstance(result, ps.Prior):
        output.write_result(
            text=lambda: repr(result), data=result.to_dict, plot=result.plot, save=result.save
        )
        return
    distribution = result if transform is None else result.transform(transform)
    if worth is None:
        output.write_prior(distribution)
        return
    size = distribution.effective_sample_size(worth, method or "elir")
    footer = f"\n\nIt is worth {size:.5g} observations from {worth}."
    output.write_prior(distribution, lambda: {"effective_sample_size": size}, footer=footer)


@group.command("sample", short_help="Print random draws from a prior.")
@click.argument("prior")
@click.option("-n", "--size", type=click.IntRange(0), default=1000, show_default=True, help="How many draws.")
@click.option("--seed", "--rng", type=click.IntRange(0), help="Makes the draws reproducible.")
@click.option("--out", "--save", type=FILE_PATH, help="Write them to this file.")
@add_output_options("json")
def run_sample(prior: str, size: int, seed: int | None, out: Path | None, output: OutputOptions) -> None:
    """Draw from PRIOR, a saved file or a text form, and print one draw per line.

    The elements of a vector or a matrix are separated by commas. A model or a joint prior gives CSV with a
    header, and with --json a list for each quantity.

    \b
    Examples:
      priorsmith sample effect.json -n 10000 --seed 1 --out draws.csv
      priorsmith sample "Dirichlet([2, 3, 5])" -n 5
    """
    import numpy as np

    from ..files import replace_atomically
    from ..formatting import to_json_value

    distribution = read_prior(prior)
    shape = getattr(distribution, "shape", ())  # For a Gamma or a Weibull, this is a parameter.
    draw_size = math.prod(shape) if isinstance(shape, tuple) else 1
    header = ""
    if isinstance(distribution, ps.JointDistribution):
        if not distribution.names:
            raise InputError("every quantity has a covariate; define one without, as in y = risk(50)")
        example = distribution.draw(1, 0)
        labels = [
            f"{name}{list(index) or ''}"
            for name in distribution.names
            for index in np.ndindex(example[name].shape[1:])
        ]
        header, draw_size = ",".join(map(_quote_label, labels)) + "\n", len(labels)
    if size * draw_size > MAX_SAMPLE_VALUES:
        raise InputError(f"--size {size} is over the limit of {MAX_SAMPLE_VALUES:,} numbers in one run")
    chunks: Iterable[str]
    if isinstance(distribution, ps.JointDistribution):
        columns = {name: values[:size] for name, values in distribution.draw(max(size, 1), seed).items()}
        # Objects keep integers apart from floats.
        blocks = [
            columns[name].reshape(size, example[name].size).astype(object) for name in distribution.names
        ]
        draws, data = np.hstack(blocks), to_json_value(columns) if output.json else None
    else:
        draws = distribution.rvs(size, rng=seed)
        data = draws.tolist() if output.json else None
    chunks = (
        [json.dumps({"draws": data}), "\n"]
        if output.json
        else chain([header], _format_draws(draws, draw_size))
    )
    if out is None:
        sys.stdout.writelines(chunks)
        return
    with replace_atomically(out) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(chunks)


def _quote_label(label: str) -> str:
    """Return a CSV cell that a spreadsheet shows as text."""
    label = f"'{label}" if label.lstrip()[:1] in "=+-@" else label
    return '"' + label.replace('"', '""') + '"' if set(label) & set(',"\r\n') else label


def _format_draws(draws: Values, draw_size: int) -> Iterator[str]:
    line_format, row_count = ",".join(["%r"] * draw_size) + "\n", max(1, _CHUNK_SIZE // draw_size)
    for start in range(0, len(draws), row_count):
        chunk = draws[start : start + row_count]
        yield line_format * len(chunk) % tuple(chunk.ravel().tolist())


@group.command("export", short_help="Code for Stan, PyMC, brms, JAGS and other targets.")
@click.argument("prior")
@add_output_options("to", "name", "json")
def run_export(prior: str, output: OutputOptions) -> None:
    """Print code for PRIOR, a saved file or a text form. The code runs without priorsmith.

    \b
    Examples:
      priorsmith export prior.json --to stan --name effect
      priorsmith export "Gamma(2, rate=0.5)" --to pymc
    """
    if not output.to:
        raise click.UsageError(f"a target is required: --to {' | '.join(TARGETS)}")
    output.write_prior(read_prior(prior))


@group.command("explain", short_help="What a family assumes, when to use it, and when not.")
@click.argument("family", nargs=-1, required=True, metavar="FAMILY")
@add_output_options("json", "plot")
def run_explain(family: Sequence[str], output: OutputOptions) -> None:
    """Describe FAMILY: its assumptions, parameters, uses, tails, conjugacy and related families.

    FAMILY is a name in any spelling, or one member of it as a text form or a saved file.

    \b
    Examples:
      priorsmith explain weibull
      priorsmith explain inverse gamma --json
      priorsmith explain "Gamma(2, rate=0.5)" --plot gamma.png
    """
    from ..files import refuse_overwrite

    text = " ".join(family)
    refuse_overwrite([output.plot], [text])
    explanation = ps.explain(read_prior(text) if text.lower().endswith(".json") else text)
    output.write_result(
        text=lambda: explanation,
        data=explanation.to_dict,
        plot=lambda figure: (explanation.member or explanation.entry.example).plot(figure=figure),
    )


@group.command("families", short_help="List the named families, by support and trait.")
@click.option(
    "--support",
    metavar="SUPPORT",
    help='A support such as "(0, inf)" or 1..6, or one of real, positive, unit, interval, circle, counts, '
    "finite, continuous, discrete, simplex, vector, matrix, multivariate.",
)
@click.option(
    "--trait",
    multiple=True,
    metavar="TRAIT",
    help="One of symmetric, skewed, bounded, light-tailed, heavy-tailed, conjugate, maximum-entropy, "
    "memoryless, overdispersed, circular, waiting-time, scale-prior. Repeat it to require several.",
)
@add_output_options("json", "plot")
def run_families(support: str | None, trait: Sequence[str], output: OutputOptions) -> None:
    """List the named families. `priorsmith explain NAME` describes one of them.

    \b
    Examples:
      priorsmith families
      priorsmith families --support positive --trait heavy-tailed
      priorsmith families --support counts --plot counts.png
    """
    listing = ps.families(support, ",".join(trait) or ())

    def plot_examples(**options: Any) -> None:
        from ..plots import plot_gallery

        plot_gallery({entry.name: entry.example for entry in listing.get_entries()}, **options)

    output.write_result(
        text=lambda: str(listing),
        data=lambda: {"families": [entry.to_dict() for entry in listing.get_entries()]},
        plot=plot_examples,
    )

"""The command that joins priors by a copula."""

from collections.abc import Sequence

import click

import priorsmith as ps

from .named_values import read_named_priors
from .options import add_output_options, beliefs_argument
from .output import OutputOptions

group = click.Group()


@group.command("copula", short_help="Join priors by a copula that meets your beliefs about pairs.")
@beliefs_argument
@click.option(
    "--prior",
    "marginals",
    multiple=True,
    required=True,
    metavar="NAME=PRIOR",
    help='A marginal: a saved file or a text form, as in "a=Normal(0, 1)". Repeat it for each variable.',
)
@click.option("--closest", is_flag=True, help="If the correlations conflict, take the nearest possible ones.")
@add_output_options("json", "plot", "save", "to")
def run_copula(
    beliefs: Sequence[str], marginals: Sequence[str], closest: bool, output: OutputOptions
) -> None:
    """Join priors by the Gaussian copula of maximum entropy that meets every BELIEF.

    Each BELIEF is about one pair: corr, rank_corr, kendall, concordance or a probability. With no arguments,
    a statistic is of every other pair. Each prior is kept exactly.

    \b
    Examples:
      priorsmith copula "corr(a, b) = 0.6" --prior "a=LogNormal(0, 0.8)" --prior "b=Poisson(4)" --json
      priorsmith copula "rank_corr = 0.3" --prior a=a.json --prior b=b.json --prior c=c.json --to stan
    """
    copula = ps.fit_copula(read_named_priors(marginals, "--prior", output), *beliefs, closest=closest)
    output.write_prior(copula, lambda: {"names": copula.names, "correlation": copula.correlation})

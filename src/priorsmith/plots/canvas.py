"""Figures, axes, colors, labels and legends that all plots share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..distributions.prior import Prior
from ..errors import InputError
from ..formatting import round_decimals, strip_control_characters, truncate_middle

if TYPE_CHECKING:
    import matplotlib.figure

# Aliases are evaluated lazily, so the other modules can name these types without importing matplotlib.
type Artist = matplotlib.artist.Artist
type Axes = matplotlib.axes.Axes
type Figure = matplotlib.figure.Figure
type AxesLike = Axes | Iterable[Axes] | None

#: From Okabe and Ito's palette, which stays distinct under color blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
#: The resolution of a saved image: sharp on a high-density screen at the width of a page.
DPI = 150
_PANEL_WIDTH_INCHES, _PANEL_HEIGHT_INCHES = 4.8, 3.8


def new_figure() -> Figure:
    """Return an empty figure that is not registered with pyplot, so it needs no display and no closing."""
    from matplotlib.figure import Figure

    return Figure(layout="constrained")


def get_axes(ax: AxesLike, figure: Figure | None, columns: int, rows: int = 1) -> list[Axes]:
    """Return `ax` as a list, or if it is None a new grid of axes on `figure` or on a new pyplot figure."""
    from matplotlib import axes as mpl_axes

    if ax is not None:
        grid = list(np.asarray(ax, dtype=object).flat)
        if not grid or not all(isinstance(axes, mpl_axes.Axes) for axes in grid):
            raise InputError(f"ax must be matplotlib axes, not {ax!r:.60}")
        return grid
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(layout="constrained")
    figure.set_size_inches(_PANEL_WIDTH_INCHES * max(columns, 1.35), _PANEL_HEIGHT_INCHES * rows)
    grid = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize="small")
    return grid


def add_legend(axes: Axes) -> None:
    axes.legend(frameon=False, fontsize="small")


def add_figure_legend(axes: Axes, handles: Sequence[Artist] = (), columns: int = 3) -> None:
    """Add a legend below the figure, by default of the artists on `axes`."""
    handles = handles or axes.get_legend_handles_labels()[0]
    axes.figure.legend(
        handles=handles, loc="outside lower center", ncols=columns, frameon=False, fontsize="small"
    )


def escape_label(text: str, max_length: int = 60) -> str:
    """Truncate `text`, and keep matplotlib from parsing it as mathtext or hiding it for a leading `_`."""
    label = truncate_middle(strip_control_characters(text), max_length).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label


def format_prior_label(prior: Prior) -> str:
    """Return the title of `prior`, with numbers rounded to four significant digits or one decimal."""
    return round_decimals(prior.report.title if prior.report else repr(prior))

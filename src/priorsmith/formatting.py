"""Numbers and tables for display: plain text for a terminal, escaped HTML for a notebook."""

import html
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

#: Significant digits shown, which is as many as a belief is sure to be met to.
DISPLAY_DIGITS = 6


def format_number(value: float, scale: float = 0.0, digits: int = DISPLAY_DIGITS) -> str:
    """Format `value` with `digits` significant digits, or more if that resolves the spread `scale`.

    With a `scale`, 1e9 + 0.01 keeps its last digit, and a value that is only rounding error is 0.
    """
    if math.isnan(value):
        return "undefined"
    if 0 < scale < math.inf and 0 < abs(value) < math.inf:
        if abs(value) < scale * 10.0 ** -(digits + 3):
            return "0"
        digits = min(digits + max(int(math.log10(abs(value)) - math.log10(scale)) - 1, 0), 15)
    rounded = f"{value + 0.0:.{digits}g}"
    # 25000 reads better than 2.5e+04.
    return f"{value:.0f}" if "e+" in rounded and abs(value) < 1e7 else rounded


def round_decimals(text: str) -> str:
    """Round each long decimal in `text` to four significant digits, or to one decimal if that is more."""
    return re.sub(r"\d+\.\d{4,}", lambda n: f"{float(n[0]):.{max(4, n[0].index('.') + 1)}g}", text)


def count_distinguishing_digits(value: float, *others: float) -> int:
    """Return the significant digits, at least `DISPLAY_DIGITS`, that distinguish `value` from `others`."""
    counts = range(DISPLAY_DIGITS, 17)
    return next((n for n in counts if all(f"{value:.{n}g}" != f"{x:.{n}g}" for x in others)), DISPLAY_DIGITS)


def strip_control_characters(text: str) -> str:
    """Replace control characters, which a terminal would interpret, with spaces."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def truncate_middle(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2 - 2]}...{text[-(limit // 2 - 1) :]}"


def join_with_conjunction(items: Iterable[str], word: str = "and") -> str:
    """Return a list such as "a, b and c"."""
    texts = list(items)
    return f" {word} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def to_json_value(value: object) -> object:
    """Convert to strict JSON data: arrays become lists, and non-finite numbers become None."""
    if isinstance(value, np.ndarray) and value.dtype == float and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class TextTable:
    """Rows of text under a header. Columns are right-aligned by default."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_aligned_columns: Collection[int] = (0,)

    def render_text(self) -> str:
        cells = [[strip_control_characters(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(get_display_width, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * size for size in widths])

        def pad_cell(index: int, cell: str) -> str:
            gap = " " * (widths[index] - get_display_width(cell))
            return cell + gap if index in self.left_aligned_columns else gap + cell

        return "\n".join("  ".join(pad_cell(*cell) for cell in enumerate(row)).rstrip() for row in cells)

    def render_html(self) -> str:
        sides = ["left" if i in self.left_aligned_columns else "right" for i in range(len(self.header))]

        def render_row(tag: str, row: Sequence[str]) -> str:
            cells = (
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(render_row("td", row) for row in self.rows)
        return f"<table><thead>{render_row('th', self.header)}</thead><tbody>{body}</tbody></table>"


def render_html_block(title: str, table: TextTable | None, notes: Sequence[str] = ()) -> str:
    """Render a titled table for a notebook. The classes stop MathJax from interpreting dollar signs."""
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(title)}</strong></p>'
        f"{table.render_html() if table else ''}{paragraphs}</div>"
    )

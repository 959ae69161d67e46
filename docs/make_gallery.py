"""Write the gallery from the catalogue: `python docs/make_gallery.py`."""

import io
from pathlib import Path

from PIL import Image

import priorsmith as ps
from priorsmith import plots

PAGE = Path(__file__).parent / "gallery.md"
PICTURES = PAGE.parent / "images" / "gallery"
#: A few dozen colours at this resolution keep each picture to a few kilobytes.
DPI, COLOURS = 100, 32

INTRODUCTION = """\
<!-- Written by make_gallery.py from the catalogue. Change a family's story, and run it again. -->

# Where priors come from

Each family is the answer to a story about how values arise, and choosing it says that you believe
something like that story. `priorsmith explain NAME` prints the same entries.
[Constructions](constructions.md) runs the stories as code.
"""

#: A family goes under the first heading whose word selects it.
GROUPS = {
    "real": "On the whole line",
    "positive": "On a half line",
    "continuous": "On an interval or a circle",
    "multivariate": "Vectors and matrices",
    "discrete": "Counts and categories",
    None: "Made from other priors",
}


def escape_markdown(text: str) -> str:
    return text.replace("*", r"\*").replace("|", r"\|").replace("<", "&lt;").replace("\n", "<br>")


def format_section(entry) -> str:
    rows = {"Values": entry.support_description, **entry.get_sections(), "Pictured": f"`{entry.example!r}`"}
    return "\n".join(
        [
            f"### {entry.name}\n",
            f"![{entry.name}](images/gallery/{entry.name}.png)\n",
            f"{escape_markdown(entry.story.assumes)}\n",
            f"`{entry.usage}`\n",
            "| | |\n| --- | --- |",
            *(f"| {heading} | {escape_markdown(text)} |" for heading, text in rows.items()),
            "",
        ]
    )


def page() -> str:
    groups = {heading: [] for heading in GROUPS.values()}
    for entry in ps.families().get_entries():
        groups[GROUPS[next((word for word in GROUPS if word in entry.supports), None)]].append(entry)
    contents = [
        f"- {heading}: " + ", ".join(f"[{entry.name}](#{entry.name.lower()})" for entry in entries)
        for heading, entries in groups.items()
    ]
    parts = [INTRODUCTION, "\n".join(contents) + "\n"]
    for heading, entries in groups.items():
        parts += [f"## {heading}\n", *map(format_section, entries)]
    return "\n".join(parts)


def main() -> None:
    PICTURES.mkdir(parents=True, exist_ok=True)
    for entry in ps.families().get_entries():
        figure, picture = plots.new_figure(), io.BytesIO()
        plots.plot_gallery({entry.name: entry.example}, figure=figure).set_title("")
        figure.savefig(picture, dpi=DPI)
        small = Image.open(picture).convert("RGB").quantize(COLOURS, Image.Quantize.MAXCOVERAGE)
        small.save(PICTURES / f"{entry.name}.png", optimize=True)
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()

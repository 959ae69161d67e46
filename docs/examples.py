"""Finds and runs the examples in a page of the manual, for the tests and for its pictures.

- `python` blocks run in order, in one namespace.
- In a `console` block, each `$ priorsmith ...` line runs. It must succeed, unless the output shown under
  it starts with "Error".
- A block with `title="NAME.csv"`, or another file name, is written to that file.
- A block with `title="needs ..."` uses an optional framework.
"""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner

from priorsmith.cli import main

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]

_FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    language: str
    title: str
    line: int
    text: str

    @property
    def needs_framework(self) -> bool:
        return self.title.startswith("needs")


def blocks(page: Path) -> list[Block]:
    source = page.read_text(encoding="utf-8")
    found = []
    for fence in _FENCE.finditer(source):
        title = re.search(r'title="([^"]*)"', fence[3])
        line = source.count("\n", 0, fence.start(4))
        found.append(Block(fence[2], title[1] if title else "", line, textwrap.dedent(fence[4])))
    return found


def run_page(page: Path, *, frameworks: bool) -> None:
    """Run the page's examples in the current directory."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        if block.needs_framework and not frameworks:
            continue
        if re.fullmatch(r"[\w-]+\.(csv|toml|json|txt)", block.title):
            Path(block.title).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            # The padding makes a traceback name the line of the page.
            exec(compile("\n" * block.line + block.text, str(page), "exec"), namespace)
            pyplot.close("all")
        elif block.language == "console":
            for entry in re.split(r"^\$ ", block.text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
                _run_command(*entry.partition("\n")[::2])


def _run_command(line: str, shown: str) -> None:
    if not line.startswith("priorsmith "):
        return
    words = shlex.split(line, comments=True)[1:]
    words, target = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
    result = CliRunner().invoke(main, words, prog_name="priorsmith")
    expected = (2, 3) if shown.startswith("Error") else (0,)
    assert result.exit_code in expected, f"{line}\nended with status {result.exit_code}:\n{result.output}"
    if target:
        Path(target).write_text(result.stdout, encoding="utf-8")

"""Redraw the manual's pictures: `python docs/make_images.py [PAGE ...]`.

Each page's examples run in a temporary folder. A picture that they save, and that some page shows, is
stored in docs/images/.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib
from examples import DOCS, PAGES, run_page

from priorsmith.plots import DPI


def main(names: list[str]) -> None:
    pages = [DOCS / f"{Path(name).stem}.md" for name in names] or PAGES
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    (DOCS / "images").mkdir(exist_ok=True)
    for page in pages:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            with matplotlib.rc_context({"savefig.dpi": DPI}):
                run_page(page, frameworks=False)
            for picture in sorted(Path().glob("*.png")):
                if f"images/{picture}" in manual:
                    print(shutil.copy(picture, DOCS / "images"))


if __name__ == "__main__":
    main(sys.argv[1:])

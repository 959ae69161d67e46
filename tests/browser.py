"""The workbench as users run it, in Chromium: for its tests, its benchmark and its screenshot."""

import contextlib
import re
import shutil
import subprocess
import sys

import numpy as np

import priorsmith as ps

#: Chromium looks up its maker's hosts at every start. With this it can reach only the workbench.
_OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

QUANTILES = ["quantile(10%) = 9", "median = 20", "quantile(90%) = 48"]
#: Relative to the curve's maximum: about a pixel.
CURVE_TOLERANCE = 5e-3


@contextlib.contextmanager
def serve_app(port=0):
    """Run `priorsmith app`, and yield its address."""
    command = [sys.executable, "-m", "priorsmith", "app", "--port", str(port), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@contextlib.contextmanager
def launch_chromium():
    """Yield the Chromium on PATH, headless."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        raise FileNotFoundError("chromium is not on PATH; on Debian, run: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[_OFFLINE, "--disable-gpu"])
        yield browser
        browser.close()


def get_belief_input(page, number):
    return page.get_by_label(f"Belief {number}", exact=True)


def wait_for_plot(page, beliefs, plot="#plot"):
    """Wait until the selected curve is the one for these beliefs."""
    page.locator(f'{plot}[data-drawn="{"; ".join(beliefs)}"]').wait_for()


def enter_beliefs(page, beliefs, support="Above zero"):
    """Type the beliefs, and wait for their prior."""
    page.get_by_label("Values", exact=True).select_option(label=support)
    for number, text in enumerate(beliefs, start=1):
        get_belief_input(page, number).fill(text)
    wait_for_plot(page, beliefs)


def select_candidate(page, candidate):
    """Select a candidate once the list is up to date."""
    page.locator("#candidates[aria-busy=false]").get_by_text(candidate, exact=True).click()
    page.locator("#prior-title", has_text=candidate).wait_for()


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def compute_curve_error(page, prior, plot="#plot"):
    """Return the error of the drawn curve against the density of `prior`, relative to its maximum."""
    curve, axis, ticks = page.locator(plot).evaluate(
        """(plot) => {
            const path = (selector) => plot.querySelector(selector).getAttribute("d");
            const labels = [...plot.querySelectorAll(".axis text")];
            const ticks = labels.map((text) => [text.getAttribute("x"), text.textContent.replace("−", "-")]);
            return [path(".selected .line"), path(".axis path"), ticks];
        }"""
    )
    xs, ys = np.array(re.findall(r"([-\d.]+),([-\d.]+)", curve), dtype=float).T
    pixels = np.linspace(xs[0], xs[-1], 500)
    heights = float(re.search(r",([\d.]+)H", axis)[1]) - np.interp(pixels, xs, ys)
    density = prior.pdf(np.polyval(np.polyfit(*np.array(ticks, dtype=float).T, 1), pixels))
    # At a jump, rounding to pixels puts a point on either side.
    return float(np.quantile(np.abs(heights / heights.max() - density / density.max()), 0.99))


def expect(locator):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect(locator)


def click_by_role(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def download_file(page, what):
    with page.expect_download() as started:
        click_by_role(page, f"Download {what}")
    return started.value.path().read_bytes()


def open_sheet(page, content, encoding="utf-8"):
    buffer = content if isinstance(content, bytes) else content.encode(encoding)
    file = {"name": "sheet.csv", "mimeType": "text/csv", "buffer": buffer}
    page.set_input_files("#file", file)


def place_chips(page, digits):
    """Set the number of chips in each of the first columns."""
    for column, key in enumerate(digits):
        page.get_by_role("spinbutton", name="Chips from").nth(column).press(key)


def enter_model(page, definitions, beliefs):
    """Type a model in the Model view, and wait for its prediction."""
    click_by_role(page, "Model", "tab")
    for label, texts in (("Definition", definitions), ("Outcome belief", beliefs)):
        for number, text in enumerate(texts, start=1):
            page.get_by_label(f"{label} {number}", exact=True).fill(text)
    page.locator("#prediction-panel[aria-busy=false]").wait_for()


def reopen_sheet(page):
    """Download the sheet, and open it in place of the work."""
    sheet = download_file(page, "sheet")
    open_sheet(page, sheet)
    click_by_role(page, "Replace")
    expect(page.locator("#toast")).to_contain_text("Opened")
    return sheet


def build_sheet(sheet, directory):
    (directory / "priors.csv").write_bytes(sheet)
    return ps.build(directory / "priors.csv")

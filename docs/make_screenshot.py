"""Take the workbench's screenshots. From the project's directory: python -m docs.make_screenshot"""

from pathlib import Path

from tests.browser import click_by_role, enter_beliefs, launch_chromium, select_candidate, serve_app

PARAMETERS = {
    "uptake": ("Share who accept the offer", "From 0 to 1", ["median = 0.3", "P(0.15 < x < 0.5) = 80%"]),
    "outages": ("Outages next year", "Counts: 0, 1, 2, …", ["mean = 4", "P(x > 9) = 5%"]),
    "delay": ("Days from order to delivery", "Above zero", ["median = 20", "quantile(90%) = 42"]),
}


def main() -> None:
    with serve_app() as address, launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1360, "height": 900}, device_scale_factor=1.5)
        page.goto(address)
        page.fill("#title", "Supply model")
        for count, (name, (description, support, beliefs)) in enumerate(PARAMETERS.items()):
            if count:
                page.click("#add-parameter")
            page.fill("#name", name)
            page.fill("#description", description)
            enter_beliefs(page, beliefs, support)
        select_candidate(page, "Gamma")
        page.mouse.click(100, 600)
        page.wait_for_timeout(1500)
        page.screenshot(path=Path(__file__).parent / "images" / "workbench.png")
        click_by_role(page, "Model", "tab")
        click_by_role(page, "See an example")
        page.locator("#model-status.success").wait_for()
        page.wait_for_timeout(1500)
        page.screenshot(path=Path(__file__).parent / "images" / "workbench-model.png")


if __name__ == "__main__":
    main()

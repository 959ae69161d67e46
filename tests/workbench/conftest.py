"""One server and one Chromium for all the workbench's browser tests, and a new profile for each."""

from urllib.parse import urlsplit

import pytest

from tests.browser import launch_chromium, serve_app


@pytest.fixture(scope="package")
def address():
    with serve_app() as found:
        yield found


@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as found:
        yield found


@pytest.fixture
def page(browser, address):
    """A first visit. No script may fail, break the page's policy, or ask anything of another host."""
    context = browser.new_context(
        viewport={"width": 1440, "height": 900}, permissions=["clipboard-read", "clipboard-write"]
    )
    errors, hosts = [], set()
    context.on("weberror", lambda failure: errors.append(failure.error))
    context.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    page = context.new_page()
    page.goto(address)
    yield page
    context.close()
    assert not errors and hosts == {"127.0.0.1"}

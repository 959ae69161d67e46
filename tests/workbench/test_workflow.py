"""The workbench in real Chromium, used as an expert would use it."""

import json
import re
from pathlib import Path

import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.sheets.read import read_sheet
from priorsmith.sheets.specification import PriorSpecification
from tests.browser import (
    CURVE_TOLERANCE,
    QUANTILES,
    click_by_role,
    compute_curve_error,
    download_file,
    enter_beliefs,
    expect,
    get_belief_input,
    get_center,
    open_sheet,
    select_candidate,
    wait_for_plot,
)

pytestmark = pytest.mark.browser


def build_smooth(beliefs):
    return ps.smooth(*beliefs, support="positive")


def test_elicitation_workflow(page, tmp_path):
    page.fill("#name", "delay")
    enter_beliefs(page, QUANTILES)
    assert compute_curve_error(page, build_smooth(QUANTILES)) < CURVE_TOLERANCE
    top = build_smooth(QUANTILES).ppf(0.99)
    expect(page.locator("#feedback")).to_contain_text(f"1 in 100 above {top:.3g}. Do you believe that?")

    get_belief_input(page, 4).press_sequentially("P(x > 70")
    expect(page.locator("#beliefs .invalid")).to_contain_text("never closed")
    assert compute_curve_error(page, build_smooth(QUANTILES)) < CURVE_TOLERANCE
    get_belief_input(page, 4).press_sequentially(") = 20%")
    expect(page.locator("#belief-error")).to_contain_text("can be at most 0.1")
    conflicting = page.locator("#beliefs [aria-invalid=true]").evaluate_all(
        "all => all.map(one => one.value)"
    )
    assert conflicting == [QUANTILES[2], "P(x > 70) = 20%"]
    page.get_by_role("button", name="Change “P(x > 70) = 20%” to").click()
    expect(page.locator("#fit-status")).to_have_text("meets all 4 beliefs")
    click_by_role(page, "Remove belief 4")
    wait_for_plot(page, QUANTILES)

    x, y = get_center(page.get_by_role("slider", name="90% point").locator("circle"))
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 80, y, steps=8)
    dragged = [*QUANTILES[:2], get_belief_input(page, 3).input_value()]
    assert 52 < float(dragged[2].removeprefix("quantile(90%) = ")) < 65
    wait_for_plot(page, dragged)
    assert compute_curve_error(page, build_smooth(dragged)) < CURVE_TOLERANCE
    page.mouse.up()

    click_by_role(page, "+ Parameter")
    page.keyboard.type("uptake")
    page.get_by_label("Values", exact=True).select_option(label="From 0 to 1")
    click_by_role(page, "Chips", "tab")
    expect(page.locator("#chips-upper")).to_have_value("1")
    for column, count in enumerate([1, 3, 4, 2]):
        box = page.locator(".bin-background").nth(column).bounding_box()
        page.mouse.click(box["x"] + 20, box["y"] + box["height"] * (1 - (count - 0.5) / 8))
    shares = ["P(x <= 0.1) = 10%", "P(x <= 0.2) = 40%", "P(x <= 0.3) = 80%", "P(x <= 0.4) >= 95%"]
    wait_for_plot(page, shares)
    select_candidate(page, "Beta")
    expect(page.locator("#fit-status")).to_contain_text("closest fit")

    click_by_role(page, "Code", "tab")
    click_by_role(page, "SciPy", "tab")
    page.get_by_label("All parameters").check()
    click_by_role(page, "Copy code")
    expect(page.locator("#toast")).to_contain_text("clipboard")
    exported = {}
    exec(page.evaluate("navigator.clipboard.readText()"), exported)
    beta = ps.fit("Beta", *shares[:3], closest=True)
    assert exported["uptake"].mean() == pytest.approx(beta.mean())
    assert exported["delay"].median() == pytest.approx(20, rel=1e-4)

    (tmp_path / "priors.csv").write_bytes(download_file(page, "sheet"))
    built = ps.build(tmp_path / "priors.csv")
    assert [str(one) for one in built["delay"].report.beliefs] == dragged
    assert built["uptake"].mean() == pytest.approx(beta.mean())
    assert dragged[2] in download_file(page, "report").decode()


def test_keyboard_navigation(page):
    def tab_to(selector, key="Tab"):
        for _ in range(60):
            page.keyboard.press(key)
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"{selector} cannot be reached")

    tab_to("#quick-start input")
    for number, key in (("8", "Tab"), ("20", "Tab"), ("60", "Enter")):
        page.keyboard.type(number)
        page.keyboard.press(key)
    beliefs = ["quantile(5%) = 8", "median = 20", "quantile(95%) = 60"]
    wait_for_plot(page, beliefs)
    tab_to("[aria-label=median]")
    for _ in range(9):
        page.keyboard.press("Shift+ArrowLeft")
    moved = get_belief_input(page, 2).input_value()
    assert 8 < float(moved.removeprefix("median = ")) < 20, "it stops short of its neighbour"
    page.keyboard.press("Control+z")
    expect(get_belief_input(page, 2)).to_have_value("median = 20")

    expect(page.locator(".candidate").nth(1)).to_be_visible()
    first = page.locator("#prior-title").text_content()
    tab_to("[type=radio]", "Shift+Tab")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#prior-title")).not_to_have_text(first)

    tab_to("#modes [role=tab]", "Shift+Tab")
    page.keyboard.press("ArrowRight")
    tab_to("[role=spinbutton]")
    for key in ("2", "ArrowRight", "ArrowUp", "ArrowUp", "ArrowUp", "ArrowDown", "ArrowRight", "1"):
        page.keyboard.press(key)
    expect(page.locator("#chips-count")).to_contain_text("5 chips")


def test_reload_keeps_incomplete_belief(page):
    page.get_by_label("Surprisingly low").fill("4")
    page.reload()
    expect(page.get_by_label("Surprisingly low")).to_have_value("4")
    enter_beliefs(page, QUANTILES)
    page.fill("#description", "Days")
    get_belief_input(page, 2).fill("median = ")
    expect(page.locator("#beliefs .invalid")).to_be_visible()
    page.reload()
    expect(get_belief_input(page, 2)).to_have_value("median = ")
    expect(page.locator("#description")).to_have_value("Days")
    expect(page.locator("#plot .selected .line")).to_be_visible()
    expect(page.locator("#fit-status")).to_have_text("uses 2 of 3 beliefs")


def test_version_1_storage_opens(page):
    """The file is a dump of the localStorage of version 1 of the workbench."""
    stored = json.loads((Path(__file__).parents[1] / "workbench_storage_v1.json").read_text())
    page.evaluate("items => { localStorage.clear(); Object.assign(localStorage, items); }", stored)
    page.reload()
    expect(page.locator("#title")).to_have_value("Trial 7")
    expect(page.locator("#parameters strong")).to_have_text(["rate", "share", "cost", "delay"])
    expect(page.locator("#sheet-errors")).to_contain_text("the family is 'normal' here")
    expect(page.locator("#prior-title")).to_contain_text("Gamma")
    expect(page.locator("#data")).to_have_value("21, 25")
    expect(page.locator("#posterior-statistics")).to_be_visible()
    assert compute_curve_error(page, ps.fit("Gamma", *QUANTILES[1:])) < CURVE_TOLERANCE

    page.locator("#parameters").get_by_text("cost").click()
    expect(page.get_by_label("Surprisingly low")).to_have_value("4")
    page.locator("#parameters").get_by_text("share").click()
    expect(page.locator("#chips-count")).to_contain_text("10 chips")
    sheet = read_sheet(download_file(page, "sheet"))
    assert sheet.specifications[:2] == [
        PriorSpecification(
            "rate", "gamma", "positive", ("mean = 2", "sd = 1"), "Ann", 3, True, "Per day", "linear"
        ),
        PriorSpecification(
            "rate", "smooth", "positive", ("median = 3", "quantile(90%) = 6"), "Bo", 1, False, "Bo's view"
        ),
    ]

    page.fill("#title", "Trial 8")
    saved = json.loads(page.evaluate("localStorage['priorsmith.work.1']"))
    expected = json.loads(stored["priorsmith.work.1"]) | {"title": "Trial 8"}
    pooling = expected.pop("pooling")
    for parameter in expected["parameters"]:
        parameter |= {"pooling": pooling} | ({} if parameter["data"] else {"likelihood": None})
    assert {key: saved[key] for key in expected} == expected


def test_empty_bins_follow_support(page):
    click_by_role(page, "Chips", "tab")
    page.get_by_label("Values", exact=True).select_option(label="Other…")
    page.fill("#support", "1..6")
    expect(page.get_by_role("spinbutton", name="Chips from")).to_have_count(6)
    for column, key in enumerate("1234"):
        page.get_by_role("spinbutton", name="Chips from").nth(column).press(key)
    wait_for_plot(page, ["P(x <= 1) = 10%", "P(x <= 2) = 30%", "P(x <= 3) = 60%", "P(x <= 4) >= 95%"])


def test_second_tab_stays_synchronized(page, address):
    other = page.context.new_page()
    other.goto(address)
    enter_beliefs(page, QUANTILES)
    expect(get_belief_input(other, 3)).to_have_value(QUANTILES[2])
    other.fill("#name", "delay")
    expect(page.locator("#name")).to_have_value("delay")
    expect(get_belief_input(page, 3)).to_have_value(QUANTILES[2])


@pytest.mark.parametrize("path", ["prior", "candidates"])
def test_outdated_response_is_ignored(page, path):
    enter_beliefs(page, QUANTILES[1:])
    # The first reply about the slow belief is held back, even from its own cancellation.
    page.evaluate(
        """(path) => {
            const send = fetch;
            window.fetch = async (url, { signal, ...request }) => {
                const response = await send(url, request);
                const slow = url.endsWith(path) && request.body.includes("mean = 26") && !window.release;
                if (slow) await new Promise((resolve) => (window.release = resolve));
                return response;
            };
        }""",
        path,
    )
    get_belief_input(page, 3).fill("mean = 26")
    page.wait_for_function("() => Boolean(window.release)")
    get_belief_input(page, 3).fill("")
    get_belief_input(page, 1).fill("median = 30")
    newer = ["median = 30", QUANTILES[2]]
    wait_for_plot(page, newer)
    names = [re.compile(row.name, re.IGNORECASE) for row in ps.suggest(*newer, support="positive")]
    expect(page.locator(".candidate .title")).to_have_text(names)
    page.evaluate("window.release()")
    page.wait_for_timeout(300)
    assert compute_curve_error(page, build_smooth(newer)) < CURVE_TOLERANCE
    expect(page.locator(".candidate .title")).to_have_text(names)


def test_reconnect_after_outage(page):
    enter_beliefs(page, QUANTILES)
    page.route("**/api/*", lambda route: route.abort())
    get_belief_input(page, 2).fill("median = 22")
    expect(page.locator("#offline")).to_be_visible()
    page.unroute("**/api/*")
    wait_for_plot(page, [QUANTILES[0], "median = 22", QUANTILES[2]])
    expect(page.locator("#offline")).to_be_hidden()


def test_export_requires_accepted_residuals(page):
    enter_beliefs(page, QUANTILES[1:])
    select_candidate(page, "Gamma")
    get_belief_input(page, 3).fill(QUANTILES[0])
    expect(page.locator("#belief-error")).to_contain_text("No Gamma meets every belief")
    click_by_role(page, "Download report")
    expect(page.get_by_role("dialog")).to_contain_text("Accept it, or pick another prior")
    click_by_role(page, "Close")
    click_by_role(page, "Accept the closest")
    assert b"missed" in download_file(page, "report")


def test_pool_and_posterior(page):
    enter_beliefs(page, ["mean = 0", "sd = 1"], "Any number")
    click_by_role(page, "+ Expert")
    enter_beliefs(page, ["mean = 4", "sd = 1"], "Any number")
    click_by_role(page, "Pool", "tab")
    page.get_by_label("Weight of Expert 1").fill("3")
    page.get_by_label("Weight of Expert 2").fill("1")
    page.select_option("#pooling", "log")
    expect(page.locator("#assumptions td").nth(1)).to_have_text("1")
    assert compute_curve_error(page, stats.norm(1, 1)) < CURVE_TOLERANCE
    click_by_role(page, "Try it on data", "tab")
    page.fill("#data", "2, 4, 5")
    expect(page.locator("#posterior-error")).to_contain_text("Give the typical error")
    page.get_by_label("Its typical error (sd)").fill("1")
    after = page.locator("#posterior-statistics tr").last.locator("td")
    expect(after).to_have_text(["2.18", "3", "3.82", "3", "0.5"])


def test_sheet_import_round_trip(page):
    name = "<img src=x onerror=alert(1)>"
    text = (
        f"Étude\nparameter,support,family,belief\n{name},positive,gamma,mean = 2\n,,,sd = 1\n"
        "lag,positive,smooth,median = 3\n,,,quantile(0.9) = 2\nrate,,gama,<b>mean</b>\n"
    )
    open_sheet(page, text, "cp1252")
    expect(page.locator("#sheet-errors")).to_contain_text("3 problems")
    expect(page.locator("#parameters strong")).to_have_text([name, "lag", "rate"])
    page.locator("#sheet-issues li", has_text="(lag)").get_by_role("button").click()
    expect(page.locator("#beliefs .conflict")).to_have_count(2)
    assert page.locator(".page :is(img, b)").count() == 0
    before, after = read_sheet(text.encode()), read_sheet(download_file(page, "sheet"))
    assert (after.title, after.specifications) == (before.title, before.specifications)

    open_sheet(page, "variable,distribution,lower,upper\nyield,lognormal,2.5,9\n")
    click_by_role(page, "Replace")
    expect(page.locator("#parameters strong")).to_have_text(["yield"])
    click_by_role(page, "Undo")
    expect(page.locator("#parameters strong")).to_have_count(3)


def test_catalog_sliders_and_fit(page):
    enter_beliefs(page, QUANTILES[1:])
    click_by_role(page, "Catalogue", "tab")
    page.select_option("#families", "Gamma")
    page.get_by_role("slider", name="shape").press("End")
    expect(page.locator("#form")).to_have_value("Gamma(shape=30, rate=2)")
    expect(page.locator("#member-statistics td").nth(3)).to_have_text("15")
    page.fill("#search", "weib")
    page.select_option("#families", "Weibull")
    page.get_by_role("button", name="Fit to my beliefs").click()
    expect(page.locator("#prior-title")).to_contain_text("Weibull")
    assert compute_curve_error(page, ps.fit("Weibull", *QUANTILES[1:])) < CURVE_TOLERANCE


def test_interval_end_stops_at_median(page):
    enter_beliefs(page, ["median = 20", "90% CI = 10 to 40"])
    page.wait_for_timeout(300)
    handle = page.get_by_role("slider", name="5% point", exact=True)
    for _ in range(20):
        handle.press("PageUp")
    expect(get_belief_input(page, 2)).to_have_value(re.compile(r"90% CI = 1[1-9][.\d]* to 40"))


def test_touch_drag(page):
    page.set_viewport_size({"width": 768, "height": 1024})
    enter_beliefs(page, ["median = 20", "P(10 < x < 40) = 80%"])
    touch = page.context.new_cdp_session(page)
    touch.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    page.wait_for_timeout(300)
    x, y = get_center(page.get_by_role("slider", name="to", exact=True).locator("circle"))
    for kind, shift in (("touchStart", 0), ("touchMove", 20), ("touchMove", 40), ("touchMove", 100)):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x + shift, "y": y}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(get_belief_input(page, 2)).to_have_value(re.compile(r"P\(10 < x < (4[7-9]|5\d)[.\d]*\) = 80%"))


@pytest.mark.parametrize("width", [390, 768, 1024])
def test_no_horizontal_overflow(page, width):
    page.set_viewport_size({"width": width, "height": 1024})
    enter_beliefs(page, QUANTILES)
    open_sheet(page, "variable,lower,upper\n" + "".join(f"effect_{i},0,{i + 1}\n" for i in range(30)))
    click_by_role(page, "Add")
    expect(page.locator("#parameters span").last).to_have_text("15 (0 to 30)")
    assert page.locator("#parameters button").last.bounding_box()["width"] > 70
    click_by_role(page, "+ Expert")
    page.keyboard.type("Professor Wolfeschlegelsteinhausenbergerdorff of the Institute for Long Names")
    click_by_role(page, "Expert 1", "tab")
    for tab in ("Code", "Try it on data", "Chips", "Pool", "Model", "Catalogue"):
        click_by_role(page, tab, "tab")
        page.wait_for_timeout(200)
        assert page.evaluate("document.documentElement.scrollWidth") <= width

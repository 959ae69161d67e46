"""The page shows results only for its current input, and no gesture, reload or sheet loses work."""

import json
import re

import pytest
from scipy import stats

import priorsmith as ps
from tests.browser import (
    CURVE_TOLERANCE,
    QUANTILES,
    build_sheet,
    click_by_role,
    compute_curve_error,
    download_file,
    enter_beliefs,
    expect,
    get_belief_input,
    open_sheet,
    place_chips,
    reopen_sheet,
    select_candidate,
    wait_for_plot,
)

pytestmark = pytest.mark.browser

POOL_SHEET = 'parameter,expert,family,belief\na,Ann,"Normal(0, 1)",\na,Bo,"Laplace(4, 1)",\n'
CHIP_BELIEFS = ["P(x <= 0.1) = 10%", "P(x <= 0.2) = 40%", "P(x <= 0.3) = 80%", "P(x <= 0.4) >= 95%"]


def get_workspace(page):
    """Return the stored workspace without its random ids and the rows that it was read from."""
    text = page.evaluate("localStorage['priorsmith.work.1']")
    return json.loads(
        text, object_hook=lambda item: {key: item[key] for key in item.keys() - {"id", "locations"}}
    )


def start_chips(page):
    page.get_by_label("Values", exact=True).select_option(label="From 0 to 1")
    click_by_role(page, "Chips", "tab")
    expect(page.locator("#chips-upper")).to_have_value("1")
    place_chips(page, "1342")
    wait_for_plot(page, CHIP_BELIEFS)
    assert page.locator(".handle").count() == 0


def set_bin_field(page, label, value):
    page.get_by_label(label, exact=True).fill(value)
    page.keyboard.press("Enter")


def test_log_pool_survives_the_sheet(page, tmp_path):
    open_sheet(page, POOL_SHEET.replace("Laplace", "Normal"))
    click_by_role(page, "Pool", "tab")
    page.select_option("#pooling", "log")
    page.get_by_label("Weight of Ann").fill("3/4")
    page.get_by_label("Weight of Bo").fill("1/4")
    prior = build_sheet(reopen_sheet(page), tmp_path)["a"]
    assert (prior.mean(), prior.std()) == pytest.approx((1, 1))
    click_by_role(page, "Pool", "tab")
    expect(page.locator("#assumptions td")).to_have_text(["-0.645", "1", "2.64", "1", "1"])
    expect(page.get_by_label("Weight of Ann")).to_have_value("3/4")


def test_unfinished_work_survives_the_sheet(page, tmp_path):
    page.fill("#name", "NA")
    enter_beliefs(page, ["median = 0.2", "sd = 0.1"], "From 0 to 1")
    start_chips(page)
    for name in ("Bob", "BOB", "NA"):
        click_by_role(page, "+ Expert")
        page.keyboard.type(name)
    click_by_role(page, "+ Parameter")
    page.keyboard.type("NA")
    page.get_by_label("Surprisingly low").fill("4")
    expected = get_workspace(page)
    sheet = reopen_sheet(page)
    assert get_workspace(page) == expected
    expect(page.locator("#parameters span")).to_have_text(["1 of 4 experts so far", "no beliefs yet"])
    expect(page.locator("#sheet-errors")).to_be_hidden()
    with pytest.raises(ps.InputError, match=r"(?s)expert Bob\): no belief.*another parameter"):
        build_sheet(sheet, tmp_path)


def test_empty_chips_tab_keeps_typed_beliefs(page, tmp_path):
    enter_beliefs(page, QUANTILES)
    click_by_role(page, "Chips", "tab")
    expect(page.locator("#chips-count")).to_contain_text("your statements give the prior")
    expect(page.locator("#fit-status")).to_have_text("meets all 3 beliefs")
    assert build_sheet(reopen_sheet(page), tmp_path)["x"].ppf(0.9) == pytest.approx(48)
    click_by_role(page, "Statements", "tab")
    expect(get_belief_input(page, 3)).to_have_value(QUANTILES[2])


def test_emptied_belief_leaves_the_plot_on_blur(page):
    enter_beliefs(page, QUANTILES)
    click_by_role(page, "Code", "tab")
    expect(page.locator("#copy")).to_be_enabled()
    get_belief_input(page, 1).fill("")
    expect(page.locator("#fit-status")).to_have_text("as it was before this edit")
    expect(page.locator("#copy")).to_be_disabled()
    page.click("#beliefs-title")
    wait_for_plot(page, QUANTILES[1:])
    expect(page.locator("#code:not(.stale)")).to_contain_text("LogNormal")
    assert compute_curve_error(page, ps.fit("LogNormal", *QUANTILES[1:])) < CURVE_TOLERANCE


def test_unanswered_edit_is_marked_stale(page):
    enter_beliefs(page, QUANTILES)
    expect(page.locator("#candidates[aria-busy=false]")).to_contain_text("meets all")
    expect(page.locator("#parameters span")).to_have_text(re.compile(r"^20 \("))
    page.route("**/api/*", lambda route: route.abort())
    get_belief_input(page, 2).fill("median = 2000")
    assert page.locator("#beliefs .met").count() == 0
    assert "meets" not in page.locator("#workbench").inner_text().replace("meets the", "")
    expect(page.locator("#offline")).to_be_visible()
    for selector in ("#plot-panel", "#assumptions", "#candidates", "#parameters span"):
        expect(page.locator(selector)).to_have_attribute("aria-busy", "true")
    expect(page.get_by_role("slider", name="median")).to_have_count(0)


def test_unanswered_weight_marks_the_pool_stale(page):
    open_sheet(page, POOL_SHEET)
    click_by_role(page, "Pool", "tab")
    expect(page.locator("#prior-title")).to_have_text("Linear pool of 2 experts")
    page.route("**/api/*", lambda route: route.abort())
    page.get_by_label("Weight of Ann").fill("9")
    assert page.locator("#fit-status").text_content() == "not yet updated"
    assert page.locator("#plot-panel.stale, #pool.stale, #assumptions.stale").count() == 3


def test_accepted_residuals_cover_only_those_beliefs(page):
    enter_beliefs(page, QUANTILES)
    select_candidate(page, "LogNormal")
    expect(page.locator("#belief-error")).to_be_empty()
    get_belief_input(page, 2).fill("median = 40")
    expect(page.locator("#belief-error")).to_contain_text("No LogNormal meets every belief")
    click_by_role(page, "Accept the closest")
    expect(page.locator("#belief-error")).to_be_empty()
    get_belief_input(page, 2).fill("median = 400")
    expect(page.locator("#belief-error")).to_contain_text("cannot all hold")
    click_by_role(page, "Download report")
    expect(page.get_by_role("dialog")).to_contain_text("The report is not ready")


def test_invalid_weight_is_an_error(page):
    open_sheet(page, POOL_SHEET)
    click_by_role(page, "Pool", "tab")
    page.get_by_label("Weight of Bo").fill("1")
    for weight in ("-1", "n/a"):
        page.get_by_label("Weight of Ann").fill(weight)
        expect(page.locator("#pool-error")).to_contain_text(
            f"Ann: a weight is a number from 0 up, such as 2 or 1/2, not '{weight}'"
        )
        expect(page.locator("#plot-panel")).to_have_attribute("aria-busy", "true")


def test_report_names_dropped_rows(page):
    text = "parameter,family,belief,description\na,gamma,mean = 2,\na,,sd = 1,\na,normal,median = 2,\n"
    open_sheet(page, text + "b,poisson,mean = 1,500\n")
    issues = page.locator("#sheet-issues li")
    expect(issues).to_have_text([re.compile(r"^Row 5 \(b\)(?!.*left out)"), re.compile(r"^Row 4 .*left out")])
    report = download_file(page, "report").decode()
    assert "Every stated belief is met" not in report and "row 4 (a)" in report
    click_by_role(page, "I have corrected them")
    assert b"Every stated belief is met" in download_file(page, "report")


def test_report_attributes_assumptions_to_experts(page):
    open_sheet(page, POOL_SHEET)
    expect(page.locator("#name")).to_have_value("a")
    pool, ann, bo = download_file(page, "report").decode().split("<h3>Expert ")
    normal, laplace = (family.story.assumes[:30] for family in (ps.Normal, ps.Laplace))
    assert [(normal in part, laplace in part) for part in (pool, ann, bo)] == [
        (False, False),
        (True, False),
        (False, True),
    ]


def test_sheet_errors_have_rows_and_exclude_later_edits(page):
    open_sheet(page, "parameter,belief\na,median = 3\na,sd = 1\nb,median = 3\nb,meen = 2\n")
    expect(page.locator("#sheet-issues li")).to_have_text([re.compile(r"^Row 5 \(b\): ")])
    get_belief_input(page, 2).fill("sd = -1")
    expect(page.locator("#parameters span")).to_have_text(["needs attention"] * 2)
    expect(page.locator("#sheet-issues li")).to_have_count(1)


def test_errors_in_an_edited_download_have_rows(page):
    enter_beliefs(page, QUANTILES)
    open_sheet(page, download_file(page, "sheet").replace(b"median", b"medain"))
    click_by_role(page, "Replace")
    expect(page.locator("#sheet-issues li")).to_have_text([re.compile(r"^Row 3 \(x\): 'medain'")])


def test_double_click_makes_one_change(page):
    open_sheet(
        page, POOL_SHEET + "".join(f'{n},{e},"Normal(0, 1)",\n' for n, e in ("aC", "aD", "bA", "cA", "dA"))
    )
    page.get_by_label("Remove this expert").dblclick()
    expect(page.locator("#experts button")).to_have_text(["Bo", "C", "D", "Pool"])
    page.locator("#parameters").get_by_text("d", exact=True).click()
    page.get_by_role("button", name="Remove parameter").dblclick()
    expect(page.locator("#parameters strong")).to_have_text(["a", "b", "c"])
    page.get_by_role("button", name="+ Parameter").dblclick()
    enter_beliefs(page, ["mean = 25", *QUANTILES])
    page.get_by_label("Remove belief 1").dblclick()
    wait_for_plot(page, QUANTILES)
    for name, expected in (("Fit to my beliefs", "a b c x"), ("Add as a parameter", "a b c x x_2")):
        click_by_role(page, "Catalogue", "tab")
        expect(page.locator("#use-member")).to_have_attribute("aria-busy", "false")
        button = page.get_by_role("button", name=name)
        # The right end of the button is where "Remove parameter" appears.
        button.dblclick(position={"x": button.bounding_box()["width"] - 15, "y": 15})
        expect(page.locator("#parameters strong")).to_have_text(expected.split())
        expect(page.locator("#experts")).to_be_hidden()


def test_undo_survives_reload(page):
    enter_beliefs(page, QUANTILES)
    click_by_role(page, "Remove belief 1")
    page.reload()
    click_by_role(page, "Undo")
    wait_for_plot(page, QUANTILES)
    page.reload()
    click_by_role(page, "Redo")
    wait_for_plot(page, QUANTILES[1:])


def test_chips_keep_their_values_in_new_bins(page):
    start_chips(page)
    for bin_count in (20, 5, 7, 10):
        set_bin_field(page, "Columns", str(bin_count))
        expect(page.locator(".bin")).to_have_count(bin_count)
        expect(page.locator("#chips-count")).to_contain_text("10 chips")
        median = page.locator("#assumptions[aria-busy=false] td").nth(1).text_content()
        assert float(median) == pytest.approx(0.225, abs=0.03)
        assert not re.search(r"\d{8}", page.locator("#workbench").inner_text())
    wait_for_plot(page, CHIP_BELIEFS)


def test_rejected_bins_are_explained(page):
    start_chips(page)
    for label, value, message, original in (
        ("To", "0.2", "would leave out 6 of your chips", "1"),
        ("From", "2", "To must be above From", "0"),
        ("From", "-1", "From cannot be below 0", "0"),
        ("Columns", "41", "from 2 to 40", "10"),
    ):
        set_bin_field(page, label, value)
        page.click("#beliefs-title")
        expect(page.locator("#chips-message")).to_contain_text(message)
        expect(page.get_by_label(label, exact=True)).to_have_value(value)
        wait_for_plot(page, CHIP_BELIEFS)
        set_bin_field(page, label, original)
        expect(page.locator("#chips-message")).to_be_empty()


def test_custom_empty_bins_are_kept(page):
    click_by_role(page, "Chips", "tab")
    set_bin_field(page, "To", "50")
    click_by_role(page, "Statements", "tab")
    page.get_by_label("Values", exact=True).select_option(label="Above zero")
    click_by_role(page, "Chips", "tab")
    expect(page.locator("#chip-beliefs")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#chips-upper")).to_have_value("50")
    page.get_by_label("Values", exact=True).select_option(label="From 0 to 1")
    expect(page.locator("#toast")).to_contain_text("have been reset")


def test_edit_as_statements_asks_first(page):
    enter_beliefs(page, ["mean = 0.22", "sd = 0.1"], "From 0 to 1")
    start_chips(page)
    click_by_role(page, "Edit as statements")
    expect(page.get_by_role("dialog")).to_contain_text("mean = 0.22")
    click_by_role(page, "Keep both")
    expect(get_belief_input(page, 1)).to_have_value("mean = 0.22")
    expect(get_belief_input(page, 3)).to_have_value(CHIP_BELIEFS[0])


def test_fit_over_a_catalog_member_asks_first(page):
    click_by_role(page, "Catalogue", "tab")
    expect(page.locator("#use-member")).to_have_attribute("aria-busy", "false")
    click_by_role(page, "Add as a parameter")
    click_by_role(page, "Catalogue", "tab")
    page.select_option("#families", "Gamma")
    page.get_by_role("button", name="Fit to my beliefs").click()
    click_by_role(page, "Cancel")
    click_by_role(page, "Workbench", "tab")
    expect(page.locator("#prior-title")).to_contain_text("Normal")
    assert compute_curve_error(page, stats.norm()) < CURVE_TOLERANCE


def test_open_over_parameters_without_beliefs_asks_first(page):
    page.fill("#name", "dose")
    open_sheet(page, POOL_SHEET)
    click_by_role(page, "Add")
    expect(page.locator("#parameters strong")).to_have_text(["dose", "a"])

"""The Model view: outcomes, beliefs about them, and dependence."""

import re

import numpy as np
import pytest
from scipy import stats

from tests.browser import (
    CURVE_TOLERANCE,
    build_sheet,
    click_by_role,
    compute_curve_error,
    download_file,
    enter_model,
    expect,
    get_center,
    open_sheet,
    reopen_sheet,
    wait_for_plot,
)

pytestmark = pytest.mark.browser

Z = stats.norm.ppf(0.95)
PAIR_SHEET = 'parameter,family,belief\nprice,"Normal(10, 3)",\n<b>cost</b>,"Normal(5, 4)",\n'


def get_input(page, label):
    return page.get_by_label(label, exact=True)


def test_dragged_belief_refits_the_priors(page, tmp_path):
    page.fill("#name", "slope")
    beliefs = ["interval(y(2), 90%) = [5, 15]", "interval(y(0), 90%) = [-3, 3]"]
    enter_model(page, ["a ~ Normal", "y(t) = a + slope * t"], beliefs)
    expect(page.locator("#model-status")).to_have_text("meets every belief")
    x, y = get_center(page.get_by_role("slider", name="95% point").locator("circle"))
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 60, y, steps=3)
    page.mouse.up()
    beliefs[0] = get_input(page, "Outcome belief 1").input_value()
    upper = float(re.fullmatch(r"interval\(y\(2\), 90%\) = \[5, (.*)\]", beliefs[0])[1])
    assert 16 < upper < 18
    wait_for_plot(page, beliefs, "#prediction")
    outcome = stats.norm((5 + upper) / 2, (upper - 5) / 2 / Z)
    slope = stats.norm(outcome.mean() / 2, np.sqrt(outcome.var() - (3 / Z) ** 2) / 2)
    assert compute_curve_error(page, outcome, "#prediction") < 4 * CURVE_TOLERANCE
    assert compute_curve_error(page, slope, "#model-priors li:has-text('slope') .plot") < 4 * CURVE_TOLERANCE
    expect(page.locator("#model-code pre:not(.stale)")).to_contain_text('pm.Normal("slope"')
    code = page.locator("#model-code pre").text_content()

    assert b"Predicted by the model" in download_file(page, "report")
    built = build_sheet(reopen_sheet(page), tmp_path)
    assert built["slope"].std() == pytest.approx(slope.std(), rel=5e-3) and built.code("pymc") == code
    expect(page.locator("#parameters span")).to_have_text("fitted in the model")
    click_by_role(page, "Model", "tab")
    expect(get_input(page, "Outcome belief 1")).to_have_value(beliefs[0])


def test_model_errors_mark_lines_and_results(page):
    click_by_role(page, "Model", "tab")
    click_by_role(page, "See an example")
    expect(page.locator("#outcome-beliefs .met")).to_have_count(3)
    click_by_role(page, "trend(0)", "tab")
    expect(page.locator("#prediction-title")).to_have_text("Prediction of trend(0)")
    click_by_role(page, "+ Median")
    assert page.locator("#outcome-beliefs .met").count() == 0
    expect(page.locator("#outcome-beliefs .invalid input")).to_have_value("median(trend(0)) = ")
    expect(page.locator("#model-status")).to_have_text("as it was before this edit")
    expect(page.locator("#model-code button.primary")).to_be_disabled()
    page.keyboard.type("11.5")
    expect(page.locator("#outcome-beliefs .conflict")).to_have_count(2)
    click_by_role(page, "Accept the closest")
    expect(page.locator("#model-status")).to_contain_text("closest fit")
    get_input(page, "Outcome belief 4").fill("median(trend(0)) = 11.8")
    expect(page.locator("#model-error")).to_contain_text("cannot meet these beliefs")


def test_dependence_reaches_scatter_sheet_and_report(page, tmp_path):
    open_sheet(page, PAIR_SHEET)
    expect(page.locator("#name")).to_have_value("price")
    click_by_role(page, "Model", "tab")
    expect(page.locator("#scatter-summary")).to_contain_text("<b>cost</b> is above its own is 50%")
    page.get_by_label("Rank correlation").fill("0.6")
    expect(page.locator("#dependence .met input")).to_have_value("rank_corr(price, `<b>cost</b>`) = 0.6")
    points = np.array(
        re.findall(r"([\d.]+),([\d.]+)", page.locator(".points").get_attribute("d")), dtype=float
    )
    assert -stats.spearmanr(points).statistic == pytest.approx(0.6, abs=0.03)

    get_input(page, "Definition 1").fill("margin = price - `<b>cost</b>`")
    correlation = 2 * np.sin(np.pi * 0.6 / 6)
    expect(page.locator("#prediction-statistics td").last).to_have_text(
        f"{(25 - 24 * correlation) ** 0.5:.3g}"
    )
    assert page.locator("#model b").count() == 0
    report = download_file(page, "report").decode()
    assert "Dependence" in report and "<b>" not in report
    assert build_sheet(reopen_sheet(page), tmp_path).copula.correlation[0, 1] == pytest.approx(correlation)
    phone = page.context.new_page()
    phone.set_viewport_size({"width": 390, "height": 800})
    phone.set_content(report)
    assert phone.locator("html, .scrollable").evaluate_all(
        "all => all.every((e) => e.scrollWidth <= e.clientWidth)"
    )

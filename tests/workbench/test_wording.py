"""The page as a person who writes no code reads it."""

import re

import pytest
from scipy import stats

import priorsmith as ps
from tests.browser import (
    CURVE_TOLERANCE,
    QUANTILES,
    click_by_role,
    compute_curve_error,
    download_file,
    enter_beliefs,
    expect,
    get_belief_input,
    open_sheet,
    place_chips,
    wait_for_plot,
)

pytestmark = pytest.mark.browser


def open_family(page, name):
    click_by_role(page, "Catalogue", "tab")
    page.select_option("#families", name)
    expect(page.locator("#form")).to_have_value(re.compile(f"^{name}"))
    expect(page.locator("#member")).to_have_attribute("aria-busy", "false")


def test_percentages_from_0_to_100(page):
    page.get_by_label("Values", exact=True).select_option(label="From 0 to 100")
    for label, text in (("Surprisingly low", "10%"), ("The middle", "30%"), ("Surprisingly high", "60%")):
        page.get_by_label(label).fill(text)
    click_by_role(page, "Draw my prior")
    expect(page.locator("#assumptions td").nth(1)).to_have_text("30")
    click_by_role(page, "Remove belief 1")
    open_family(page, "Beta")
    page.get_by_role("button", name="Fit to my beliefs").click()
    expect(page.locator("#prior-title")).to_contain_text("Beta")
    unit = ps.fit("Beta", "median = 0.3", "quantile(95%) = 0.6")
    assert compute_curve_error(page, stats.beta(*unit.values[:2], scale=100)) < CURVE_TOLERANCE


def test_trial_of_a_proportion(page):
    open_sheet(page, 'parameter,family,belief\nuptake,"Beta(2, 8)",\n')
    click_by_role(page, "Try it on data", "tab")
    expect(page.locator("#likelihood-kind")).to_have_value("successes out of n")
    page.fill("#data", "7")
    expect(page.locator("#posterior-error")).to_contain_text("give n")
    page.get_by_label("n, if the same for all").fill("30")
    expect(page.locator("#posterior-summary")).to_have_text("Read 1 observation: 7 of 30.")
    page.fill("#data", "7 of 20, 3 of 10")
    expect(page.locator("#posterior-summary")).to_have_text("Read 2 observations: 7 of 20, 3 of 10.")
    expect(page.locator("#posterior-statistics tr").last.locator("td").nth(3)).to_have_text("0.3")


def test_trial_of_a_rate(page):
    open_sheet(page, 'parameter,family,belief\nrate,"Gamma(shape=2, rate=1)",\n')
    click_by_role(page, "Try it on data", "tab")
    page.fill("#data", "3, 0, 5")
    expect(page.locator("#likelihood-kind")).to_have_value("a count at this rate")
    expect(page.locator("#posterior-statistics tr").last.locator("td").nth(3)).to_have_text("2.5")


def test_residual_is_in_the_users_units(page):
    enter_beliefs(page, QUANTILES)
    hint = page.locator(
        "#candidates[aria-busy=false] .candidate", has=page.get_by_text("LogNormal", exact=True)
    ).locator(".hint")
    belief, achieved = re.fullmatch(r"You said (.*); it gives (.*)\.", hint.text_content()).groups()
    expected = ps.fit("LogNormal", *QUANTILES, closest=True).ppf([0.1, 0.5, 0.9][QUANTILES.index(belief)])
    assert float(achieved) == pytest.approx(expected, rel=5e-3)


def test_conflict_targets_the_edited_belief(page):
    enter_beliefs(page, QUANTILES)
    get_belief_input(page, 2).fill("median = 60")
    notice = page.locator("#belief-error")
    expect(notice).to_contain_text("median must lie between 9 and 48; you stated 60")
    expect(notice.get_by_role("button")).to_have_text(
        [re.compile("Change “median = 60” to “median = "), "Remove “median = 60”"]
    )
    assert "inf" not in notice.text_content()
    click_by_role(page, "Remove “median = 60”")
    wait_for_plot(page, QUANTILES[::2])


def test_messages_have_no_library_terms(page):
    open_sheet(
        page, 'parameter,expert,family,belief,pooling\na,A,"Uniform(0, 1)",,log\na,B,"Uniform(2, 3)",,\n'
    )
    click_by_role(page, "Pool", "tab")
    expect(page.locator("#pool-error")).to_contain_text("Use a linear pool")
    click_by_role(page, "+ Parameter")
    get_belief_input(page, 1).fill("median = 1")
    expect(page.locator("#belief-error")).to_contain_text("set limits under “Values”")
    open_family(page, "Truncated")
    assert "support=" not in page.locator("#catalog").inner_text()


def test_untouched_parameter_does_not_block_export(page):
    click_by_role(page, "+ Parameter")
    page.keyboard.type("delay")
    enter_beliefs(page, QUANTILES)
    click_by_role(page, "Code", "tab")
    page.get_by_label("All parameters").check()
    expect(page.locator("#code:not(.stale)")).to_contain_text("delay")
    assert b"1 prior" in download_file(page, "report")


def test_catalog_member_with_a_belief(page):
    open_family(page, "Gamma")
    click_by_role(page, "Add as a parameter")
    get_belief_input(page, 1).fill("median = 20")
    expect(page.locator("#belief-error")).to_contain_text("This prior is fixed at Gamma(shape=3, rate=2)")
    click_by_role(page, "Fit a Gamma to my beliefs")
    expect(page.locator("#fit-status")).to_have_text("meets your belief")


def test_catalog_search(page):
    open_family(page, "Normal")
    for text, expected, excluded in (
        ("probability", "Beta", "Normal"),
        ("rate", "Gamma", "VonMises"),
        ("log-normal", "LogNormal", "Beta"),
        ("gaussian", "Normal", "Beta"),
    ):
        page.fill("#search", text)
        names = page.locator("#families option").all_text_contents()
        assert expected in names and excluded not in names


@pytest.mark.parametrize("family", ["Uniform", "Triangular", "Hypergeometric"])
def test_sliders_stay_valid(page, family):
    open_family(page, family)
    for key in ("End", "Home"):
        for slider in page.locator("#sliders input").all():
            slider.press(key)
            expect(page.locator("#member")).to_have_attribute("aria-busy", "false")
            assert not re.search(r"\d{8}", page.input_value("#form"))
    assert page.locator("#member-error").text_content() == ""


def test_chips_on_counts_are_whole_numbers(page):
    page.get_by_label("Values", exact=True).select_option(label="Counts: 0, 1, 2, …")
    click_by_role(page, "Chips", "tab")
    expect(page.locator("#chips-upper")).to_have_value("19")
    expect(page.locator("#chips-lower")).to_have_value("0")
    place_chips(page, "131")
    wait_for_plot(page, ["P(x <= 1) = 20%", "P(x <= 3) = 80%", "P(x <= 5) >= 90%"])
    expect(page.locator(".bin").first).to_have_attribute("aria-label", "Chips from 0 to 1")


def test_fraction_is_rounded_on_its_handle(page):
    enter_beliefs(page, ["median = 1/3", "sd = 0.1"], "From 0 to 1")
    expect(page.locator(".handle tspan")).to_have_text("0.33333")


def test_many_experts_have_distinct_colors_and_fit_a_phone(page):
    rows = (
        f'retention_after_twelve_months,Expert_number_{i},"90% CI = {1000 * i + 1} to 123456"\n'
        for i in range(12)
    )
    open_sheet(page, "parameter,expert,belief\n" + "".join(rows))
    click_by_role(page, "Pool", "tab")
    expect(page.locator("#plot .curve.other")).to_have_count(12)
    list_colors = "(all, property) => all.map((one) => getComputedStyle(one)[property])"
    colors = page.locator("#plot .curve.other").evaluate_all(list_colors, "color")
    assert len(set(colors)) == 12 and colors == page.locator("#weights .swatch").evaluate_all(
        list_colors, "color"
    )

    report = page.context.new_page()
    report.set_viewport_size({"width": 390, "height": 800})
    report.set_content(download_file(page, "report").decode())
    assert len(set(report.locator("figure > svg .expert").evaluate_all(list_colors, "stroke"))) == 12
    assert report.locator("html, .scrollable").evaluate_all(
        "all => all.every((e) => e.scrollWidth <= e.clientWidth)"
    )

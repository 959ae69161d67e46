"""Reports read well, and users' text in them stays text."""

import json
import math

import pytest

import priorsmith as ps
from priorsmith.beliefs.parser import parse_belief
from priorsmith.distributions.report import Report, ReportRow
from priorsmith.formatting import format_number


def build_row(text, achieved, met=True, binds=True, **options):
    return ReportRow(parse_belief(text, ["x", "site"]), achieved, met, binds, **options)


def test_text_rendering():
    rows = (
        build_row("mean(x) = 0", 3e-17, multiplier=-1.5),
        build_row("1 <= sd(x) <= 2", 1.25, binds=False, multiplier=0.0),
        build_row("median(x) < 3", 4, met=False),
    )
    assert str(Report("maxent", "A title", rows, {"entropy": 1.04883412, "rows": 1e7}, ("A note.",))) == (
        "A title\n\n"
        "belief           stated  achieved  miss  multiplier  status\n"
        "---------------  ------  --------  ----  ----------  ----------\n"
        "mean(x) = 0           0         0              -1.5  met\n"
        "1 <= sd(x) <= 2  1 to 2      1.25                 0  met, slack\n"
        "median(x) < 3       < 3         4    +1              missed\n\n"
        "entropy 1.048834, rows 10000000\nA note."
    )


def test_digits_depend_on_belief_and_spread():
    assert build_row("mean(x) = 1000000.25", 1000000.25).achieved_text == "1000000.25"
    assert build_row("mean(x) = 4/3", 4 / 3).achieved_text == "1.33333"
    assert build_row("P(x > 9) = 1e-12", 1e-12).achieved_text == "1e-12"
    assert float(format_number(1e9 + 0.0123, scale=0.01, digits=4)) == pytest.approx(1e9 + 0.0123, abs=1e-4)
    assert format_number(1e-16, scale=1) == "0"


def test_markup_and_control_characters_are_escaped():
    report = Report("reweight", "<b>", (build_row('P(site = "<script>\x1b[2J") = 0.5', 0.5),), notes=("<i>",))
    assert "&lt;script&gt;" in report._repr_html_()
    assert not any(tag in report._repr_html_() for tag in ("<script>", "<b>", "<i>"))
    assert "\x1b" not in str(report)


def test_to_dict_is_strict_json():
    report = Report("fit", "", (build_row("mean(x) >= 1", math.inf),), {"entropy": math.nan})
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (data["beliefs"][0]["lower"], data["beliefs"][0]["upper"]) == (1, None)


@pytest.mark.parametrize(
    ("belief", "expected"),
    [
        ("P(2 <= x <= 4) = 0.3", (0.2, 0.5)),
        ("P(2 < x < 5) = 0.2", (0.3, 0.5)),
        ("P(x < 2 or x > 4) = 0.7", (0.2, 0.5)),
        ("P(abs(x - 3) <= 1 | x > 0) = 1/3", (1 / 9, 5 / 9)),
        ("P(0 <= x <= 4) = 0.5", None),
        ("P(x > 4) = 0.5", None),
        ("mean = 4.5", None),
    ],
)
def test_tail_masses_of_discrete_uniform(belief, expected, tmp_path):
    prior = ps.maxent(belief, support="0..9")
    prior.save(tmp_path / "prior.json")
    for report in (prior.report, ps.load(tmp_path / "prior.json").report):
        assert report.rows[0].tail_masses == (expected and pytest.approx(expected))


@pytest.mark.parametrize(
    "build_prior",
    [
        lambda belief: ps.fit("Normal", belief),
        lambda belief: ps.fit("LKJ(dim=3)", belief),
        lambda belief: ps.smooth(belief, "median = 0"),
        lambda belief: ps.maxent(belief, support="[-1, 1]"),
    ],
)
def test_tail_masses_in_text_html_and_json(build_prior):
    report = build_prior("P(-0.3 < x < 0.3) = 0.8").report
    assert "0.1 below, 0.1 above" in str(report)
    assert "0.1 below, 0.1 above" in report._repr_html_()
    assert report.to_dict()["beliefs"][0]["tail_masses"] == pytest.approx([0.1, 0.1])

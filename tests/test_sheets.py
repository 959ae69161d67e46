"""Sheets in every layout, as people save them; their errors; and what a build writes."""

import io
import math
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
import xlsxwriter
from scipy import optimize, stats

import priorsmith as ps
from priorsmith.sheets.build import SheetPriors
from priorsmith.sheets.builder import build_parameters
from priorsmith.sheets.experts import convert_roulette_to_beliefs
from priorsmith.sheets.read import read_sheet
from priorsmith.sheets.specification import PriorSpecification, Sheet

BELIEFS = """\
parameter,support,family,belief
wait,"(0, inf)",exponential,mean = 2.5
shift,"[-1.5, 4]",maxent,mean = 0
shift,,,P(x > 1) = 10%
"""
RANGES = """\
variable,distribution,lower,upper,description
durée,lnorm,1.5,12,Jours
share,tnorm_0_1,0.1,0.75,
"""
QUANTILES = """\
,Ana,Ben
L,-10,-10
0.25,1.5,3
0.5,2,5
0.75,4,6.5
U,20,30
"""
ROULETTE = """\
,(-1--0.5],(-0.5-0],(0-0.5],(0.5-1]
Ana,1,2,1,1
Ben,0,1,1,1
"""


def read_specifications(text, name="sheet.csv", **options):
    sheet = read_sheet(text if isinstance(text, bytes) else text.encode(), name, **options)
    assert not sheet.issues
    return sheet.specifications


def build_priors(text, name="sheet.csv", **options):
    sheet = read_sheet(text.encode(), name, **options)
    return SheetPriors(build_parameters(sheet), sheet)


def build_workbook(**worksheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        for title, rows in worksheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return content.getvalue()


def test_family_fit_to_chips():
    edges, shares = [0.2, 0.4, 0.6], [0.25, 0.25, 0.75]
    expected = optimize.least_squares(lambda shapes: stats.beta(*shapes).cdf(edges) - shares, [2, 2]).x
    prior = build_priors(",(0-0.2],(0.2-0.4],(0.4-0.6],(0.6-0.8],(0.8-1]\nA,2,0,4,2,0", family="beta")["x"]
    assert prior.values[:2] == pytest.approx(expected, rel=1e-3)


def test_beliefs_layout():
    priors = build_priors(BELIEFS)
    assert list(priors) == ["wait", "shift"] and priors["wait"].rate == pytest.approx(0.4)
    assert priors["shift"].support() == (-1.5, 4) and priors["shift"].sf(1) == pytest.approx(0.1)


@pytest.mark.parametrize(
    "family", ["norm", "lnorm", "posnorm", "tnorm_0_1", "unif", "logis", "Gamma", "smooth"]
)
def test_range_is_90_percent_interval(family):
    prior = build_priors(f"variable,distribution,lower,median,upper\na,{family},0.2,NA,0.7")["a"]
    assert prior.ppf([0.05, 0.95]) == pytest.approx([0.2, 0.7])
    assert prior.support() == {"posnorm": (0, math.inf), "tnorm_0_1": (0, 1)}.get(family, prior.support())


def test_constants_medians_and_headings():
    priors = build_priors(
        "variable,distribution,lower,median,upper,label\n,,,,,Costs\nn,const,2.5,,2.5\nm,smooth,1,2,9"
    )
    assert priors["n"].rvs(2).tolist() == [2.5, 2.5] and priors["m"].median() == pytest.approx(2)
    assert "n = 2.5" in priors.code("pymc")


def test_quantiles_layout():
    ana, ben = build_priors(QUANTILES)["x"].components
    assert ana.ppf([0, 0.25, 0.5, 0.75, 1]) == pytest.approx([-10, 1.5, 2, 4, 20])
    assert ben.support() == (-10, 30)
    assert read_specifications(
        QUANTILES.replace("0.25", "q1").replace("0.5", "M").replace("0.75", "Q3")
    ) == read_specifications(QUANTILES)
    assert read_specifications(QUANTILES.replace("0.25", "25%")) == read_specifications(QUANTILES)
    tertiles = build_priors(",A\nL,0\nT1,2\nM,3\nT2,5\nU,Inf")["x"]
    assert tertiles.cdf([2, 3, 5]) == pytest.approx([1 / 3, 1 / 2, 2 / 3])
    assert build_priors(QUANTILES + "weight,3,1")["x"].weights == (0.75, 0.25)


def test_family_override_uses_expert_limits():
    assert [p.values[2:] for p in build_priors(QUANTILES, family="beta")["x"].components] == [
        (-10, 20),
        (-10, 30),
    ]
    assert build_priors(QUANTILES, family="normal")["x"].support() == (-10, 30)
    assert build_priors(",A\nQ1,1\nQ3,3", family="normal")["x"].values == pytest.approx(
        (2, 1 / stats.norm.ppf(0.75))
    )


def test_roulette_layout():
    ana, ben = build_priors(ROULETTE)["x"].components
    assert ana.cdf([-1, -0.5, 0, 0.5, 1]) == pytest.approx([0, 0.2, 0.6, 0.8, 1])
    assert ben.cdf([0, 0.5]) == pytest.approx([1 / 3, 2 / 3])
    for header in (',"(-1,-0.5]","(-0.5,0]","(0,0.5]","(0.5,1]"', "who,-1 to -0.5,-0.5 to 0,0 to 0.5,0.5–1"):
        assert read_specifications(header + ROULETTE[ROULETTE.index("\n") :]) == read_specifications(ROULETTE)


def test_chips_with_gaps_or_few_bins():
    edges = [0, 10, 20, 30, 40]
    assert convert_roulette_to_beliefs(edges, [1, 0, 2, 1], smooth=False)[:2] == (
        "P(x <= 10) = 25%",
        "P(x <= 20) = 25%",
    )
    assert convert_roulette_to_beliefs(edges, [0, 7, 0, 0], smooth=False) == (
        "P(x <= 10.5) = 5%",
        "P(x <= 19.5) = 95%",
    )
    for chips in ([0, 5, 5, 0], [9, 0, 0, 0], [1, 0, 0, 19], [0, 0, 19, 1]):
        prior = ps.smooth(*convert_roulette_to_beliefs(edges, chips), support="[0, 40]")
        assert prior.mean() == pytest.approx(
            (5 * chips[0] + 15 * chips[1] + 25 * chips[2] + 35 * chips[3]) / sum(chips), abs=3
        )


def use_decimal_commas(text):
    rows = [re.findall(r'("[^"]*"|[^,]*),', f"{line},") for line in text.splitlines()]
    return "\n".join(";".join(re.sub(r"(\d)\.(\d)", r"\1,\2", cell) for cell in row) for row in rows)


def add_row_numbers(text):
    first, *rest = text.splitlines()
    return "\n".join([f'"",{first}', *(f'"{n}",{line}' for n, line in enumerate(rest, start=1))])


EXPORT_VARIANTS = {
    "decimal commas": use_decimal_commas,
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title": lambda text: "Trial 7: priors,,\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n"),
    "empty columns": lambda text: "".join(f",{line},,\n" for line in text.splitlines()),
    "row numbers": add_row_numbers,
    "remarks": lambda text: text.replace("\n", ",checked\n").replace("checked", "Remarks", 1),
    "units": lambda text: text.replace("\n", "\n-,-,-\n", 1).replace("-,-,-", ",-,-"),
}


@pytest.mark.parametrize("text", [BELIEFS, RANGES, QUANTILES, ROULETTE], ids=range(4))
@pytest.mark.parametrize("variant", EXPORT_VARIANTS)
def test_export_variants(text, variant):
    assert read_specifications(EXPORT_VARIANTS[variant](text)) == read_specifications(text)


def test_letter_case_and_merged_cells():
    text = "Belief,FAMILY,Notes,Parameter\nmean = 2,NORMAL,sure,a\nsd = 1,,,\nmean = 1,Poisson,,b\n"
    assert dict(build_priors(text)) == {"a": ps.Normal(2, 1), "b": ps.Poisson(1)}


def test_name_case_and_column_order():
    assert read_specifications(BELIEFS.replace("shift,,", "SHIFT,,")) == read_specifications(BELIEFS)
    for text in (QUANTILES, ROULETTE):
        mirrored = "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines())
        assert set(read_specifications(mirrored)) == set(read_specifications(text))


def test_workbooks():
    ranges = [["Ranges"], [], ["Variable", "Distribution", "Lower", "Upper"], ["p", "beta", 0.05, "60%"]]
    panel = [["", "A", "B"], [0.25, 1, 2], [0.75, 3, 5]]
    found = read_specifications(
        build_workbook(Cover=[["About this file"]], Costs=ranges, Uptake=panel), "model.xlsx"
    )
    assert [(spec.parameter, spec.expert) for spec in found] == [("p", ""), ("Uptake", "A"), ("Uptake", "B")]
    assert found[0].beliefs == ("quantile(5%) = 0.05", "quantile(95%) = 0.6")
    assert found[0].get_location().text == "worksheet Costs, row 4"


def test_toml():
    text = """
        title = "Trial 7"
        [wait]
        family = "exponential"
        support = "(0, inf)"
        beliefs = ["mean = 2.5"]
        [shift]
        Family = "maxent"
        support = "[-1.5, 4]"
        beliefs = ["mean = 0", "P(x > 1) = 10%"]
    """
    assert read_specifications(text, "a.toml") == read_specifications(BELIEFS)
    assert read_specifications(
        re.sub(r"\[(wait|shift)\]", r"[parameters.\1]", text), "a.toml"
    ) == read_specifications(BELIEFS)
    assert read_specifications(
        re.sub(r"\[(wait|shift)\]", r'[[parameter]]\nname = "\1"', text), "a.toml"
    ) == read_specifications(BELIEFS)
    panel = '[a]\nfamily = "poisson"\nexperts.A = {beliefs = "mean = 1", weight = 3}\n'
    panel += 'experts.B = {beliefs = "mean = 5", weight = 1}'
    assert build_priors(panel, "a.toml")["a"].mean() == pytest.approx(2)


def test_stated_pooling():
    text = 'parameter,expert,family,belief,pooling\na,A,"Normal(0, 1)",,log\na,B,"Normal(4, 1)",,\n'
    assert build_priors(text)["a"].std() == pytest.approx(1)
    assert build_parameters(read_sheet(text.encode()), "linear")[0].prior.std() == pytest.approx(5**0.5)
    with pytest.raises(ps.InputError, match=r"row 2.*linear or log"):
        build_priors(text.replace("log", "mean"))


def test_all_issues_are_collected():
    text = """\
Title

parameter,support,family,belief
a,,gama,mean = 1
b,"(5, 1)",smooth,meen = 1
c,"[0, 1]",maxent,mean = 0.5
c,,,mean >= 0.2
c,,,P(x < 0.1) = 0.9
d,(0, inf),gamma,mean = 1
e,,normal,mean = 0
e,,cauchy,sd = 1
f,,,mean = 1
A,,poisson,mean = 1
good,,poisson,mean = 1
"""
    with pytest.raises(ps.InputError) as caught:
        build_priors(text)
    for expected in (
        r"row 4 \(a\): .*Did you mean Gamma",
        r"row 5 \(b\): .*reversed",
        r"row 5 \(b\): .*meen",
        r"row 6, row 8 \(c\)",
        r"row 9 \(d\): .*quotation marks",
        r"row 11 \(e\): the family is 'cauchy' here, but 'normal' in row 10",
        r"row 12 \(f\): no family",
        r"row 13 \(A\): .*letter case",
    ):
        assert re.search(expected, str(caught.value))
    assert "8 errors" in str(caught.value) and "good" not in str(caught.value)


def test_conflict_raises_infeasible_error():
    with pytest.raises(ps.InfeasibleError, match=r"row 2 \(a\)"):
        build_priors('parameter,support,family,belief\na,"[0, 1]",maxent,mean = 2')


def test_collected_errors_keep_advice_for_each_interface():
    with pytest.raises(ps.NoOptimumError) as direct:
        ps.maxent("median = 1")
    with pytest.raises(ps.NoOptimumError) as caught:
        build_priors("parameter,family,belief\na,maxent,median = 1\nb,maxent,median = 1")
    assert direct.value.calls and caught.value.calls == 2 * direct.value.calls
    for interface in ("python", "shell", "page"):
        cause = direct.value.render(interface).split()
        expected = [
            "sheet.csv has 2 errors: " * (interface != "page") + "row 2 (a):",
            *cause,
            "row 3 (b):",
            *cause,
        ]
        assert " ".join(caught.value.render(interface).split()) == " ".join(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(QUANTILES + "," * 5000 + "1\n" + "0.1,1\n" * 300, "over the limit", id="oversized"),
        ("a,b\n1,2", "none of the layouts"),
        ("parameter,belief", "states nothing"),
        ("parameter,suport,family,belief\na,unit,maxent,mean = 0.3", "did you mean 'support'"),
        ("parameter,belief,support,Support\na,mean = 1,real,unit", "state the same thing"),
        ("parameter,family,belief\n,normal,mean = 1", "row 2: the row names no parameter"),
        ("parameter,family,belief\na,smoth,mean = 1", "did you mean.*smooth"),
        (RANGES.replace("1.5", "15"), r"row 2 \(durée\).*swapped"),
        (RANGES.replace("1.5", "low"), "row 2.*lower: 'low' is not a number"),
        (RANGES.replace("1.5", ""), "row 2.*lower is empty"),
        (RANGES.replace("lnorm", "const"), "must be equal"),
        (RANGES.replace("share", "durée"), "row 3.*already given in row 2"),
        ("variable;distribution;lower;upper\na;norm;1.234;5000", "row 2.*ambiguous"),
        (QUANTILES.replace("6.5", "4"), r"row 5 \(expert Ben\): 4 must be above the 5 in row 4"),
        (QUANTILES.replace("0.25", "25"), "row 3: '25' is not a level"),
        (QUANTILES.replace("Ben", "Ana"), "already given"),
        (QUANTILES.replace("6.5", "#REF!"), r"row 5 \(expert Ben\).*formula error"),
        (QUANTILES.replace("Ben", "Ben,Cy"), r"column 4 \(expert Cy\): no quantile"),
        (ROULETTE.replace("0,1,1,1", "#N/A,1,1,1"), "formula error"),
        (QUANTILES + "weight,1,", "needs one too"),
        (ROULETTE.replace("(0-0.5]", "(0.1-0.5]"), "each bin must start where"),
        (ROULETTE.replace("(0.5-1]", "0.5+"), "not a bin with two ends"),
        (ROULETTE.replace("0,1,1,1", "0,0,0,0"), r"row 3 \(expert Ben\): no chips"),
        (ROULETTE.replace("0,1,1,1", "0,1,-1,1"), "0 or more"),
        (ROULETTE + "Total,1,3,2,2", "row of totals"),
    ],
)
def test_invalid_sheets(text, message):
    with pytest.raises(ps.InputError, match=message):
        build_priors(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[a", "not valid TOML"),
        ('[a]\nsuport = "unit"', "did you mean.*support"),
        ("[a]\nbeliefs = [1]", "list of strings"),
        ("[a]\nsupport = [0, 1]", "ambiguous"),
        ("a = 1", "expected a table"),
        ('[a]\nbeliefs = ["mean = 1", "sd = "]', r"belief 2 \(a\)"),
    ],
)
def test_invalid_toml(text, message):
    with pytest.raises(ps.InputError, match=message):
        build_priors(text, "a.toml")


def read_directory(directory):
    return {
        path.relative_to(directory).as_posix(): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


def test_build_output_files(tmp_path):
    (tmp_path / "model.csv").write_text(BELIEFS)
    steps = []
    priors = ps.build(
        tmp_path / "model.csv", tmp_path / "out", to="scipy", progress=lambda *step: steps.append(step)
    )
    assert sorted(read_directory(tmp_path / "out")) == [
        "priors_scipy.py",
        "report.html",
        "shift.json",
        "wait.json",
    ]
    assert ps.load(tmp_path / "out" / "shift.json").cdf(0.3) == priors["shift"].cdf(0.3)
    assert steps == [(1, 2, "wait"), (2, 2, "shift")]
    namespace = {}
    exec((tmp_path / "out" / "priors_scipy.py").read_text(), namespace)
    assert namespace["wait"].mean() == pytest.approx(2.5)


def test_failed_write_rolls_back(tmp_path, monkeypatch):
    build_priors(BELIEFS).write(tmp_path)
    before, changed = (
        read_directory(tmp_path),
        build_priors(BELIEFS.replace("2.5", "9") + "more,,poisson,mean = 1"),
    )
    with pytest.raises(ps.InputError, match="targets are"):
        changed.write(tmp_path, to="fortran")
    replace = Path.replace

    def fail_on_report(self, target):
        if self.parent.name == "new" and self.name == "report.html":
            raise OSError(28, "No space left on device")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", fail_on_report)
    with pytest.raises(ps.InputError, match="No space left"):
        changed.write(tmp_path)
    assert read_directory(tmp_path) == before


def test_file_names_stay_in_directory(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (tmp_path / "kept").write_text("kept")
    (out / "link.json").symlink_to(tmp_path / "kept")
    with pytest.raises(ps.InputError, match=r"link\.json"):
        build_priors("parameter,family,belief\nlink,poisson,mean = 1").write(out)
    (out / "link.json").unlink()
    names = ["../up", f"{tmp_path}/absolute", "..", "a\\b", "cost (t/ha)", "cost (t%2Fha)", "link"]
    build_priors("parameter,family,belief\n" + "".join(f"{name},poisson,mean = 1\n" for name in names)).write(
        out
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept", "out"]
    assert (tmp_path / "kept").read_text() == "kept"
    assert len(list(out.glob("[!.]*.json"))) == len(names)
    with pytest.raises(ps.InputError, match="name must have from"):
        build_priors(f"parameter,family,belief\n{'a' * 300},poisson,mean = 1")


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [
            value for name, value in attributes if name in ("href", "src") or name.startswith("on")
        ]

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_escaped():
    markup = '<script>x</script>" onload="{{ 7 * 7 }}'
    specifications = [
        *read_specifications(BELIEFS),
        *read_specifications(ROULETTE.replace("Ana", "<img src=a>")),
        PriorSpecification(markup, "poisson", beliefs=("mean = 3",), description=markup),
        PriorSpecification("correlation", "LKJ(3, 2)"),
    ]
    sheet = Sheet("sheet.csv", "<h1>Title", specifications)
    page = ParsedPage(SheetPriors(build_parameters(sheet), sheet).html("stan"))
    assert not {"script", "img", "link"} & set(page.tags) and page.tags.count("h1") == 1
    assert page.links == [f"#prior-{n}" for n in range(1, 6)]
    assert page.tags.count("figure") == 4 and page.tags.count("pre") + page.text.count("No Stan code") == 5
    for expected in (
        markup,
        "P(x > 1) = 10%",
        "achieved",
        ps.Exponential.story.assumes,
        "wait ~ exponential(0.4)",
    ):
        assert expected in page.text

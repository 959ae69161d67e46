"""Models and dependence in sheets."""

import numpy as np
import openpyxl
import pytest
from scipy import special, stats

import priorsmith as ps

Z95 = stats.norm.ppf(0.95)
ITEMS = "item,distribution,mean,sd,formula\na,normal,10,1,\nb,normal,20,3,\ntotal,,,,a + b\n"


@pytest.fixture
def build_text(tmp_path):
    def build(text, name="sheet.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return ps.build(tmp_path / name, **options)

    return build


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "rows.csv",
            "parameter,family,belief,formula\na,Normal,,\nb,Normal,95% CI = -1 to 1,\n"
            "risk(age),,,expit(a + b * (age - 50))\nrisk(50),,90% CI = 2% to 15%,\n",
        ),
        (
            "lines.csv",
            'Parameter,Family,Belief,Definition\n,,,a ~ Normal\n,,"interval(risk(50), 90%) = [2%, 15%]",\n'
            'b,Normal,95% CI = -1 to 1,\nmodel,,,"# risk\nrisk(age) = expit(a + b * (age - 50))"\n',
        ),
        (
            "commas.csv",
            "parameter;family;belief;formula\na;Normal;;\nb;Normal;95% CI = -1,0 to 1,0;\n"
            "risk(age);;;expit(a + 0,5 * b * (2 * age - 100))\nrisk(50);;90% CI = 0,02 to 0,15;\n",
        ),
        (
            "tables.toml",
            '[a]\nfamily = "Normal"\n[b]\nfamily = "Normal"\nbeliefs = "95% CI = -1 to 1"\n'
            '["risk(age)"]\nformula = "expit(a + b * (age - 50))"\n'
            'beliefs = ["interval(risk(50), 90%) = [2%, 15%]"]',
        ),
        (
            "text.toml",
            'model = """\na ~ Normal\nb ~ Normal\nrisk(age) = expit(a + b * (age - 50))\n"""\n'
            'beliefs = ["interval(risk(50), 90%) = [2%, 15%]", "interval(b, 95%) = [-1, 1]"]',
        ),
    ],
    ids=lambda value: value[:10],
)
def test_model_is_fitted(build_text, name, text):
    priors = build_text(text, name)
    lower, upper = special.logit([0.02, 0.15])
    assert priors["a"].values == pytest.approx(((lower + upper) / 2, (upper - lower) / 2 / Z95), rel=1e-3)
    assert priors["b"].sigma == pytest.approx(1 / stats.norm.ppf(0.975), rel=1e-3)
    assert sorted(priors) == ["a", "b"] and priors.model.report.met and not priors.notes


@pytest.mark.parametrize(
    "matrix",
    [
        "corr,a,b\na,1,0.5\nb,0.5,1",
        "\nCorrelation matrix\n,A,B\na,1,-\nb,50%,1",
        "pearson,b\na,0.5\nb,",
    ],
)
def test_matrix_below_a_table(build_text, matrix):
    priors = build_text(ITEMS + matrix)
    assert priors.copula.correlation[0, 1] == pytest.approx(0.5)
    assert priors.model.measure("var(total)") == pytest.approx(13, rel=2e-3)


@pytest.mark.parametrize("table", [ITEMS, ITEMS.partition("total")[0]])
def test_sheet_as_a_part_keeps_its_dependence(build_text, table):
    model = ps.Model(build_text(table + "corr,a,b\na,1,0.5"), gap="b - a")
    assert model.measure("var(gap)") == pytest.approx(7, rel=2e-3)


def test_matrix_in_a_worksheet(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["item", "P10", "P90"], ["site works", 1, 2], ["b", 3, 4], ["c", 5, 6]]:
        workbook.active.append(row)
    matrix = workbook.create_sheet("Rank correlations")
    for row in [[None, "site\xa0works", "b", "note"], ["site works", 1], ["b", 0.5, 1, "guess"]]:
        matrix.append(row)
    workbook.save(tmp_path / "book.xlsx")
    priors = ps.build(tmp_path / "book.xlsx")
    assert priors.copula.names == ("site works", "b") and priors.model is None
    assert priors.copula.correlation[0, 1] == pytest.approx(2 * np.sin(np.pi / 12))
    assert priors.notes == ("Not used: worksheet Rank correlations, cell D3.",)
    assert "site_works" in (code := priors.code("stan")) and " c;" in code


@pytest.mark.parametrize(
    "table",
    [
        'statistic = "kendall"\nnames = ["a", "b"]\nmatrix = [[1], [0.5, 1]]',
        'beliefs = ["kendall(a, b) = 0.5"]',
        'beliefs = "kendall = 0.5"',
        'beliefs = ["P(b > 0 | a > 0) = 75%"]',
    ],
)
def test_dependence_in_toml(build_text, table):
    text = f'[a]\nfamily = "Normal(0, 1)"\n[b]\nfamily = "Cauchy(0, 1)"\n[dependence]\n{table}'
    assert build_text(text, "sheet.toml").copula.correlation[0, 1] == pytest.approx(0.5**0.5, abs=1e-6)


def test_files_and_report(build_text, tmp_path):
    priors = build_text(
        ITEMS.replace("total", "<i>total") + "corr,a,b\na,1,0.5", out=tmp_path / "out", to="stan"
    )
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"a.json", "b.json", "model.json", "copula.json", "priors.stan", "report.html"}
    assert ps.load(tmp_path / "out" / "model.json").text == priors.model.text
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "<i>total" not in page and "Which inputs drive it" in page and "(5 in all)" in page
    assert page.index('">b</text>') < page.index('">a</text>')
    quantiles = next(row for row in priors.table().rows if row[0] == "<i>total")[2:5]
    assert list(map(float, quantiles)) == pytest.approx(30 + Z95 * 13**0.5 * np.arange(-1, 2), abs=0.03)


@pytest.mark.parametrize(
    "rows",
    [
        "b[2],Normal(mu=0),sd = 2,\ny,,,sum(b)",
        "b[1],Normal(mu=0),sd = 2,\nb[2],Normal(mu=0),sd(b[2]) = 2,\ny,,,b[1] + b[2]",
    ],
)
def test_brackets_declare_a_vector_or_name_scalars(build_text, rows):
    model = build_text("parameter,family,belief,formula\n" + rows).model
    assert model.measure("var(y)") == pytest.approx(8, rel=5e-3)


def test_undefined_formula_fails_the_build(build_text):
    with pytest.raises(ps.InputError, match=r"row 4: log\(a - 10\) is undefined"):
        build_text(ITEMS.replace("a + b", "log(a - 10)"))


def test_support_truncates_a_free_family(build_text):
    text = 'parameter,support,family,belief,formula\na,"(0, inf)",Normal(mu=0),,\ny,,,mean = 2,2 * a\n'
    assert build_text(text)["a"].base.sigma == pytest.approx((np.pi / 2) ** 0.5, rel=5e-3)


def test_prose_and_experts_are_not_read_as_a_model(build_text):
    priors = build_text("parameter,belief,definition\ncorr,90% CI = 1 to 2,x = the share of a clinic\n")
    assert priors.model is None and "column C" in priors.notes[0]
    assert build_text(",L,M\nL,0,0\nM,4,5\nQ3,6,7\nU,10,10").copula is None


def test_ambiguous_comma_in_a_formula_raises(build_text):
    with pytest.raises(ps.InputError, match="row 3: '2,5' may be one number or two values"):
        build_text("parameter;belief;formula\na;90% CI = 0,5 to 2;\ny;;Normal(exp(a) + 2,5)\n")


def test_every_invalid_row_is_listed(build_text):
    text = "parameter,family,belief,formula\na,gamma,sd = -1,\nt,,,a + bb\nu,,,a +* 2\nv,gamma,,2 * a\n"
    with pytest.raises(
        ps.InputError, match=r"(?s)4 errors.*row 2 .*row 3: unknown name.*row 4: .*row 5 .*two def"
    ):
        build_text(text)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("corr,a,b\na,1,0.5\nb,0.4,1", "cell B7: b and a have 0.4 here, but 0.5 in cell C6"),
        ("corr,a,b\na,2,0.5", "cell B6: the diagonal"),
        ("corr,a,b\na,1,high\nb,,1", "cell C6: 'high' is not a number"),
        ("corr,a,b\na,1,5", "cell C6: a correlation lies between"),
        ("corr,a,bb\na,1,0.5", "cell C6: unknown name 'bb'"),
        ("corr,a,b\na,1,0.5,0.3", "cell D6: this cell of the matrix has no name"),
    ],
)
def test_invalid_matrix_names_its_cell(build_text, rows, message):
    with pytest.raises(ps.InputError, match=message):
        build_text(ITEMS + rows)


def test_conflict_names_its_cells(build_text):
    text = ITEMS + "c,normal,0,1,\ncorr,a,b,c\na,1,0.9,0\nb,,1,0.9\n"
    with pytest.raises(ps.InfeasibleError, match="cell C7, cell D7, cell D8"):
        build_text(text)
    assert not build_text(text, closest=True).copula.report.met

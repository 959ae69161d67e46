"""Workbooks and CSV files that LibreOffice saves at test time, broken formulas included."""

import subprocess

import openpyxl
import pytest

import priorsmith as ps

pytestmark = pytest.mark.libreoffice

RANGE_HEADER = ["variable", "distribution", "lower", "median", "upper"]
SOURCES = {
    "data": [
        ["site", "cost", "ratio", "optional", "reference", "zero"],
        ["Zürich", "=1+1.5", "=1/2", '=IF(1>2,1,"")', 1, "=1-1"],
        ["Genève", "=B2*2", "=1/0", 4, "=#REF!+1", "=1-1"],
        ["Malmö", 1250, 3, 5, "=NA()", "=1-1"],
    ],
    "ranges": [RANGE_HEADER, ["Fläche", "lnorm", "=1+1", '=IF(1>2,1,"")', "=C2*3.75"]],
    "broken_median": [RANGE_HEADER, ["cost", "smooth", 2, "=1/0", 9]],
    "broken_belief": [
        ["parameter", "family", "belief"],
        ["cost", "gamma", "mean = 5"],
        ["cost", None, "sd = 2"],
        ["cost", None, "=NA()"],
    ],
}
#: The CSV filter's options are the separator and the quotation mark as code points, and a character set.
FILTERS = {
    "xlsx": "xlsx",
    "xls": "xls",
    "ods": "ods",
    "utf-8": "csv:Text - txt - csv (StarCalc):44,34,76",
    "cp1252": "csv:Text - txt - csv (StarCalc):59,34,1",
    "utf-16": "csv:Text - txt - csv (StarCalc):9,34,65535",
}


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    for name, rows in SOURCES.items():
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(directory / f"{name}.xlsx")
    return directory


@pytest.fixture(scope="module", params=FILTERS)
def saved_paths(request, source_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp(request.param)
    profile = f"-env:UserInstallation={(source_directory / 'profile').as_uri()}"
    options = ["--headless", "--convert-to", FILTERS[request.param], "--outdir", output_directory]
    command = ["soffice", profile, *options, *source_directory.glob("*.xlsx")]
    subprocess.run(command, check=True, capture_output=True, timeout=180)
    return {path.stem: path for path in output_directory.iterdir()}


def test_table_has_the_computed_values(saved_paths):
    table = ps.read_table(saved_paths["data"])
    assert table.get_numeric_column("cost").tolist() == [2.5, 5, 1250]
    assert table.get_numeric_column("zero").tolist() == [0, 0, 0]
    assert table.get_categorical_column("site")[1] == ["Genève", "Malmö", "Zürich"]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("ratio", "row 3.*#DIV/0!"),
        ("reference", "rows? 3.*#REF!"),
        ("optional", r"missing values, in row 2\."),
    ],
)
def test_table_column_with_a_broken_formula_is_refused(saved_paths, column, cause):
    with pytest.raises(ps.InputError, match=cause):
        ps.read_table(saved_paths["data"]).get_numeric_column(column)


def test_sheet_builds_from_the_computed_values(saved_paths):
    assert ps.build(saved_paths["ranges"])["Fläche"].cdf([2, 7.5]) == pytest.approx([0.05, 0.95])


@pytest.mark.parametrize(("name", "cause"), [("broken_median", "D2.*#DIV/0!"), ("broken_belief", "C4.*#N/A")])
def test_sheet_with_a_broken_formula_is_refused(saved_paths, name, cause):
    with pytest.raises(ps.InputError, match=cause):
        ps.build(saved_paths[name])


def test_source_that_was_never_calculated_is_refused(source_directory):
    with pytest.raises(ps.InputError, match="no cached value"):
        ps.build(source_directory / "ranges.xlsx")

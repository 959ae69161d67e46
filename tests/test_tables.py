"""Tables in memory and in files: number formats, dialects, errors and round trips."""

import csv
import datetime
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

from priorsmith.errors import InputError
from priorsmith.tables import files
from priorsmith.tables.cells import NumberFormat, parse_number
from priorsmith.tables.files import read_grid, read_grids, read_table
from priorsmith.tables.table import as_table
from priorsmith.tables.writing import write_table

BASIC_CSV = "id,group,income\n007,a,1234.5\n012,b,-0.25\n3,a,70000\n"


@pytest.fixture(params=["small", "large"])
def csv_parser(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(files, "LARGE_CSV_BYTES", 0)


def write_workbook(path, *sheets):
    with xlsxwriter.Workbook(
        path, {"strings_to_formulas": False, "default_date_format": "yyyy-mm-dd"}
    ) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        (" 12.5 ", 12.5), ("12,5", 12.5), ("0,125", 0.125), ("1.234", 1.234), ("1,234.5", 1234.5),
        ("1.234,5", 1234.5), ("1\u202f234,5", 1234.5), ("1'234'567", 1234567), ("1,234,567", 1234567),
        ("7%", 0.07), ("0,7 %", 0.007), ("−3", -3), ("(3.5)", -3.5), ("3.5-", -3.5), ("１２．５", 12.5),
        ("1,5E-3", 0.0015), (".5", 0.5), ("-$1,200.00", -1200), ("TRUE", 1), ("-Inf", -math.inf), (3, 3),
    ],
)  # fmt: skip
def test_parse_number_formats(cell, value):
    assert parse_number(cell) == value


@pytest.mark.parametrize(
    "cell", ["about 3", "1_000", "10²", "1,23,4", "1 2", "--3", "e5", "2024-01-02", "(-3)"]
)
def test_parse_number_rejects_text(cell):
    with pytest.raises(InputError, match="not a number"):
        parse_number(cell)


def test_ambiguous_decimal_mark_is_inferred_or_rejected():
    with pytest.raises(InputError, match=r"could be 1\.234 or 1234"):
        parse_number("1,234")
    assert parse_number("1,234", NumberFormat().infer_from_cells(["2,5"])) == 1.234
    assert parse_number("1,234", NumberFormat().infer_from_cells(["2.5"])) == 1234


@pytest.mark.parametrize(
    "text",
    [
        BASIC_CSV,
        "\ufeff" + BASIC_CSV.replace("\n", "\r\n"),
        BASIC_CSV.replace("\n", "\r"),
        BASIC_CSV.replace(",", "\t"),
        BASIC_CSV.replace(",", ", "),
        BASIC_CSV.replace(",", ";").replace(".", ","),
        "sep=;\n" + BASIC_CSV.replace(",", ";"),
        BASIC_CSV.replace("\n", ",\n") + ",,,\n\n",
        BASIC_CSV.replace("\n012", "\n  \n\n012"),
        BASIC_CSV.replace("id,group,income", "ID,Group ,INCOME"),
        BASIC_CSV.replace("id,", ","),
        "Incomes, by group\n\n" + BASIC_CSV,
        "Incomes,,\nSource,survey,\n" + BASIC_CSV,
        BASIC_CSV.replace("70000", '"70,000"'),
        BASIC_CSV.replace("007", '5" pipe'),
        BASIC_CSV.replace("007", '"two\nlines"'),
        "id;group;income\n007;a;1.234,5\n012;b;-0,25\n3;a;70.000\n",
    ],
)
def test_csv_dialects(text, csv_parser):
    table = read_table(text.encode())
    assert table.get_numeric_column("income").tolist() == [1234.5, -0.25, 70000]
    codes, labels = table.get_categorical_column("group")
    assert [labels[code] for code in codes] == ["a", "b", "a"]


@pytest.mark.parametrize("text", ["1.5\n2\n", "x\n1,5\n2\n", "Lengths\n\nx\n1.5\n\n2\n", 'x\n"1,5"\n2\n'])
def test_single_column_csv(text, csv_parser):
    assert read_table(text.encode()).get_numeric_column("x").tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("id,income\n", "no rows"),
        ("1,2,3\n4,5,6\n", "no column names"),
        (BASIC_CSV.replace("70000", "70,000"), "row 4: there are more cells"),
        (BASIC_CSV.replace("\n012,b,-0.25", "\n\n012,b,n/a"), "'income' .* missing values, in row 4"),
        (BASIC_CSV.replace("70000", "lots"), "row 4: 'lots' is not a number"),
        (BASIC_CSV.replace("012", '"012'), "row 3: a quotation mark"),
        (BASIC_CSV + "Total,,71234.25\n", "row 5: 'Total' marks a row of totals"),
        (BASIC_CSV.replace("id", "income"), "no column 'income'.*column [13]"),
        ("id;income\n1;1.250\n2;12.500\n", "'1.250' is ambiguous"),
    ],
)
def test_invalid_csv_errors(text, cause, csv_parser):
    with pytest.raises(InputError, match=cause):
        read_table(text.encode()).get_numeric_column("income")


def test_explicit_decimal_mark_and_encoding(csv_parser):
    data = "größe;n\n1.250;1\n".encode("cp1252")
    with pytest.raises(InputError, match=r"not valid utf-8.*encoding=") as caught:
        read_table(data, encoding="utf-8")
    assert "Set --encoding" in caught.value.render("shell")
    assert read_table(data, encoding="cp1252", decimal=",").get_numeric_column("größe").tolist() == [1250]
    assert read_table(data, encoding="cp1252", decimal=".").get_numeric_column("größe").tolist() == [1.25]


def test_corrupt_and_oversized_files(tmp_path, monkeypatch):
    for data, cause in [(b"PK\x03\x04 cut short", "as a workbook"), (b"PAR1 cut short", "as Parquet")]:
        with pytest.raises(InputError, match=cause):
            read_table(data)
    with pytest.raises(InputError, match="cannot read"):
        read_table(tmp_path / "absent.csv")
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "x")
        sheet.write("XFD1048576", 1)
    with pytest.raises(InputError, match="XFD1048576"):
        read_table(tmp_path / "far.xlsx")
    monkeypatch.setattr(files, "MAX_GRID_BYTES", 10)
    (tmp_path / "long.csv").write_text(BASIC_CSV)
    for source in (tmp_path / "long.csv", BASIC_CSV.encode()):
        with pytest.raises(InputError, match="over the limit"):
            read_grid(source)


def test_grids_keep_row_numbers_and_every_sheet(tmp_path):
    assert read_grid(b",A\n\nL,0\n").rows == [(1, ["", "A"]), (3, ["L", "0"])]
    path = write_workbook(tmp_path / "two.xlsx", [], [["note"]], [[], [None, "x"], [None, 2.5]])
    assert [grid.rows for grid in read_grids(path.read_bytes())] == [
        [(1, ["note"])],
        [(2, ["", "x"]), (3, ["", 2.5])],
    ]
    covered = write_workbook(tmp_path / "covered.xlsx", [["Notes"], ["Year", 2024]], [["x"], [1], [2]])
    assert read_table(covered).get_numeric_column("x").tolist() == [1, 2]
    assert read_table(path, sheet="sheet3").get_numeric_column("x").tolist() == [2.5]


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_table_types(kind):
    table = as_table(
        kind(
            {
                "a": [1, 2, 3],
                "b": [0.5, None, 1.0],
                "g": ["u", "v", "u"],
                "h": ["u", None, None],
                "t": [True, False, True],
            }
        )
    )
    assert (table.get_numeric_column("a").tolist(), table.get_numeric_column("t").tolist()) == (
        [1, 2, 3],
        [1, 0, 1],
    )
    assert table.get_categorical_column("g")[0].tolist() == [0, 1, 0]
    assert [table.is_numeric(name) for name in "abg"] == [True, True, False]
    with pytest.raises(InputError, match=r"'b'.*row 1 "):
        table.get_numeric_column("b")
    with pytest.raises(InputError, match=r"'h'.*rows 1, 2 "):
        table.get_categorical_column("h")
    assert as_table(table.take_rows(np.array([2, 2]))).get_numeric_column("a").tolist() == [3, 3]


@pytest.mark.parametrize(
    "column",
    [np.ma.masked_equal([1, 9], 9), pd.Series([1, None], dtype="Int64"), pl.Series([1, None]), [1, None]],
)
def test_missing_value_markers(column):
    for data in (column, {"x": column}):
        with pytest.raises(InputError, match="missing values, in row 1 "):
            as_table(data).get_numeric_column("x")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"a": [1, 2], "b": [1]}, "differ in length"),
        ({"a": np.ones((2, 2))}, "one value for each row"),
        (np.ones((3, 2)), "no column names"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
        ("draws.csv", "read_table"),
    ],
)
def test_invalid_table_errors(data, cause):
    with pytest.raises(InputError, match=cause):
        as_table(data)


MIXED_CSV = ',code,note,x\n0,007,=1+1,1.50\n1,12345678901234567890,"a, b",-2\n2,3,,1e3\n'
WEIGHTS = np.array([0.5, 0.25, 0.25])


def test_csv_output_keeps_cells_as_typed(tmp_path, csv_parser):
    write_table(read_table(MIXED_CSV.encode()), tmp_path / "out.csv", "w", WEIGHTS)
    given = list(csv.reader(MIXED_CSV.replace("=", "'=").splitlines()))
    written = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert written == [[*row, added] for row, added in zip(given, ["w", "0.5", "0.25", "0.25"], strict=True)]
    write_table(read_table(b"a;b\n1,5;-2,5\n"), tmp_path / "out.csv", "w", np.array([0.5]))
    assert (tmp_path / "out.csv").read_text() == "a;b;w\n1,5;-2,5;0,5\n"


def test_typed_output_keeps_codes_and_formulas_as_text(tmp_path, csv_parser):
    table = read_table(MIXED_CSV.encode())
    rows = [
        [0, "007", "=1+1", 1.5, 0.5],
        [1, "12345678901234567890", "a, b", -2, 0.25],
        [2, "3", "", 1000, 0.25],
    ]
    write_table(table, tmp_path / "out.xlsx", "w", WEIGHTS)
    assert [row.cells for row in read_grid(tmp_path / "out.xlsx").rows[1:]] == rows
    write_table(table, tmp_path / "out.parquet", "w", WEIGHTS)
    assert [list(row) for row in pl.read_parquet(tmp_path / "out.parquet").fill_null("").rows()] == rows


def test_workbooks_and_parquet_keep_their_types(tmp_path):
    rows = [
        ["day", "code", "flag"],
        [datetime.date(2024, 1, 2), "12", True],
        [datetime.date(2024, 1, 3), 12.5, False],
    ]
    write_table(
        read_table(write_workbook(tmp_path / "in.xlsx", rows)), tmp_path / "out.xlsx", "w", WEIGHTS[:2]
    )
    assert [row.cells[:-1] for row in read_grid(tmp_path / "out.xlsx").rows] == rows
    frame = pl.DataFrame(
        {"day": [datetime.date(2024, 1, 2)], "n": pl.Series([3], dtype=pl.Int8), "l": [[1, 2]]}
    )
    frame.write_parquet(tmp_path / "in.parquet")
    write_table(read_table(tmp_path / "in.parquet"), tmp_path / "out.parquet", "w", WEIGHTS[:1])
    written = pl.read_parquet(tmp_path / "out.parquet").drop("w")
    assert (written.schema, written.rows()) == (frame.schema, frame.rows())


def test_write_is_atomic(tmp_path):
    (tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(InputError, match="characters"):
        write_table(read_table(b"a,b\n1," + b"z" * 40_000), tmp_path / "out.xlsx", "w", WEIGHTS[:1])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("repeats", [1, 100_000])
@pytest.mark.parametrize(
    ("above", "between", "below"),
    [
        ("Survey,2026\n\n", "", ""),
        ("Place,north,\nWave,2,\n", "", ""),
        ("# model = m\n#\n# a, b, c\n", "# Step size = 0.5\n# 0.5, 0.3, 1\n", "# \n# Elapsed: 1 s\n"),
    ],
)
def test_numbers_in_titles_and_comments_are_skipped(above, between, below, repeats):
    text = above + "id,a,g\n" + between + "1,1.5,x\n2,2.5,y\n" * repeats + below
    table = read_table(text.encode())
    assert table.column_names == ("id", "a", "g")
    assert table.get_numeric_column("a").tolist() == [1.5, 2.5] * repeats


def test_hash_in_header_or_label_is_data():
    table = read_table(b"# of team,a\n# 1,2\nb,3\n")
    assert (table.column_names, table.row_count) == (("# of team", "a"), 2)

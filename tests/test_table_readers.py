"""Encodings, formula errors, the two CSV parsers, Stan's output, and pandas and xarray containers."""

import io
import pickle
import random
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import xarray as xr
import xlsxwriter

import priorsmith as ps
from priorsmith.errors import InputError
from priorsmith.tables import files
from priorsmith.tables.cells import ErrorCell, format_address
from priorsmith.tables.files import read_array, read_grid, read_table
from priorsmith.tables.table import as_table
from priorsmith.tables.writing import write_table


def get_labels(table, name):
    codes, labels = table.get_categorical_column(name)
    return [labels[code] for code in codes]


def create_workbook(rows):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize(
    ("name", "label"), [("größe", "Zürich"), ("région", "Île-de-France"), ("unit", "µg")]
)
def test_encoding_is_detected_and_reported(encoding, name, label):
    data = f"{name},n\r\n{label},1\r\nother,2\r\n".encode(encoding)
    table = read_table(data)
    assert get_labels(table, name) == [label, "other"]
    for result in (table, read_grid(data)):
        assert [f"decoded as {encoding}." in note for note in result.notes] == (
            [] if "utf-8" in encoding else [True]
        )


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_non_ascii_text_at_the_end_of_a_large_file(encoding):
    table = read_table(("a,site\n" + "1.5,north\n" * 150_000 + "2,Zürich\n").encode(encoding))
    assert table.get_categorical_column("site")[1] == ["Zürich", "north"]


def test_short_file_names_the_detected_encoding_and_accepts_an_override():
    data = "coût,n\r\ncafé à 5 €,1\r\nother,2\r\n".encode("cp1252")  # too short for reliable detection
    table = read_table(data)
    assert re.search(r"decoded as (cp|iso)[\d-]+\.", table.notes[0])
    assert get_labels(read_table(data, encoding="cp1252"), "coût") == ["café à 5 €", "other"]


def test_ascii_has_no_note_and_binary_data_is_refused():
    assert read_table(b"a,b\n1,2\n").notes == ()
    with pytest.raises(InputError, match="is not text"):
        read_table(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    with pytest.raises(InputError, match="no encoding called"):
        read_table(b"a\n1\n", encoding="hex")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("#REF!", "formula error #REF!"),
        ("#DIV/0!", "formula error #DIV/0!"),
        ("#N/A", "formula error #N/A"),
        ("=A2+1", "formula with no cached value"),
    ],
)
def test_error_cell_blocks_only_its_column(cell, cause, tmp_path):
    table = read_table(create_workbook([["a", "b"], [1, 5], [2, cell], [3, 7]]))
    assert table.get_numeric_column("a").tolist() == [1, 2, 3]
    for read_column in (table.get_numeric_column, table.get_categorical_column):
        with pytest.raises(InputError, match=f"column 'b'.*cell B3 holds .*{cause}"):
            read_column("b")
    for suffix in ("csv", "xlsx", "parquet"):
        write_table(table, tmp_path / f"out.{suffix}", "w", np.ones(3))
        with pytest.raises(InputError, match="'#"):
            read_table(tmp_path / f"out.{suffix}").get_numeric_column("b")
    with pytest.raises(InputError, match=cause):  # the only filled cell of the last row
        read_table(create_workbook([["a"], [1], [2], [cell]])).get_numeric_column("a")


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        ('<c r="B1" t="str"><f>""</f><v></v></c>', ""),
        ('<c r="B1" t="str"><f>""</f><v/></c>', ""),
        ('<c r="B1"><f>1+1</f><v>2</v></c>', 2),
        ('<c r="B1" t="str"><f>C1</f></c>', ErrorCell("#UNCACHED!", "B1")),
        ('<c r="B1"><f t="shared" si="0"/></c>', ErrorCell("#UNCACHED!", "B1")),
        ("<c>\n <f>1+1</f>\n <v/>\n</c>", ErrorCell("#UNCACHED!", "B1")),
    ],
)
def test_cached_values_of_formulas(xml, expected):
    sheet = (
        '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData><row r="1">'
        f'<c r="A1"><v>1</v></c>{xml}<c r="C1"><v>3</v></c></row></sheetData></worksheet>'
    )
    template, buffer = zipfile.ZipFile(io.BytesIO(create_workbook([[1]]))), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for member in template.namelist():
            archive.writestr(member, sheet if member.endswith("sheet1.xml") else template.read(member))
    assert read_grid(buffer.getvalue()).rows[0].cells == [1, expected, 3]


def test_xlsxwriter_placeholder_is_not_a_cached_value(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, [0, "=2+1"])
        sheet.write_formula("C1", "=2+1", value=3)
    assert read_grid(tmp_path / "in.xlsx").rows[0].cells == [0, ErrorCell("#UNCACHED!", "B1"), 3]


@pytest.mark.parametrize("text", ["#REF!", "#N/A", "#BEZUG!", "Err:502"])
def test_error_text_in_csv(text):
    data = f"a,b\n1,north\n2,{text}\n".encode()
    assert read_grid(data).rows[2].cells == ["2", ErrorCell(text, "B3")]
    with pytest.raises(InputError, match=f"row 3.*{text}"):
        read_table(data).get_categorical_column("b")


def test_error_text_survives_conversion_to_parquet(tmp_path):
    write_table(read_table(b"a,b\n1,2\n3,#REF!\n"), tmp_path / "out.parquet", "w", np.ones(2))
    assert pl.read_parquet(tmp_path / "out.parquet")["b"].to_list() == ["2", "#REF!"]


def test_addresses_match_openpyxl():
    for index in (0, 25, 26, 51, 701, 702, 16_383):
        assert format_address(7, index) == f"{openpyxl.utils.get_column_letter(index + 1)}7"


def read_all_columns(text):
    """Return everything that a caller can observe of a CSV file, errors included."""
    try:
        table = read_table(text.encode())
    except InputError as error:
        return str(error)
    observed = [table.column_names, table.row_numbers.tolist(), table.notes]
    for name in table.column_names:
        observed.append(table.get_cells(name).tolist())
        try:
            observed.append(table.get_numeric_column(name).tolist())
        except InputError as error:
            observed.append(str(error))
    return observed


def test_both_csv_parsers_agree(monkeypatch):
    numbers = ["1", "2.5", "-3e2", " 4 ", "1.250", '"1,5"', "inf", "007", "5%"]
    texts = ["", " ", "NA", "north", '"a,b"', '"a;b"', '"two\nlines"', '"say ""x"""', '""', "é", "\t1"]
    irregular = [' "north"', '5" pipe', '" padded"', '"open', '"closed" late']
    rng = random.Random(0)
    monkeypatch.setattr(files, "SNIFF_ROW_COUNT", 4)
    monkeypatch.setattr("priorsmith.tables.cells.SNIFF_ROW_COUNT", 4)
    polars_count = 0
    for _ in range(400):
        separator, cells = rng.choice(",;\t|"), rng.choice([numbers, numbers + texts, numbers + irregular])
        widths = rng.choices([3, 0, 2, 4, 5], [30, 2, 2, 1, 1], k=rng.randint(1, 8))
        rows = [["a", "b", "c"], *(rng.choices(cells, k=width) for width in widths)]
        newline = rng.choice(["\n", "\r\n", "\r"])
        title = rng.choice(["", "", "\n", "Title\n\n", '"Two\nlines"\n'])
        text = title + newline.join(map(separator.join, rows)) + rng.choice(["", newline])
        monkeypatch.setattr(files, "LARGE_CSV_BYTES", 2**20)
        expected = read_all_columns(text)
        monkeypatch.setattr(files, "LARGE_CSV_BYTES", 0)
        assert read_all_columns(text) == expected, text
        polars_count += not isinstance(expected, str) and read_table(text.encode()).frame is not None
    assert polars_count > 100


def test_large_csv_uses_same_dialect():
    table = read_table(("a,site\n" + '1, "north"\n2, south\n' * 60_000).encode())
    assert table.get_categorical_column("site")[1] == ["north", "south"]
    with pytest.raises(InputError, match="row 300002: there are more cells"):
        read_table(("a,b\n" + "1,2\n" * 300_000 + "1,2,,4\n").encode())


def test_skipped_rows_are_reported():
    assert read_table(b"Survey\n\na,b,c\n1,2,3\n", name="s.csv").notes == (
        "s.csv: skipped row 1 as a title above the table.",
    )
    assert "empty rows between values: 1" in read_table(b"y\n1\n\n3\n").notes[0]


def test_matrix_with_trailing_separators_or_a_missing_cell(tmp_path):
    path = tmp_path / "matrix.csv"
    path.write_text("1,2,\n3,4,\n")
    assert read_array(path)[0].tolist() == [[1, 2], [3, 4]]
    for text in ("1,2\n3,\n", "1,2\n3\n", "1,2\n3,NA\n"):
        path.write_text(text)
        with pytest.raises(InputError, match="cell B2 has no value"):
            read_array(path)


ADAPTATION = (
    "# Adaptation terminated\n# Step size = 0.9\n# Diagonal elements of inverse mass matrix:\n# 0.5, 1\n"
)


@pytest.mark.parametrize(
    ("settings", "skipped_count", "marker"),
    [
        ("method = sample (Default)|num_warmup = 300|save_warmup = true|thin = 1 (Default)", 300, ADAPTATION),
        ("method = sample|num_warmup = 300|save_warmup = false (Default)|thin = 1", 0, ADAPTATION),
        ("method = sample|num_warmup = 10|save_warmup = 1|thin = 3", 4, ""),
        ("method = sample|num_warmup = 10|save_warmup = 1|thin = 1|algorithm = fixed_param", 0, ""),
        ("method = variational|algorithm = meanfield (Default)", 1, ""),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("threshold", [0, 2**20])
def test_stan_warmup_rows_are_skipped(settings, skipped_count, marker, newline, threshold, monkeypatch):
    monkeypatch.setattr(files, "LARGE_CSV_BYTES", threshold)
    preamble = "".join(f"#   {line}\n" for line in settings.split("|"))
    text = (
        f"{preamble}lp__,mu\n{'-9,100\n' * skipped_count}{marker}-1,1.5\n-2,2.5\n# \n#  Elapsed Time: 1 s\n"
    )
    table = read_table(text.replace("\n", newline).encode())
    assert table.get_numeric_column("mu").tolist() == [1.5, 2.5]
    assert table.row_numbers[0] == text.splitlines().index("-1,1.5") + 1
    assert [f"skipped {skipped_count} " in note for note in table.notes] == [True] * bool(skipped_count)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([2, 3], name="age"),
        pl.Series("age", [2, 3]),
        pd.Index([2, 3], name="age"),
        pd.RangeIndex(2, 4),
    ],
)
def test_named_series_and_indexes(column):
    assert as_table({"a": column, "b": column}).get_numeric_column("b").tolist() == [2, 3]
    assert as_table(column).get_numeric_column("x").tolist() == [2, 3]


def test_containers_preserve_columns_and_alignment():
    index = pd.MultiIndex.from_tuples([(1, 2), (3, 4)], names=["a", "b"])
    assert as_table(index).get_numeric_column("b").tolist() == [2, 4]
    with pytest.raises(InputError, match="2 levels"):
        as_table({"a": index})
    assert as_table([{"a": 1}, {"a": 2, "b": 3}]).column_names == ("a", "b")
    series = pd.Series([1, 2, 3])
    with pytest.raises(InputError, match="different order"):
        as_table({"a": series, "b": series[::-1]})


def test_float32_columns_keep_their_dtype():
    values = np.array([0.1, 0.2], dtype=np.float32)
    dataset = xr.Dataset({"a": ("draw", values)})
    for data in ({"a": values}, pd.DataFrame({"a": values}), pl.DataFrame({"a": values}), dataset):
        table = as_table(data)
        assert (table.get_cells("a").dtype, table.get_numeric_column("a").dtype) == (np.float32, np.float64)
    with pytest.raises(InputError, match="missing values"):
        as_table(pd.DataFrame({"a": pd.array([1, None], dtype="Float32")})).get_numeric_column("a")


def test_xarray_draws():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(2, 50)), rng.normal(size=(2, 50, 2)), rng.normal(size=(2, 1, 50, 2))
    posterior = xr.Dataset(
        {
            "a": (("chain", "draw"), a),
            "b": (("chain", "draw", "k"), b),
            "c": (("site", "j", "draw", "chain"), c),
        },
        coords={"site": ["north", "south"]},
    )
    tree = xr.DataTree.from_dict({"posterior": posterior, "prior": posterior + 1})
    for data in (tree, tree["posterior"], posterior, posterior.stack(sample=("chain", "draw"))):
        table = as_table(data)
        assert table.column_names == ("a", "b[0]", "b[1]", "c[north, 0]", "c[south, 0]")
        assert table.get_numeric_column("b[1]").tolist() == b[..., 1].ravel().tolist()
        assert table.get_numeric_column("c[south, 0]").tolist() == c[1, 0].T.ravel().tolist()
    assert as_table(posterior.b).column_names == ("b[0]", "b[1]")
    assert ps.reweight(tree, "mean(`b[0]`) = 0.3").weights @ b[..., 0].ravel() == pytest.approx(0.3)
    with pytest.raises(InputError, match=r"no posterior group.*prior"):
        as_table(xr.DataTree.from_dict({"prior": posterior}))


SURVEY = {"id": [1, 2, 3, 4, 5], "sex": ["f", "f", "f", "m", "m"]}


@pytest.mark.parametrize("name", ["Freq", "count", "N", "weight", "survey_weight", "Einwohner"])
def test_balance_refuses_an_unused_count_column(name):
    target = {"sex": ["f", "m"], name: [700, 300]}
    with pytest.raises(InputError, match=f'to_weights="{name}"'):
        ps.balance(SURVEY, to=target)
    assert ps.balance(SURVEY, to=target, to_weights=name).weights[:3].sum() == pytest.approx(0.7)


def test_balance_distinguishes_covariates_from_counts():
    table = SURVEY | {"weight": [50, 60, 70, 80, 90], "Freq": [1, 2, 3, 4, 5]}
    target = {"sex": ["f", "f", "m"], "weight": [60, 65, 85], "height": [160, 170, 180]}
    result = pickle.loads(pickle.dumps(ps.balance(table, to=target)))
    assert result.weights @ table["weight"] == pytest.approx(70)
    assert result.report.notes[-2:] == (
        "Unused columns of the table: 'id', 'Freq'.",
        "Unused columns of the target: 'height'.",
    )
    assert ps.balance(table, to=target, columns="sex").weights[:3].sum() == pytest.approx(2 / 3)
    with pytest.raises(InputError, match='to_weights="weight"'):
        ps.balance(table, to=target, weights="weight")
    with pytest.raises(InputError, match='to_weights="Freq"'):
        ps.balance(table, to=target | {"Freq": [2, 3, 4]})

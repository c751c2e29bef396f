import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treekiln.core.errors import DataError
from treekiln.core.tables.csv_layout import Wanted
from treekiln.core.tables.formats import header_of
from treekiln.core.tables.sources import open_source

NAMES = ["age", "city", "score", "y"]
ROWS = [["30", "New York", "1.5", "n"], ["41", "Zürich", None, "y"], ["52", "Oslo", "-2", "y"]]
BODY = "30,New York,1.5,n\n41,Zürich,,y\n52,Oslo,-2,y\n"
CLEAN = "age,city,score,y\n" + BODY

SAVED_AS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "bom and quotes": "\ufeff" + CLEAN.replace("age", '"age"'),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",Oslo", ', "Oslo"'),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "filler rows": CLEAN + ",,,\n,,,\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": "age,city,score,y\n" + BODY.replace("\n", ",\n"),
    "timestamp": "2024-01-31 12:30\n" + CLEAN,
    "index column": ",age,city,score,y\n" + "".join(f"{n},{line}\n" for n, line in enumerate(BODY.splitlines())),
    "title": "Customers, 2024\n\n" + CLEAN,
    "padded title": "Customers,,,\n,,,\n" + CLEAN,
    "title that is the target": "Y\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
}


def read(text, expected=(), training=False):
    table = open_source(text.encode(), expected, training)
    columns = [[(cell or "").strip() or None for cell in column.to_pylist()] for column in table.columns]
    return table.names, [list(row) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize("expected", [NAMES, ["Y"], []])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_table(form, expected, tmp_path):
    assert read(SAVED_AS[form], expected) == (NAMES, ROWS)
    (tmp_path / "table").write_bytes(SAVED_AS[form].encode())
    assert header_of(tmp_path / "table", Wanted(expected))[1] in NAMES


@pytest.mark.parametrize("title", ["", "\ufeff", "|1x3 Export\n"])
def test_a_first_row_with_numbers_is_data(title):
    assert read(title + BODY) == (None, ROWS)


def test_decimal_commas_are_not_taken_for_separators():
    assert read("1,5;2,25\n3,5;4,5\n") == (None, [["1,5", "2,25"], ["3,5", "4,5"]])


def test_padded_quotes_are_quotes():
    assert read('a,b\n "z", "5"" x, y"\n"p, ""q",r\n')[1] == [["z", '5" x, y'], ['p, "q', "r"]]


def test_a_wanted_name_makes_a_header_of_a_row_with_numbers():
    assert read("2023,2024,y\n1,2,3\n", ["y"]) == (["2023", "2024", "y"], [["1", "2", "3"]])


def test_a_cell_that_spells_a_wanted_name_is_no_header():
    assert read("age,city,score,label\n" + BODY, ["y"]) == (["age", "city", "score", "label"], ROWS)
    assert read("a,label\n1,n\n2,y\n", ["y"])[0] == read("a,label\nu,y\nv,y\n", ["y"])[0] == ["a", "label"]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (",\n1,2\n", [[None, None], ["1", "2"]]),
        (",,5\n1,2,3\n", [[None, None, "5"], ["1", "2", "3"]]),
        ("\n1\n", [[None], ["1"]]),
        ("a\n1\n\n2\n", [["1"], [None], ["2"]]),
        ("a\n\n\n", [[None], [None]]),
        ("a,b\n,\n1,2\n", [[None, None], ["1", "2"]]),
        ("a,b,c,d\n,,,\n", [[None] * 4]),
        ("a,b\n", []),
        ("a,b\n\n \n", []),
        ("a,b", []),
    ],
)
def test_rows_to_predict_keep_their_places(text, rows):
    assert read(text)[1] == rows


def test_training_drops_empty_rows():
    assert read(CLEAN.replace("41", ",,,\n41"), training=True) == (NAMES, ROWS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"a,b\n1,2\n\xff\n", "not UTF-8"),
        (b"PK\x03\x04", "zip archive"),
        (b"PAR1\0\0", "damaged"),
        (b"a,b\n1,2\n3,4,5\n6,7\n", "Row 1 has 3 cells where the table has 2"),
        (b"1,2\n3,4,5\n6,7,8\n", "Row 0 has 2 cells where the table has 3"),
        (b'a,b\n1,x\n2,"y\n3,z\n', "quote on line 3 is never closed"),
        (b'a,b\n1,"x\n2,y\n3,"z\n4,w\n', "quote on line 2 is never closed"),
        (b"a,b,c,d\n1,2,3,4\n,,,\n1,2,3,4\n", "Row 1 is empty"),
        (b"0,1,2\n5,6,7\n", "could be a header or data"),
    ],
)
def test_refusals_name_the_cause(content, cause):
    with pytest.raises(DataError, match=cause):
        open_source(content, [])


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.lists(st.text('x1 ,;|"\n\té', max_size=5), min_size=2, max_size=2), max_size=5), st.sampled_from(",;\t")
)
def test_what_the_csv_module_writes_is_read_back(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["a", "b"], *rows])
    assert read(text.getvalue(), ["a", "b"]) == (["a", "b"], [[cell.strip() or None for cell in row] for row in rows])

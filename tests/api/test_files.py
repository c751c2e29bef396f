"""However a table is saved, it gives the clean file's model and predictions, or a message that says what to do."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sales import FORMATS, SPELLINGS, as_csv, as_json_lines, as_workbook, sales
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import treekiln as tk
from treekiln.core.tables import inference

RAW = Path(__file__).parents[3] / "shared/data/raw"
QUICK = {"n_estimators": 8, "min_samples_leaf": 5}
SAVED_AS = FORMATS | SPELLINGS


@pytest.fixture(scope="module")
def clean():
    return tk.train(as_csv(sales()), target="units", **QUICK)


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_same_model_and_predictions(clean, tmp_path, form):
    save, later = SAVED_AS[form], sales(80, seed=1)
    (path := tmp_path / "table").write_bytes(save(sales()))
    model, expected = tk.train(path, target="units", **QUICK), clean.predict(later)
    assert set(clean.forest.feature) >= {0, 1, 2, 3, 4}
    assert_array_equal(model.predict(as_csv(later)), expected)
    path.write_bytes(save(later))
    assert_array_equal(clean.predict(path), expected)
    # Alone, this row's date and price could each be read in two ways.
    row = later[:1].assign(day=pd.Timestamp("2024-02-01"), price=1.25, town="Zürich")
    assert_array_equal(tk.load(model.to_bytes()).predict(save(row)), clean.predict(row))


@pytest.mark.parametrize(
    ("change", "saving", "option", "words"),
    [
        ({"day": pd.Timestamp("2024-02-01")}, {"date_format": "%d/%m/%Y"}, {"date_order": "dmy"}, "date_order=dmy or"),
        ({"day": pd.Timestamp("2024-02-01")}, {"date_format": "%m/%d/%y"}, {"date_order": "mdy"}, "date_order=mdy"),
        (
            {"day": sales().day.dt.to_period("M").dt.start_time},
            {"date_format": "%y/%m/%d"},
            {"date_order": "ymd"},
            "ymd",
        ),
        ({"price": 1.125, "units": 2}, {"decimal": ",", "sep": "\t"}, {"decimal": ","}, "decimal=','"),
        ({}, {"sep": " "}, {"delimiter": " "}, "column"),
    ],
)
def test_a_doubt_is_named_with_the_option_that_settles_it(clean, change, saving, option, words):
    frame = sales().assign(**change)
    content = as_csv(frame, **saving)
    for use in (clean.predict, clean.explain, lambda data, **more: tk.train(data, target="units", **QUICK, **more)):
        with pytest.raises(tk.TreekilnError, match=words):
            use(content)
        use(content, **option)
    assert_array_equal(clean.predict(content, **option), clean.predict(frame))
    assert tk.evaluate(clean, content, **option) == tk.evaluate(clean, frame)


def test_dates_in_another_order_than_in_training_are_refused():
    model = tk.train(as_csv(sales(), date_format="%d/%m/%Y"), target="units", **QUICK)
    american = as_csv(sales(), date_format="%m/%d/%Y")
    with pytest.raises(tk.TreekilnError, match="set date_order=mdy"):
        model.predict(american)
    assert_array_equal(model.predict(american, date_order="mdy"), model.predict(sales()))


def test_later_parts_are_read_as_earlier_ones(clean, monkeypatch):
    monkeypatch.setattr(clean, "_part_rows", 2)
    rows = sales(4).assign(day=pd.to_datetime(["2024-01-31"] + ["2024-12-01"] * 3), price=[1234567, 5, 2500, 2500])
    spelt = rows.assign(price=rows.price.map("{:,}".format))
    assert_array_equal(clean.predict(as_csv(spelt, sep=";", date_format="%d/%m/%Y")), clean.predict(rows))


def test_a_workbook_s_text_follows_the_stated_mark(clean):
    book = as_workbook(sales(2).assign(price=["2,459", 1500.5]))
    assert_array_equal(clean.predict(book, decimal=","), clean.predict(sales(2).assign(price=[2.459, 1500.5])))


def test_options_do_not_excuse_a_missing_key(clean):
    whole = sales(1).iloc[:, :5].to_dict("records")[0]
    with pytest.raises(tk.TreekilnError, match="Row 1: The input has no column 'price'"):
        clean.predict([whole, {name: whole[name] for name in whole if name != "price"}], decimal=",")


def test_options_are_checked(clean):
    with pytest.raises(tk.TreekilnError, match="Did you mean 'date_order'"):
        clean.predict(sales(), dateorder="dmy")
    with pytest.raises(tk.TreekilnError, match="decimal cannot be ';'"):
        tk.train(sales(), target="units", decimal=";")


def test_empty_rows_are_skipped_or_scored_as_asked(clean):
    lines = as_csv(sales(3)).splitlines(keepends=True)
    content = b"".join([*lines[:2], b",,,,,\n", *lines[2:]])
    assert_array_equal(clean.predict(content, empty_rows="skip"), clean.predict(sales(3)))
    assert clean.predict(content, empty_rows="score")[1] == clean.predict([[None] * 5])[0]


def test_one_of_several_sheets_must_be_named(clean):
    book = as_workbook(sales(5), sheets=("May", "June"))
    with pytest.raises(tk.TreekilnError, match=r"'May', 'June' could each be.*`sheet`"):
        clean.predict(book)
    with pytest.raises(tk.TreekilnError, match="no sheet 'July'"):
        clean.predict(book, sheet="July")
    assert_array_equal(clean.predict(book, sheet="june"), clean.predict(sales(5)))


@pytest.mark.parametrize("save", [as_csv, as_json_lines, as_workbook])
def test_a_stray_word_is_named_with_its_row(save):
    frame = sales(1200).astype({"price": object})
    frame.loc[1100, "price"] = "#DIV/0!"
    with pytest.raises(tk.TreekilnError, match="'price' holds '#DIV/0!' in row 1100"):
        tk.train(save(frame), target="units")


def test_long_json_lines_read_as_short_ones(clean):
    frame = sales(1500)
    assert_array_equal(clean.predict(as_json_lines(frame)), clean.predict(frame))
    ids = [2**60 + n % 2 for n in range(1500)]
    lines = "".join(json.dumps({"id": each, "y": each % 2}) + "\n" for each in ids).encode()
    assert tk.train(lines, target="y", categorical="id", **QUICK).schema.columns[0].categories == tuple(
        map(str, ids[:2])
    )


def test_very_many_ids_are_read_as_few_are(monkeypatch):
    rng = np.random.default_rng(0)
    names = np.where(
        rng.random(3000) < 0.5, rng.choice(["Oslo", "Åre", "7", "NA"], 3000), [f"u{n}" for n in range(3000)]
    )
    frame = pd.DataFrame({"name": names, "y": (names == "Oslo") + 2.5 * (names == "Åre") + 4 * (names == "7")})
    monkeypatch.setattr(inference, "MAX_CATEGORIES", 3)
    model, later = (
        tk.train(as_csv(frame), target="y", **QUICK),
        frame.replace({"Oslo": " OSLO", "Åre": "åre", "7": "7.0"}),
    )
    assert model.schema.columns[0].categories == ("7", "Oslo", "Åre")
    expected = model.predict(as_csv(frame))
    monkeypatch.setattr("treekiln.core.tables.encoding.MANY_VALUES", 10)
    assert_array_equal(model.predict(as_csv(later)), expected)


def test_a_number_beside_the_names_of_categories_is_a_value(clean):
    rows = sales(2).assign(town=["Zürich", "0"])
    assert_array_equal(clean.predict(as_csv(rows)), clean.predict(rows.assign(town=["Zürich", None])))
    with pytest.raises(tk.TreekilnError, match="categories=codes"):
        clean.predict(as_csv(rows[1:]))


def test_a_dropped_column_need_not_be_sent():
    model = tk.train(sales().assign(id=[f"r{n}" for n in range(300)], blank=None), target="units", **QUICK)
    later = sales(3).drop(columns="units")
    expected = model.predict(later.assign(id="r1", blank=5))
    assert_array_equal(model.predict(as_csv(later)), expected)
    assert_array_equal(model.predict(later.to_dict("records")), expected)
    with pytest.raises(tk.TreekilnError, match="no column 'price'"):
        model.predict(later.drop(columns="price"))


def test_a_file_without_a_header_names_its_columns_by_number(clean):
    model = tk.train(as_csv(sales(), header=False), target="f5", **QUICK)
    assert_array_equal(model.predict(as_csv(sales(9), header=False)), clean.predict(sales(9)))
    assert_array_equal(model.predict(as_csv(sales(9).iloc[:, :5], header=False)), clean.predict(sales(9)))


def as_libsvm(X, y, **options):
    dump_svmlight_file(X, y, file := io.BytesIO(), comment="made up", **options)
    return file.getvalue()


@pytest.mark.parametrize("first_index", [0, 1])
@pytest.mark.parametrize("has_queries", [False, True])
def test_libsvm_gives_the_model_of_its_matrix(first_index, has_queries):
    rng = np.random.default_rng(0)
    X = rng.integers(-4, 9, (400, 6)) * (rng.random((400, 6)) < 0.5) / 4
    X[:2], queries = [[0] * 6, [0, 2, 1, 0, 0, 0]], np.arange(400) // 10 if has_queries else None
    y = (X[:, 1] > 0) + 1 * (X[:, 5] + rng.normal(size=400) > 1)
    content = as_libsvm(X, y, zero_based=not first_index, query_id=queries).replace(b"\n", b" # a note\r\n")
    model, twin = (
        tk.train(content, valid=content, **QUICK),
        tk.train(X, y, group=queries, valid={"X": X, "y": y, "group": queries}, **QUICK),
    )
    assert model.task == twin.task == ("ranking" if has_queries else "multiclass")
    assert_array_equal(model.predict(gzip.compress(content)), twin.predict(X))
    assert_array_equal(twin.predict(content), twin.predict(X))
    assert tk.evaluate(model, content) == tk.evaluate(twin, X, y, group=queries)

    row = as_libsvm(X[1:2], y[1:2], zero_based=not first_index)
    assert_array_equal(model.predict(row.strip() + b" 50:1\n"), twin.predict(X[1:2]))
    with pytest.raises(tk.TreekilnError, match="first_index=0 or first_index=1"):
        twin.predict(row)
    assert_array_equal(twin.predict(row, first_index=first_index), twin.predict(X[1:2]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"1 1:2\n0 1:x\n", "Line 2 is not in LIBSVM format"),
        (b"1 1:2\n0 3:1 3:2\n", "Row 1 gives a feature twice"),
        (b"1 qid:1 1:2\n0 1:2\n", "Some lines have a qid"),
        (b"1 1:2\n0 999999999:1\n", "the limit is"),
        (b'{"y": 1}\n{"y": 2\n', "Line 2 is not valid JSON"),
        (b'{"y": ' + b"[" * 100_000, "Line 1 is not valid JSON"),
        (b'{"y": 1, "x": {"a": 1}}\n' * 2, "Column 'x' holds"),
        (gzip.compress(b"x,y\n1,2\n" * 50)[:-9], "gzip file is damaged"),
        (gzip.compress(gzip.compress(b"x,y\n1,2\n")), "compressed twice"),
        (b"PK\x03\x04xl/workbook.xml", "damaged"),
        (b"\xd0\xcf\x11\xe0", "old .xls"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damaged_files_are_refused_with_the_cause(content, words):
    with pytest.raises(tk.TreekilnError, match=words):
        tk.train(content, target="y")


@pytest.mark.parametrize("form", [*FORMATS, "libsvm"])
def test_any_damage_gives_a_result_or_our_error(clean, form):
    rng = np.random.default_rng(0)
    whole = as_libsvm(np.eye(5), np.arange(5)) if form == "libsvm" else FORMATS[form](sales(6))
    n_refused = 0
    for _ in range(60):
        content = np.frombuffer(whole, np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.choice(content, 2)
        try:
            clean.predict(content.tobytes())
        except tk.TreekilnError:
            n_refused += 1
    assert n_refused > 0


@pytest.mark.skipif(not RAW.exists(), reason="The public tables are not here.")
def test_raw_public_files_read_as_pandas_and_scikit_learn_read_them():
    for name, target, reading in [
        ("bank-additional.csv", "y", {"sep": ";"}),
        ("Telco-Customer-Churn.csv", "Churn", {"na_values": " "}),
        (
            "adult.test",
            "f14",
            {"skiprows": 1, "names": [f"f{n}" for n in range(15)], "skipinitialspace": True, "na_values": "?"},
        ),
    ]:
        frame = pd.read_csv(RAW / name, **reading)
        twin = tk.train(frame, target=target, **QUICK)
        assert_array_equal(tk.train(RAW / name, target=target, **QUICK).predict(RAW / name), twin.predict(frame))
    X, y, queries = load_svmlight_file(path := RAW / "mq2008_fold1_test.txt", query_id=True)
    assert_array_equal(tk.train(path, **QUICK).predict(path), tk.train(X, y, group=queries, **QUICK).predict(X))

"""Long tables and files are scored a part at a time, with the same results and in bounded memory."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from customers import as_json_rows, customers
from numpy.testing import assert_array_equal

import treekiln as tk
from treekiln.core.tables import csv_file

NOTES = ["plain", 'a "quoted"\nline', '5" disk', "comma, and\r\nmore", ""]


@pytest.fixture(scope="module")
def model():
    return tk.train(customers(), target="churned", n_estimators=10)


@pytest.fixture(scope="module")
def long_frame():
    return customers(400_000, seed=3)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(csv_file, "PART_BYTES", 9973)


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow table", "parquet", "arrow", "arrows", "csv"])
def test_every_long_form_gives_what_short_ones_give(model, long_frame, tmp_path, form):
    table, path = pa.table(long_frame), tmp_path / "rows"
    if form == "parquet":
        long_frame.to_parquet(path, row_group_size=150_000)
    elif form == "csv":
        long_frame.to_csv(path, index=False)
    elif form in ("arrow", "arrows"):
        with (pa.ipc.new_file if form == "arrow" else pa.ipc.new_stream)(path, table.schema) as writer:
            writer.write_table(table, 150_000)
    X = {"pandas": long_frame, "polars": pl.from_arrow(table), "arrow table": table}.get(form, path)
    sample = as_json_rows(long_frame[::997])
    assert_array_equal(model.predict(X)[::997], model.predict(sample))
    assert_array_equal(model.predict(X, "label")[::997], model.predict(sample, "label"))


def test_a_long_npy_file(tmp_path):
    X = np.asfortranarray(np.random.default_rng(0).normal(size=(600_000, 2)))
    model = tk.train(X[:500], X[:500, 0], n_estimators=5)
    np.save(tmp_path / "rows.npy", X)
    assert_array_equal(model.predict(tmp_path / "rows.npy"), model.predict(X))


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_parts_never_end_inside_quotes(model, long_frame, tmp_path, small_parts, line_end):
    frame = long_frame[:60_000].assign(note=np.resize(NOTES, 60_000))
    text = frame.to_csv(index=False, lineterminator=line_end).replace('"5"" disk"', '5" disk')
    (tmp_path / "rows.csv").write_bytes((text + f",,,,{line_end}" * 5000).encode())
    assert_array_equal(model.predict(tmp_path / "rows.csv"), model.predict(frame))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("1,cheap,pro,no\n", "'cheap' in row 90000"),
        ("1,2\n", "Row 90000 has 2 cells"),
        (",,,\n" * 9000, "Row 90000 is empty"),
    ],
    ids=["word", "short", "empty"],
)
def test_a_mistake_far_down_is_given_its_row(model, long_frame, tmp_path, small_parts, lines, words):
    (tmp_path / "rows.csv").write_text(long_frame[:90_000].to_csv(index=False) + lines + "1,2,pro,no\n")
    with pytest.raises(tk.TreekilnError, match=words) as refusal:
        model.predict(tmp_path / "rows.csv")
    assert refusal.value.row == 90_000


@pytest.mark.parametrize("output", ["value", "label", "leaf"])
@pytest.mark.parametrize("form", ["float32", "int16", "frame"])
def test_working_memory_does_not_grow_with_the_rows(form, output):
    X = np.random.default_rng(0).integers(0, 50, (2_000_000, 8), np.int16)
    model = tk.train(X[:500], X[:500, 0] % 3, n_estimators=1)
    X = pd.DataFrame(X).astype({0: float}) if form == "frame" else X.astype(form)
    model.predict(X[:1000], output)
    tracemalloc.start()
    result = model.predict(X, output)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.nbytes < 32e6  # The rows as float64 would take 128 MB, and their probabilities 48 MB.


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("n_rows", [0, 1, 300])
def test_numeric_frames_are_matched_by_name_on_every_call(make, n_rows):
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=300), "b": rng.integers(9, size=300), "c": rng.normal(size=300)}
    model = tk.train(make(columns), columns["a"] + 2 * columns["b"] - columns["c"], n_estimators=20)
    expected = model.predict(np.column_stack(list(columns.values()))[:n_rows])
    for names in ("abc", "cba", "abc", "xbac"):
        frame = make({name: columns.get(name, columns["a"] + 1)[:n_rows] for name in names})
        assert_array_equal(model.predict(frame), expected)
    frame.columns = list("xbad")
    with pytest.raises(tk.TreekilnError, match="no column 'c'"):
        model.predict(frame)


@pytest.mark.parametrize("n_rows", [0, 1, 30, 30_000])
def test_a_wide_polars_frame_of_which_little_is_read(n_rows):
    X = np.random.default_rng(0).standard_normal((30_000, 40)).round(2)
    frame = pl.DataFrame(X).with_columns(pl.col("column_7").cast(pl.Int8), pl.col("column_3").replace(0.5, None))
    model = tk.train(frame[:2000], X[:2000, 7] + X[:2000, 3], n_estimators=3, max_leaves=4)
    assert set(model.forest.feature) == {3, 7}
    shuffled = frame[:n_rows, ::-1].with_columns(extra=pl.lit("text"))
    assert_array_equal(model.predict(shuffled), model.predict(frame[:n_rows].to_numpy()))
    with pytest.raises(tk.TreekilnError, match="column_3"):
        model.predict(frame.with_columns(column_3=pl.lit("text")))

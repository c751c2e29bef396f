"""Every form of a table gives one model and one set of predictions, or an error that names the cause."""

import io
import tracemalloc
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import treekiln as tk

# One unshrunk tree without a penalty fits these small tables exactly, so the target itself is the truth.
EXACT = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0, "min_samples_leaf": 1, "early_stopping": 0}
EXACT |= {"objective": "regression", "max_leaves": 64}
QUICK = settings(max_examples=200, derandomize=True, database=None, deadline=None)

rng = np.random.default_rng(0)
MATRIX = rng.integers(3, size=(200, 3)).astype(float)
MATRIX_Y = MATRIX @ [9, 3, 1]
RECORDS = [
    {
        "size": [0.5, 2.0, None][rng.integers(3)],
        "city": ["Oslo", "New York", "Zürich"][rng.integers(3)],
        "day": date(2024, 1, 1) + timedelta(100 * int(rng.integers(2))),
        "paid": bool(rng.integers(2)),
    }
    for _ in range(300)
]
FRAME = pd.DataFrame(RECORDS)


def truth(size, city, day, paid):
    return {0.5: 0, 2.0: 8, None: 16}[size] + 4 * (city == "Oslo") + 2 * (day.month > 1) + paid


Y = np.array([truth(**record) for record in RECORDS], float)


def assert_fits(predictions, target):
    assert_allclose(predictions, target, atol=1e-2)  # Gradients are summed in fixed point.


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def npy(array):
    return written(lambda stream: np.save(stream, array))


def unaligned(matrix):
    return np.frombuffer(b"\0" + matrix.tobytes(), offset=1).reshape(matrix.shape)


MATRIX_FORMS = {
    **{kind: MATRIX.astype(kind) for kind in ["f2", "f4", ">f8", "g", "i1", ">i4", "u8", "O"]},
    "column-major": np.asfortranarray(MATRIX),
    "reversed": MATRIX[::-1, ::-1].copy()[::-1, ::-1],
    "strided": np.repeat(np.repeat(MATRIX, 2, 0), 3, 1)[::2, ::3],
    "unaligned and read-only": unaligned(MATRIX),
    "masked": np.ma.array(MATRIX),
    "lists": MATRIX.tolist(),
    "tuples": tuple(map(tuple, MATRIX)),
    "list of arrays": list(MATRIX),
    "pandas": pd.DataFrame(MATRIX),
    **{kind.__name__: kind(MATRIX) for kind in [sparse.csr_matrix, sparse.csc_array, sparse.coo_array]},
    "npy": npy(MATRIX),
    "csv": written(lambda stream: np.savetxt(stream, MATRIX, delimiter=",")),
}
TABLE_FORMS = {
    "dicts": RECORDS,
    "json": [{**record, "day": str(record["day"])} for record in RECORDS],
    "pandas types": FRAME.astype({"size": "Float32", "city": "category", "day": "datetime64[ns]", "paid": "boolean"}),
    "pandas objects": FRAME.astype(object),
    "structured": FRAME.to_records(index=False),
    "polars": pl.DataFrame(RECORDS),
    "arrow": pa.Table.from_pylist(RECORDS),
    "arrow batch": pa.RecordBatch.from_pylist(RECORDS),
    "arrow with index": pa.Table.from_pandas(FRAME, preserve_index=True),
    "csv": FRAME.to_csv().encode(),
    "european csv": FRAME.to_csv(sep=";", decimal=",", na_rep="NA", index=False).encode("utf-8-sig"),
    "parquet": FRAME.to_parquet(index=True),
    "arrow file": written(pl.DataFrame(RECORDS).write_ipc),
    "arrow stream": written(pl.DataFrame(RECORDS).write_ipc_stream),
}


@pytest.fixture(scope="module")
def unnamed():
    return tk.train(MATRIX, MATRIX_Y, **EXACT)


@pytest.fixture(scope="module")
def named():
    return tk.train(FRAME, Y, **EXACT)


SPELLING = {"columns": {"__all__": {"number_style"}}}


def check_form(X, y, usual, usual_X, path):
    assert_fits(usual.predict(usual_X), y)
    sources = [X]
    if isinstance(X, bytes):
        path.write_bytes(X)
        sources += [path, str(path)]
    for source in sources:
        model = tk.train(source, y, **EXACT)
        assert model.schema.model_dump(exclude=SPELLING) == usual.schema.model_dump(exclude=SPELLING)
        assert_array_equal(model.forest.threshold, usual.forest.threshold)
        assert_array_equal(model.forest.leaf_value, usual.forest.leaf_value)
        assert_array_equal(usual.predict(source), usual.predict(usual_X))


@pytest.mark.parametrize("form", MATRIX_FORMS)
def test_every_form_of_a_matrix(unnamed, form, tmp_path):
    check_form(MATRIX_FORMS[form], MATRIX_Y, unnamed, MATRIX, tmp_path / "data")


@pytest.mark.parametrize("form", TABLE_FORMS)
def test_every_form_of_a_table(named, form, tmp_path):
    check_form(TABLE_FORMS[form], Y, named, FRAME, tmp_path / "data")


@pytest.mark.parametrize(
    "form", [list, pd.Series, pl.Series, pa.array, pd.DataFrame, lambda v: v[:, None], lambda v: np.repeat(v, 2)[::2]]
)
def test_every_form_of_labels_and_weights(form):
    model = tk.train(np.zeros((3, 1)), form(np.float32([1, 2, 7])), form(np.float32([3, 0, 1])), **EXACT)
    assert_fits(model.predict([[0]]), [2.5])


def test_columns_are_matched_by_name(named):
    shuffled = FRAME.assign(extra="x").iloc[:, ::-1].rename(columns={"city": " CITY "})
    for X in (shuffled, shuffled.to_dict("records"), shuffled.to_csv().encode()):
        assert_fits(named.predict(X), Y)


def test_unnamed_rows_are_matched_by_position(named):
    for X in (FRAME.to_numpy(), FRAME.to_numpy().tolist(), FRAME.to_csv(header=False, index=False).encode()):
        assert_fits(named.predict(X), Y)


def test_a_model_without_names_follows_generated_ones(unnamed):
    for names in ([0, 1, 2], ["f0", "f1", "f2"]):
        assert_fits(unnamed.predict(pd.DataFrame(MATRIX, columns=names).iloc[:, ::-1]), MATRIX_Y)
    assert_fits(unnamed.predict(b"c,b,a\n1,0,2\n"), [11])


def test_a_first_row_of_text_is_not_silently_taken_for_a_header():
    model = tk.train([["a", "x"], ["b", "x"]], [1, 5], **EXACT)
    assert_fits(model.predict(b"f0,f1\nb,x\n"), [5])
    with pytest.raises(tk.TreekilnError, match="could be a header or data"):
        model.predict(b"a,x\nb,x\n")


def test_one_row_and_blank_files(named):
    header = b"size,city,day,paid\n"
    assert_fits(named.predict(header + b"2,Oslo,2024-04-10,true"), [15])
    assert_array_equal(named.predict(header + b",,,\n,,,\n"), named.predict([[None] * 4] * 2))
    for X in (header, [], FRAME[:0], pl.DataFrame(RECORDS)[:0], np.empty((0, 4))):
        assert named.predict(X).shape == (0,)


def test_a_column_that_was_blank_in_training_accepts_anything():
    model = tk.train(b"x,note,y\n1,,3\n2,,7\n", target="y", **EXACT)
    assert_fits(model.predict([[1, "hello"], [2, 0.5]]), [3, 7])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, np.ndarray.tolist, pd.DataFrame])
def test_numeric_categories_and_unseen_codes(form):
    codes = np.tile([-1, 0, 1, 2, 3, np.nan], 30)
    X = np.column_stack([np.ones(180), codes])
    model = tk.train(form(X), np.tile([5, 0, 5, 0, 5, 9], 30), categorical=[1], **EXACT)
    assert model.schema.columns[1].categories == ("-1", "0", "1", "2", "3")
    assert_fits(model.predict(form(np.array([[1, -1], [1, 2], [1, 1000], [1, 0.5]]))), [5, 0, 9, 9])


def test_codes_stand_for_text_categories_only_on_request(named):
    for X in ([[2, 1, "2024-01-01", 0]], b"size,city,day,paid\n2,1,2024-01-01,0\n"):
        assert_fits(named.predict(X, categories="codes"), [12])  # New York, Oslo, Zürich
        with pytest.raises(tk.TreekilnError, match="categories=codes"):
            named.predict(X)


def test_an_absent_sparse_entry_is_zero_and_not_missing():
    model = tk.train(np.array([[0], [np.nan], [1]]), [1, 5, 9], **EXACT)
    stored_zero = sparse.csr_array(([0, np.nan, 1], [0, 0, 0], [0, 1, 2, 3]))
    for X in (stored_zero, sparse.csr_array(stored_zero.toarray()), np.ma.array([[0], [1], [1]], mask=[0, 1, 0])):
        assert_fits(model.predict(X), [1, 5, 9])


def test_a_sparse_matrix_is_never_dense_as_a_whole():
    model = tk.train(sparse.eye_array(2, 2000), [1, 5], categorical=[1999], **EXACT)
    X = sparse.eye_array(25_000, 2000, format="csr")  # 400 MB when dense
    model.warm()
    tracemalloc.start()
    try:
        assert_fits(model.predict(X)[:2], [1, 5])
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_doubles_are_not_narrowed():
    X = [[16777216.0], [16777217.0]]
    for source in (X, np.array(X), np.array(X, int), b"16777216\n16777217\n"):
        assert_fits(tk.train(source, [1, 5], **EXACT).predict(source), [1, 5])


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (FRAME.rename(columns={"city": "citty"}), "no column 'city'. Did you mean 'citty'"),
        (pd.concat([FRAME, FRAME.city], axis=1), "2 columns named 'city'"),
        (
            written(
                lambda stream: pa.ipc.new_stream(stream, pa.schema([(n, "int8") for n in [*FRAME, "city"]])).close()
            ),
            "2 columns named",
        ),
        ([RECORDS[0], {"size": 1}], "Row 1: The input has no column 'city'"),
        ([[1, "Oslo", None]], "Row 0: The input has 3 columns, but the model takes 4"),
        ([1, "Oslo", None, 0], "list of rows, even for one row"),
        ([[1, "Oslo", None, 0], ["big", "Oslo", None, 0]], "'size' holds 'big' in row 1"),
        (FRAME.assign(day=45000), "'day' holds 45000 in row 0, which is not a date"),
        (FRAME.assign(size=FRAME.day), "'size' holds .* not a number"),
        (np.zeros(4), "reshape"),
        (np.zeros((1, 5)), "has 5 columns"),
        (npy(np.empty((0, 10**9), "U1")), "holds nothing"),
        (npy(FRAME.to_numpy()), "damaged or unsupported"),
        (sparse.eye_array(4, dtype=complex), "cannot be read as a table"),
        ({"size": [1]}, "dict cannot be read as a table"),
        ("no such file.csv", "Cannot read 'no such file.csv'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_prediction_errors_name_the_cause(named, X, cause):
    with pytest.raises(tk.TreekilnError, match=cause):
        named.predict(X)


@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        (MATRIX, {}, "Name the column to predict"),
        (MATRIX, {"target": MATRIX_Y}, "Name the column to predict"),
        (MATRIX, {"target": "y"}, "no column names"),
        (b"25, Private, yes\n38, State, no\n", {"target": "y"}, "no column names"),
        (FRAME, {"target": "payd"}, "no target column 'payd'. Did you mean 'paid'"),
        (FRAME, {"target": "paid", "weight": "paid"}, "both target and weight"),
        (FRAME, {"target": "paid", "categorical": ["paid"]}, "no feature column 'paid'"),
        (FRAME[["paid"]], {"target": "paid"}, "no feature columns"),
        (b"x,y\n", {"target": "y"}, "no rows"),
        (b"x,x,y\n1,2,3\n", {"target": "y"}, "2 columns named 'x'"),
        ([[1], [1, 2]], {"y": [0, 1]}, "Row 1 is not shaped like row 0"),
        ([{"a": 1}, {"A": 2}], {"y": [0, 1]}, "Use one spelling"),
        ([{"\ud800": 1}], {"y": [5]}, "invalid Unicode"),
        (MATRIX, {"y": [1, 2]}, "2 values for 200 rows"),
        (MATRIX, {"y": MATRIX}, "1-D array"),
        (MATRIX, {"y": MATRIX_Y, "weight": -np.ones(200)}, "cannot be negative"),
        (MATRIX, {"y": MATRIX_Y, "weight": np.zeros(200)}, "No row is left to train on"),
        (MATRIX, {"y": MATRIX_Y, "categorical": [3]}, "numbers from 0 to 2"),
        (MATRIX, {"y": MATRIX_Y, "valid": MATRIX}, "`valid` must be"),
        (FRAME, {"target": "paid", "valid": "city"}, "marks validation rows"),
        (FRAME, {"target": "city", "valid": FRAME.assign(city="Rome")}, "a class that training lacks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_training_errors_name_the_cause(X, options, cause):
    with pytest.raises(tk.TreekilnError, match=cause):
        tk.train(X, **options)


WORDS = [
    "",
    " ",
    "NA",
    "1",
    "007",
    "1.5",
    "1,5",
    "1e999",
    "-",
    "true",
    "Oslo",
    "oslo",
    "2024-01-31",
    "0001-01-01T00:00+05",
]
CELLS = st.one_of(
    st.sampled_from([None, True, 10**400, [], {}, [1], *WORDS]),
    st.floats(),
    st.integers(),
    st.text(max_size=3),
    st.dates(),
)
ROWS = st.lists(st.lists(CELLS, min_size=4, max_size=4), max_size=3)
LINES = st.lists(st.lists(st.sampled_from([*WORDS, '"', ";", "\r"]), min_size=4, max_size=4).map(",".join), max_size=4)
FILES = st.builds(
    lambda start, rest: start + rest,
    st.sampled_from([b"", b"size,city,day,paid\n", b"PAR1", b"ARROW1\0\0", b"\x93NUMPY", b"\xff" * 4]),
    st.binary(max_size=30) | LINES.map(lambda lines: "\n".join(lines).encode()),
)


def outcome(call):
    try:
        return call().tolist()
    except tk.TreekilnError:
        return "refused"


@QUICK
@given(ROWS)
def test_rows_read_alike_as_lists_and_as_columns(named, rows):
    frame = pd.DataFrame(rows, columns=FRAME.columns, dtype=object)
    options = {"output": "leaf", "categories": "values"}
    assert outcome(lambda: named.predict(frame, **options)) == outcome(lambda: named.predict(rows, **options))


@QUICK
@given(FILES | ROWS.map(lambda rows: [dict(zip(FRAME, row, strict=True)) for row in rows]))
def test_any_input_works_or_is_refused(named, X):
    for call in (
        lambda: named.predict(X),
        lambda: tk.train(X, target="paid", n_estimators=1).predict(X, categories="values"),
    ):
        result = outcome(call)
        assert result == "refused" or np.isfinite(result).all()

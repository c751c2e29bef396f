"""Every format, and the options for reading, over HTTP."""

import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sales import FORMATS, as_csv, sales

import treekiln as tk


@pytest.fixture(scope="module")
def model(server):
    model = tk.train(sales(), target="units", n_estimators=5)
    server.http.post("/models/sales", content=model.to_bytes()).raise_for_status()
    return model


@pytest.fixture(scope="module")
def numeric_model(server):
    X = pd.DataFrame(np.random.default_rng(0).normal(1, 2, (300, 2)), columns=["a", "b"])
    model = tk.train(X, X.a + 2 * X.b, n_estimators=5)
    server.http.post("/models/two-numbers", content=model.to_bytes()).raise_for_status()
    return model


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_trains_and_predicts(http, model, form):
    job = http.post("/train?name=files&target=units&n_estimators=5&wait=true", content=FORMATS[form](sales())).json()
    assert job["report"][0] == "Task: regression of 'units'."
    for rows in (sales(20, seed=1), sales(1, seed=2).fillna({"price": 5, "town": "Oslo"})):
        reply = http.post(f"/predict?model=files:{job['version']}&keep=shop", content=FORMATS[form](rows)).json()
        assert (reply["predictions"], reply["kept"]) == (model.predict(rows).tolist(), {"shop": rows.shop.tolist()})


def test_libsvm_needs_no_target(http):
    content = "".join(f"{n % 3} qid:{n // 10} 1:{n % 3} 3:{n % 7}\n" for n in range(200)).encode()
    http.post("/train?name=from-libsvm&n_estimators=3&wait=true", content=content).raise_for_status()
    reply = http.post("/predict?model=from-libsvm&keep=qid", content=content).json()
    assert reply["predictions"] == tk.train(content, n_estimators=3).predict(content).tolist()
    assert reply["kept"]["qid"][-1] == 19


def test_options_settle_doubts_in_files_and_in_json(http, model):
    rows = sales().assign(day=pd.Timestamp("2024-02-01"))
    content, expected = as_csv(rows, date_format="%d/%m/%Y"), model.predict(rows).tolist()
    assert "date_order=dmy" in http.post("/predict?model=sales", content=content).json()["error"]
    assert http.post("/predict?model=sales&date_order=dmy", content=content).json()["predictions"] == expected
    training = "/train?name=files&target=units&n_estimators=1&wait=true"
    assert [http.post(training + more, content=content).status_code for more in ("", "&date_order=dmy")] == [422, 201]
    row = rows[:1].assign(day="01/02/2024", id=7).fillna({"price": 5}).to_dict("records")
    reply = http.post("/predict", json={"model": "sales", "rows": row, "date_order": "dmy", "keep": ["id"]}).json()
    assert (reply["predictions"], reply["kept"]) == (model.predict(row, date_order="dmy").tolist(), {"id": [7]})


@pytest.mark.parametrize(
    "content",
    [
        b"a,b\n1,2",
        b"c,b,a\r\n5,,-1.5e0\r\n,3,.5\r\n",
        b"a,b\n1,-\n",
        b"a,b\n,\n1,2\n",
        b"A,b\n1,2\n",
        b"a,b\n1,2,3\n",
        b"a,b\n1e,2",
        b"a,a,b\n1,2,3",
    ],
)
def test_a_short_csv_of_numbers_reads_as_any_other(http, numeric_model, content):
    reply = http.post("/predict?model=two-numbers", content=content).json()
    try:
        expected = numeric_model.predict(content).tolist()
    except tk.TreekilnError as error:
        expected = str(error)
    assert reply.get("predictions", reply.get("error")) == expected


def workbook_with(cells):
    book = openpyxl.Workbook()
    for place, value in cells.items():
        book.active[place] = value
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_small_files_that_unpack_to_huge_tables_are_refused(http, model):
    packed = gzip.compress(b"a,b\n" + b"1,2\n" * 2_000_000)
    repeated = workbook_with({f"A{row}": "long" * 5000 for row in range(1, 200)})
    for content in (packed, repeated, workbook_with({"A1": 1, "CV900000": 2})):
        assert len(content) < 100_000
        assert http.post("/predict?model=sales", content=content).status_code == 413
    assert http.post("/train?name=files&target=a", content=packed).status_code == 413
    assert "twice" in http.post("/predict?model=sales", content=gzip.compress(packed)).json()["error"]

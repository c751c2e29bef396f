"""Limits that a small request could pass, and places in the queue that could be lost."""

import io
import os

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from treekiln.core.tables.sources import open_source
from treekiln.service.errors import BusyError
from treekiln.service.jobs import Jobs
from treekiln.service.store import Store

LONG = pa.array(["x" * 10_000] * 1000)


def as_parquet(columns, **options):
    parquet.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize("column", [LONG, LONG.cast(pa.binary(10_000))], ids=["text", "fixed"])
def test_a_small_parquet_file_cannot_stand_for_a_huge_table(http, column):
    assert len(content := as_parquet({"plan": column})) < 100_000
    assert http.post("/predict?model=churn", content=content).status_code == 413


@pytest.mark.parametrize(
    "column",
    [pa.ListArray.from_arrays(np.arange(1001), LONG), pa.StructArray.from_arrays([LONG], ["text"])],
    ids=["list", "struct"],
)
def test_nested_parquet_columns_are_not_read(http, churn_model, column):
    columns = {"months": np.arange(1000), "fee": np.ones(1000), "plan": ["pro"] * 1000}
    content = as_parquet(columns | {"notes": column})
    assert open_source(content, []).names == list(columns)
    reply = http.post("/predict?model=churn", content=content).json()
    assert reply["predictions"] == churn_model.predict(pa.table(columns)).tolist()


def test_a_damaged_parquet_footer_does_not_end_the_server(http):
    whole = as_parquet({"a": [1.0]}, store_schema=False)
    at = whole.rindex(b"\x25\x02\x18\x01a") + 1  # An optional column, which becomes a required one.
    assert http.post("/predict?model=churn", content=whole[:at] + b"\0" + whole[at + 1 :]).status_code == 422


def test_countless_fields_are_refused_at_once(http):
    assert "5000 fields" in http.post("/predict", json=dict.fromkeys(range(5000))).json()["error"]


def test_an_abandoned_upload_gives_up_its_place_but_a_waiting_job_does_not(tmp_path):
    store = Store(tmp_path)
    with store.as_only_writer():
        jobs = Jobs(store, 2)
        waiting, abandoned = jobs.new_table(), jobs.new_table()
        jobs.submit(waiting, "m", {})
        with pytest.raises(BusyError):
            jobs.new_table()
        for path in (waiting, abandoned):
            os.utime(path, (0, 0))
        assert {jobs.new_table(), waiting} == set(store.uploads.iterdir())

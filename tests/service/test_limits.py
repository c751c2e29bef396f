"""Limits that a small request could pass, and places in the queue that could be lost."""

import io
import os

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from treekiln.service.errors import BusyError
from treekiln.service.jobs import Jobs
from treekiln.service.store import Store

LONG = pa.array(["x" * 10_000] * 1000)


@pytest.mark.parametrize(
    "column",
    [
        LONG,
        LONG.cast(pa.binary(10_000)),
        pa.ListArray.from_arrays(np.arange(1001), LONG),
        pa.StructArray.from_arrays([LONG], ["text"]),
    ],
    ids=["text", "fixed", "list", "struct"],
)
def test_a_small_parquet_file_cannot_stand_for_a_huge_table(http, column):
    file = io.BytesIO()
    parquet.write_table(pa.table({"plan": column}), file)
    assert file.tell() < 100_000
    assert http.post("/predict?model=churn", content=file.getvalue()).status_code == 413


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

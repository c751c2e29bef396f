"""A long file is binned a part at a time, and gives the model that it gives when read whole."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from customers import customers

import treekiln as tk
from treekiln.core.tables import csv_file, long_files

N_ROWS = 3000


@pytest.fixture(params=[0, 1 << 30], ids=["read again", "kept"])
def in_parts(request, monkeypatch):
    def switch():
        monkeypatch.setattr(long_files, "LONG_BYTES", 0)
        monkeypatch.setattr(long_files, "KEPT_BYTES", request.param)
        monkeypatch.setattr(long_files, "PART_ROWS", 700)
        monkeypatch.setattr(csv_file, "PART_BYTES", 9973)
        monkeypatch.setattr("treekiln.core.tables.formats.HEAD_BYTES", 5000)

    return switch


def awkward_table():
    """Only its last rows show what some of the columns are."""
    rng, is_late = np.random.default_rng(0), np.arange(N_ROWS) > N_ROWS - 300
    digits = rng.integers(1, 9, N_ROWS)
    return customers(N_ROWS).assign(
        code=np.where(is_late, "00", "") + digits.astype(str),
        late=np.where(is_late, rng.random(N_ROWS), np.nan),
        never=None,
        shop=rng.integers(0, 200, N_ROWS),
        small=rng.random(N_ROWS, np.float32),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(digits, "D"),
        weight=rng.random(N_ROWS),
    )


@pytest.mark.parametrize("form", ["csv", "parquet", "feather"])
def test_parts_give_the_model_of_the_whole(tmp_path, in_parts, form):
    path = tmp_path / "table"
    getattr(awkward_table(), f"to_{form}")(path, **{"feather": {"chunksize": 900}}.get(form, {"index": False}))
    arguments = {"target": "churned", "weight": "weight", "categorical": "shop", "n_estimators": 5}
    whole = tk.train(path, **arguments)
    scores, continued = tk.evaluate(whole, path), tk.train(path, init_model=whole, **arguments)
    in_parts()
    assert tk.train(path, **arguments).to_bytes() == whole.to_bytes()
    assert tk.train(path, init_model=whole, **arguments).to_bytes() == continued.to_bytes()
    assert tk.evaluate(whole, path) == scores


def test_a_stray_word_far_down_is_named_with_its_row(tmp_path, in_parts):
    table = pd.DataFrame({"x": np.linspace(0, 1, N_ROWS).astype(object), "y": np.arange(N_ROWS) % 2})
    table.loc[2900, "x"] = "oops"
    table.to_csv(tmp_path / "table.csv", index=False)
    in_parts()
    with pytest.raises(tk.TreekilnError, match=r"oops.*2900|2900.*oops"):
        tk.train(tmp_path / "table.csv", target="y")


def test_a_file_that_changes_between_readings_is_refused(tmp_path, monkeypatch, in_parts):
    in_parts()
    monkeypatch.setattr(long_files, "KEPT_BYTES", 0)
    customers(N_ROWS).to_csv(path := tmp_path / "table.csv", index=False)
    with pytest.raises(tk.TreekilnError, match="changed while"):
        tk.train(path, target="churned", callback=lambda _: customers(50).to_csv(path, index=False))


def test_the_floats_are_never_all_in_memory(tmp_path, monkeypatch):
    X = np.random.default_rng(0).random((200_000, 30))
    pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] > 0.5).to_parquet(tmp_path / "table.parquet")
    tk.train(X[:100], X[:100, 0] > 0.5, n_estimators=1)  # Compile outside the measurement.
    monkeypatch.setattr(long_files, "KEPT_BYTES", 0)
    monkeypatch.setattr(long_files, "PART_ROWS", 4000)
    monkeypatch.setattr("treekiln.trainer.edges.SAMPLE_ROWS", 10_000)
    tracemalloc.start()
    model = tk.train(tmp_path / "table.parquet", target="y", n_estimators=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7 * X.nbytes
    assert (model.predict(X, "label") == (X[:, 0] > 0.5)).mean() > 0.99

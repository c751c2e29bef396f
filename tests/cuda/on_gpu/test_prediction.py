"""A GPU must give the very bits that the CPU's engines do, and those are tested against the reference."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from forests import edge_rows, random_forest, symmetric_forest
from numpy.testing import assert_array_equal

import treekiln as tk
from treekiln.core.schema import Column, Schema

pytestmark = pytest.mark.usefixtures("gpu")

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
N_ROWS = 25 if SIMULATED else 300_001
real_gpu = pytest.mark.skipif(SIMULATED, reason="the simulator has one memory and runs one kernel at a time")

FORESTS = {
    "plain": random_forest(1, n_tests=6),
    "sigmoid": replace(random_forest(2, n_tests=6, link="sigmoid"), divisor=7.0, link_scale=1.3),
    "softmax": random_forest(3, n_tests=6, n_outputs=3, link="softmax"),
    "wide leaves": random_forest(4, n_tests=6, n_outputs=3, width=2, link="exp"),
    "rounded categories": replace(random_forest(5, n_tests=6), category_rounding="float32_floor"),
    "rare link": random_forest(6, n_tests=6, link="softplus"),
    "many thresholds": symmetric_forest(7, [3] * 30, n_features=2),
    "too many codes for shared memory": symmetric_forest(8, [2] * 100, n_features=300),
}


def model_of(forest):
    return tk.Model(forest, Schema(columns=tuple(Column(name=f"f{at}") for at in range(forest.n_features))), {})


def assert_same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("engine", ["nodes", "oblivious"])
@pytest.mark.parametrize("name", FORESTS)
def test_same_bits_as_the_cpu(monkeypatch, name, engine):
    monkeypatch.setattr("treekiln.compiler.cuda.compiled.SHARED_BYTES", 500 if SIMULATED else 48 << 10)
    model = model_of(FORESTS[name])
    rows = edge_rows(
        model.forest, N_ROWS // (4 if model.n_trees > 10 else 1), np.float32 if len(name) % 2 else np.float64
    )
    for output in ("value", "raw", "leaf"):
        assert_same(model.predict(rows, output, engine=engine, device="cuda"), model.predict(rows, output))


@pytest.mark.parametrize("n_rows", [0, 1, 9])
def test_a_host_matrix_travels_in_parts(monkeypatch, n_rows):
    monkeypatch.setattr("treekiln.compiler.cuda.compiled.PART_VALUES", 20)
    model = model_of(random_forest(9, max_leaves=60))
    rows = edge_rows(model.forest, 2 * n_rows)[::2]
    assert_same(model.predict(rows, device="cuda"), model.predict(rows))


def test_tables_are_encoded_on_the_host():
    rows = [{"city": "abc"[at % 3], "size": at % 7, "years": 1 + at % 2} for at in range(42)]
    labels = ["no" if row["city"] == "a" or row["size"] > 4 else "yes" for row in rows]
    model = tk.train(rows, labels, offset="years", n_estimators=3)
    for output in ("value", "raw", "label"):
        assert_same(model.predict(rows, output, device="cuda"), model.predict(rows, output))


@pytest.mark.parametrize(
    ("engine", "message"), [("lanes", "no engine 'lanes'"), ("oblivious", "cannot run this model: a tree asks")]
)
def test_engines_that_cannot_run(engine, message):
    with pytest.raises(tk.TreekilnError, match=message):
        model_of(random_forest(9, max_leaves=60)).predict(np.zeros((1, 5)), engine=engine, device="cuda")


class Borrowed:
    """Any library's device array. Under the simulator it is read through NumPy."""

    def __init__(self, rows):
        from numba import cuda

        self._rows, self._array = rows, cuda.to_device(rows)
        self.__cuda_array_interface__ = {} if SIMULATED else self._array.__cuda_array_interface__

    def __array__(self, **_):
        return self._rows


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_rows", [0, N_ROWS])
def test_device_arrays_in_and_out(n_rows, order):
    model = model_of(FORESTS["softmax"])
    rows = np.asarray(edge_rows(model.forest, n_rows, np.float32), order=order)
    for output in ("value", "leaf"):
        assert_same(model.predict(Borrowed(rows), output, device="cuda").copy_to_host(), model.predict(rows, output))


@pytest.mark.parametrize(
    ("name", "rows", "options", "message"),
    [
        ("plain", np.zeros((2, 4)), {}, r"shape \(n_rows, 5\)"),
        ("plain", np.zeros(5), {}, r"shape \(n_rows, 5\)"),
        ("plain", np.zeros((2, 5), np.int32), {}, "float32 or float64"),
        ("plain", np.zeros((2, 5)), {"output": "label"}, "Give a host array"),
        ("plain", np.zeros((2, 5)), {"device": "cpu"}, "Use device='cuda'"),
        ("rare link", np.zeros((2, 5)), {}, "softplus, runs on the host"),
    ],
)
def test_device_arrays_that_cannot_be_scored(name, rows, options, message):
    with pytest.raises(tk.TreekilnError, match=message):
        model_of(FORESTS[name]).predict(Borrowed(rows), **{"device": "cuda", **options})


@real_gpu
def test_cupy_views_and_streams():
    cupy, model = pytest.importorskip("cupy"), model_of(FORESTS["sigmoid"])
    rows = edge_rows(model.forest, N_ROWS)
    with cupy.cuda.Stream(non_blocking=True):
        view = cupy.asarray(rows).repeat(2, axis=1)[::-3, ::2]
        assert_same(cupy.asarray(model.predict(view, device="cuda")).get(), model.predict(rows[::-3]))


@real_gpu
def test_threads_share_a_model():
    model = model_of(FORESTS["softmax"])
    batches = [edge_rows(model.forest, 20_000, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for rows, actual in zip(
            batches, pool.map(lambda rows: model.predict(rows, device="cuda"), batches), strict=True
        ):
            assert_same(actual, model.predict(rows))

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from forests import edge_rows, random_forest, symmetric_forest
from numpy.testing import assert_allclose, assert_array_equal

from treekiln.compiler import reference
from treekiln.compiler.compiled import CompiledForest
from treekiln.compiler.engines import nodes
from treekiln.core.byte_tables import has_byte_permutes
from treekiln.core.errors import ParameterError
from treekiln.core.forest import LINKS, ROUNDINGS, Forest

NEEDS_PERMUTES = pytest.mark.skipif(not has_byte_permutes(), reason="needs AVX-512 VBMI")
ENGINES = ["nodes", "lanes", "oblivious", pytest.param("across", marks=NEEDS_PERMUTES)]


def forest_for(engine, seed, **shape):
    return random_forest(seed, n_tests=8 if engine == "oblivious" else None, **shape)


def raw_scores(forest, rows):
    scores = reference.raw_scores(forest, rows)
    return scores[:, 0] if forest.n_outputs == 1 else scores


def assert_same_as_reference(forest, rows, engine):
    compiled = CompiledForest(forest)
    assert_array_equal(compiled.predict(rows, "leaf", engine=engine), reference.find_leaves(forest, rows))
    assert_array_equal(compiled.predict(rows, "raw", engine=engine), raw_scores(forest, rows))


def test_reference_on_a_hand_worked_forest():
    forest = Forest(
        n_features=2,
        link="identity",
        base_score=[100],
        tree_start=[0, 2, 2],
        tree_output=[0, 0],
        feature=[0, 1],
        threshold=[1.5, np.nan],
        missing_left=[True, False],
        left=[~0, ~2],
        right=[1, ~1],
        gain=[0, 0],
        member_start=[0, 0, 2],
        members=[3, 7],
        leaf_value=[[1], [2], [3], [10]],
        leaf_cover=[],
    )
    rows = np.array([[1.5, 3], [np.nan, 3], [1.6, 3], [1.6, 7], [1.6, 3.5], [np.inf, np.nan]])
    assert reference.raw_scores(forest, rows).ravel().tolist() == [111, 111, 113, 113, 112, 112]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(6))
def test_same_leaves_on_and_beside_every_threshold(engine, dtype, seed):
    forest = forest_for(engine, seed, n_trees=9)
    assert_same_as_reference(forest, edge_rows(forest, dtype=dtype), engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("n_thresholds", [15, 16, 17, 254, 255, 256, 257, 511, 4100])
def test_every_threshold_of_a_feature_is_told_apart(engine, n_thresholds):
    thresholds = np.random.default_rng(0).normal(size=n_thresholds)
    missing_left = np.arange(n_thresholds) % 3 == 0
    zeros = np.zeros(n_thresholds)
    stumps = Forest(
        n_features=1,
        link="identity",
        base_score=[0],
        tree_start=np.arange(n_thresholds + 1),
        tree_output=zeros,
        feature=zeros,
        threshold=thresholds,
        missing_left=missing_left,
        left=zeros + ~0,
        right=zeros + ~1,
        gain=zeros,
        member_start=np.zeros(n_thresholds + 1),
        members=[],
        leaf_value=np.zeros((2 * n_thresholds, 1)),
        leaf_cover=[],
    )
    rows = edge_rows(stumps)[:6000]
    goes_left = np.where(np.isnan(rows), missing_left, rows <= thresholds)
    assert (CompiledForest(stumps).predict(rows, "leaf", engine=engine) == ~goes_left).all()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("n_rows", [0, 1, 2, 63, 65, 255, 257, 511, 512, 513, 4200])
def test_batch_sizes_around_the_block(engine, n_rows):
    forest = forest_for(engine, 1, n_trees=11)
    assert_same_as_reference(forest, edge_rows(forest, n_rows), engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "shape",
    [
        {"n_trees": 0},
        {"max_leaves": 1},
        *({"max_leaves": n} for n in (9, 100, 256, 257, 1100)),
        {"n_outputs": 3},
        {"n_outputs": 4, "width": 2},
    ],
    ids=str,
)
def test_forest_shapes(engine, shape):
    forest = forest_for(engine, 2, **shape)
    if engine == "across" and forest.max_leaves > 256:
        pytest.skip("the across engine ends at 256 leaves")
    assert_same_as_reference(forest, edge_rows(forest, 300), engine)


@pytest.mark.parametrize(("shape", "n_rows"), [({"max_leaves": 3000}, 300), ({"n_trees": 2500, "max_leaves": 4}, 1)])
def test_nodes_takes_large_trees_and_long_forests(shape, n_rows):
    forest = random_forest(3, **shape)
    assert_same_as_reference(forest, edge_rows(forest, n_rows), "nodes")


@pytest.mark.parametrize("n_rows", [1, 100, 300, 5000])
def test_nodes_walks_forests_beyond_the_cache_alike(monkeypatch, n_rows):
    forest = random_forest(3, max_leaves=300, n_outputs=40)
    monkeypatch.setattr(nodes, "CACHE_BYTES", 0)
    assert_same_as_reference(forest, edge_rows(forest, n_rows), "nodes")


@pytest.mark.parametrize("link", LINKS)
def test_output_transforms(link):
    forest = replace(random_forest(4, n_outputs=2, link=link), divisor=3, link_scale=0.7)
    rows = edge_rows(forest, 300)
    # The two exponentials may differ in the last places.
    assert_allclose(CompiledForest(forest).predict(rows, "value"), reference.values(forest, rows), rtol=2e-15)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_category_rounding(engine, rounding):
    forest = replace(forest_for(engine, 3), category_rounding=rounding)
    assert_same_as_reference(forest, edge_rows(forest), engine)


@pytest.mark.parametrize("n_tests", [9, 12])
def test_oblivious_takes_an_index_of_two_bytes(n_tests):
    forest = symmetric_forest(n_tests, depths=[n_tests, 3, 0, n_tests - 1, 8])
    assert CompiledForest(forest).describe()["batch"] == "oblivious"
    assert_same_as_reference(forest, edge_rows(forest, 700), "oblivious")


def test_memory_layout_and_type_do_not_matter():
    forest = random_forest(5)
    compiled = CompiledForest(forest)
    rows = np.random.default_rng(0).integers(-3, 9, (600, 5)).astype(np.float64)
    unaligned = np.frombuffer(b"\0" + rows.tobytes(), offset=1).reshape(rows.shape)
    strided = np.repeat(rows, 2, axis=1)[:, ::2]
    for view in (np.asfortranarray(rows), rows[::-1].copy()[::-1], strided, unaligned, rows.astype(">f8")):
        assert_array_equal(compiled.predict(view, "raw"), raw_scores(forest, rows))
    assert_array_equal(compiled.predict(rows.astype(np.int8), "raw"), compiled.predict(rows, "raw"))


def test_a_score_depends_on_neither_batch_nor_threads_nor_other_callers():
    forest = random_forest(6, n_trees=200, link="softmax", n_outputs=3)
    compiled = CompiledForest(forest)
    rows = edge_rows(forest, 20_000)
    expected = compiled.predict(rows, "value")
    assert_array_equal(compiled.predict(rows, "value", threads=3), expected)
    with ThreadPoolExecutor(16) as callers:
        singles = list(callers.map(lambda row: compiled.predict(row[None], "value")[0], rows[:2000]))
    assert_array_equal(singles, expected[:2000])


@pytest.mark.parametrize(
    ("shape", "batch_engine", "unfit"),
    [
        ({"n_tests": 6, "max_leaves": 64}, "oblivious", set()),
        ({"max_leaves": 64}, "lanes", {"oblivious"}),
        ({"max_leaves": 4097}, "nodes", {"oblivious", "lanes"}),
    ],
)
def test_engines_are_chosen_by_fit_and_batch_size(shape, batch_engine, unfit):
    compiled = CompiledForest(random_forest(7, n_trees=30, **shape))
    choice = compiled.describe()
    assert (choice["batch"], choice["unfit"].keys() - {"across"}) == (batch_engine, unfit)
    assert choice["one_row"] in ("nodes", "across")
    for name in unfit:
        with pytest.raises(ParameterError, match="the limit is"):
            compiled.predict(np.zeros((1, 5)), "raw", engine=name)

"""LightGBM models trained on frames, whose files do not say which column has which categories."""

import contextlib

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from parity import assert_same_leaves

import treekiln as tk

QUIET = {"num_threads": 1, "verbose": -1, "min_data_in_leaf": 5, "min_data_per_group": 5}


def frame_of(**columns):
    """Each column draws from the given values, and keeps their dtype."""
    rng = np.random.default_rng(0)
    drawn = {name: pd.Series(values).sample(400, replace=True, random_state=rng) for name, values in columns.items()}
    return pd.DataFrame({name: column.reset_index(drop=True) for name, column in drawn.items()})


def category(values, ordered=False, unused=()):
    return pd.Categorical([*values, None], [*values, *unused], ordered)


def train(frame, **options):
    y = sum(np.sin(2.0 * pd.factorize(column)[0] + 1) for _, column in frame.items())
    booster = lightgbm.train(QUIET, lightgbm.Dataset(frame, y, **options), 6)
    return booster, tk.load(tk.load(booster.model_to_string().encode()).to_bytes())


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    ("values", "unseen"),
    [
        (["z", "A", "a", " a", "", "NA", "é", "none"], "Z"),
        (["1", "01", "2", "x"], "3"),
        ([30, -1, 2, 0, 2**53 + 1], 1),
        ([0, 1, 2], 7),
        ([0.1, 2.0, -3.5], 1.0),
        ([True, False], None),
    ],
)
def test_frames_and_dicts_go_by_value_and_by_name(values, unseen, ordered):
    frame = frame_of(**{"unit price": [0.5, 1.5, 2.5], "kind": category(values, ordered), "shop": category("ab")})
    booster, model = train(frame)
    assert booster.feature_importance().all()
    assert model.feature_names == booster.feature_name() == ["unit_price", "kind", "shop"]
    rows = frame.assign(kind=frame["kind"].cat.reorder_categories(values[::-1]))
    if unseen is not None:
        rows["kind"] = rows["kind"].cat.add_categories([unseen])
        rows.loc[::5, "kind"] = unseen
    leaves = booster.predict(rows, pred_leaf=True)
    for given in (rows, rows[rows.columns[::-1]], rows.astype(object), records(rows)):
        assert_same_leaves(model, given, leaves)
    np.testing.assert_allclose(model.explain(rows), booster.predict(rows, pred_contrib=True), rtol=0, atol=1e-12)


@pytest.mark.parametrize("values", ["abc", [0, 1, 2], [False, True]])
def test_numbers_in_rows_without_names_are_codes(values):
    booster, model = train(frame_of(kind=category(values)))
    codes = np.array([[0], [1], [2], [1.5], [-0.5], [-1], [9], [np.nan]])
    for given in (codes, codes.tolist()):
        assert_same_leaves(model, given, booster.predict(codes, pred_leaf=True))


@pytest.mark.parametrize("values", [[2, 0, 1], [True, False]])
def test_numbers_that_could_be_values_or_codes_need_the_option(values):
    frame = frame_of(kind=category(values))
    booster, model = train(frame)
    matrix = frame.astype(float).to_numpy()
    for given in (matrix, matrix.tolist()):
        with pytest.raises(tk.TreekilnError, match="categories=values or categories=codes"):
            model.predict(given)
        assert_array_equal(model.predict(given, categories="codes"), booster.predict(matrix))
        assert_array_equal(model.predict(given, categories="values"), booster.predict(frame))


def test_an_ordered_list_of_text_finds_its_column_among_whole_numbers():
    frame = frame_of(flag=[0, 1], size=category("sml", ordered=True), constant=[1], count=range(9))
    booster, model = train(frame)
    assert_array_equal(model.predict(frame), booster.predict(frame))


def test_a_list_of_numbers_that_fits_two_columns_is_not_guessed():
    frame = frame_of(count=range(4), size=category([10, 20, 30], ordered=True, unused=[40]))
    booster, model = train(frame)
    for given in (frame, records(frame)):
        with pytest.raises(tk.TreekilnError, match="categories=codes"):
            model.predict(given)
    codes = frame.assign(size=frame["size"].cat.codes.replace(-1, np.nan))
    assert_array_equal(model.predict(codes, categories="codes"), booster.predict(frame))


def test_a_list_of_numbers_is_not_given_to_a_marked_column_beside_its_own():
    frame = frame_of(id=range(2), size=category([10, 20, 30], ordered=True))
    _, model = train(frame, categorical_feature=["id"])
    with pytest.raises(tk.TreekilnError, match="categories=codes"):
        model.predict(records(frame))


def test_a_category_column_is_refused_where_the_model_has_only_numbers():
    frame = frame_of(kind=[10, 20, 30])
    model = tk.load(lightgbm.train(QUIET, lightgbm.Dataset(frame, frame["kind"], categorical_feature=["kind"]), 2))
    with pytest.raises(tk.TreekilnError, match="is of a category type"):
        model.predict(frame.astype("category"))


@pytest.mark.parametrize("labels", [[0, 1, 2], [1, 0, 2], [10, 5, 7]])
def test_whole_numbers_as_column_labels(labels):
    frame = frame_of(a=[0.5, 1.5], b=[0.1, 0.2, 0.3], c=category([5, 6, 7])).set_axis(labels, axis=1)
    booster, model = train(frame)
    for given in (frame, frame[labels[::-1]]):
        assert_array_equal(model.predict(given), booster.predict(frame))


def test_a_file_cut_in_its_tail_never_reads_categories_differently():
    frame = frame_of(kind=category([2, 0, 1]))
    booster, _ = train(frame)
    content, answered = booster.model_to_string().encode(), []
    for size in range(content.index(b"end of trees"), len(content) + 1):
        for given in (frame, [{"kind": 2}]):
            with contextlib.suppress(tk.TreekilnError):
                tk.load(content[:size]).predict(given)
                answered.append(len(content) - size)
    assert answered == [1, 1, 0, 0]  # Only the last line end may go.

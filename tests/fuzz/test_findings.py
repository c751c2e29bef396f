"""Small files that once took all memory, or gave an error other than ours."""

import json
from dataclasses import replace

import numpy as np
import pytest
from forests import random_forest

import treekiln as tk
from treekiln.core.errors import LimitError, ModelError
from treekiln.core.model_file import encode_model
from treekiln.core.schema import Column, Schema

from .own_files import mixed_schema, numbers_schema, put_together, taken_apart

FOREST = random_forest(0)


@pytest.mark.parametrize(
    "changes",
    [
        {"divisor": 5e-324},
        {"link_scale": -1e308},
        {"leaf_value": np.full(FOREST.leaf_value.shape, 1e308)},
        {"leaf_cover": np.full(len(FOREST.leaf_value), 1e308)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_finite_numbers_whose_total_is_not_are_refused(changes):
    with pytest.raises(ModelError, match="could overflow"):
        replace(FOREST, **changes)


@pytest.mark.parametrize("link", ["exp", "signed_square", "mean_variance"])
def test_a_link_overflows_to_infinity_without_a_warning(link):
    forest = replace(random_forest(0, n_outputs=2), link=link, base_score=[1e200, 1e200])
    assert tk.Model(forest, numbers_schema(), {}).predict([[0] * 5])[0, 1] == np.inf


@pytest.mark.parametrize(
    ("number", "changes"),
    [
        (2, {"width": 10**12, "values": ""}),
        (2, {"width": 2**64, "values": ""}),
        (3, {"key": [{"column": 0, "test": "value"}] * 10_000}),
    ],
    ids=["wide", "wider than an index", "long key"],
)
def test_a_derived_feature_cannot_claim_far_more_than_it_stores(number, changes):
    header, arrays = taken_apart(encode_model(FOREST, mixed_schema(), {}))
    header["inputs"]["derived"][number] |= changes
    with pytest.raises(ModelError, match="header is invalid"):
        tk.load(put_together(json.dumps(header).encode(), arrays))


def test_an_explanation_too_large_for_even_one_row_is_refused():
    forest = random_forest(0, n_trees=0, n_features=40_000, n_outputs=1000)
    schema = Schema(columns=tuple(Column(name=str(number)) for number in range(forest.n_features)))
    with pytest.raises(LimitError, match="one row"):
        tk.Model(forest, schema, {}).explain(np.zeros((1, forest.n_features)))

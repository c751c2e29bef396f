"""Particular kinds of damage to a CatBoost file are refused. tests/fuzz tries random ones."""

import json

import numpy as np
import pytest
from catboost import CatBoostClassifier
from numpy.testing import assert_array_equal

import treekiln as tk
from treekiln.core.errors import ModelError

rng = np.random.default_rng(0)
ROWS = [[x, int(a), y, int(b)] for x, y, a, b in np.c_[rng.normal(size=(200, 2)), rng.integers([6, 2], size=(200, 2))]]
TARGET = [(a + b + (x > 0)) % 3 for x, a, _, b in ROWS]


@pytest.fixture(scope="module", params=[("SymmetricTree", 3), ("Depthwise", 2)], ids=str)
def files(request, tmp_path_factory):
    (policy, n_classes), path = request.param, tmp_path_factory.mktemp("catboost") / "model"
    settings = {"grow_policy": policy, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
    peer = CatBoostClassifier(4, depth=3, cat_features=[1, 3], **settings).fit(ROWS, np.array(TARGET) % n_classes)
    return {kind: peer.save_model(str(path), kind) or path.read_bytes() for kind in ("cbm", "json")}


def places(value):
    """Each container in a document with each of its keys, but only the start of a long list."""
    for key in value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ():
        yield value, key
        if key not in ("params", "training", "output_options"):
            yield from places(value[key])


@pytest.mark.parametrize("kind", ["cbm", "json"])
def test_a_truncated_file_is_refused(files, kind):
    content = files[kind].rstrip()
    for size in {*range(0, len(content), 97), *range(len(content) - 40, len(content))}:
        with pytest.raises(ModelError):
            tk.load(content[:size])


@pytest.mark.parametrize(
    "classes",
    [
        {"classes_count": 2**40},
        *({"classes_count": 4, "class_to_label": each} for each in ([0, 0, 1], [0, 1, -1], [1])),
    ],
    ids=str,
)
def test_impossible_classes_are_refused(files, classes):
    document = json.loads(files["json"])
    document["model_info"]["class_params"] = classes
    with pytest.raises(ModelError, match="classes"):
        tk.load(json.dumps(document).encode())


@pytest.mark.parametrize("index", [-2, -1, 10**6, 0.5])
def test_a_split_that_names_no_condition_is_refused(files, index):
    document = json.loads(files["json"])
    assert_array_equal(tk.load(json.dumps(document).encode()).predict(ROWS), tk.load(files["cbm"]).predict(ROWS))
    next(each for each, key in places(document) if key == "split_index")["split_index"] = index
    with pytest.raises(ModelError, match="damaged"):
        tk.load(json.dumps(document).encode())

"""A damaged CatBoost file is refused, or else gives a model that works."""

import json
import struct

import numpy as np
import pytest
from catboost import CatBoostClassifier
from numpy.testing import assert_array_equal

import treekiln as tk
from treekiln.core.errors import ModelError, TreekilnError

rng = np.random.default_rng(0)
N_CHANGES = 300
ROWS = [[x, int(a), y, int(b)] for x, y, a, b in np.c_[rng.normal(size=(200, 2)), rng.integers([6, 2], size=(200, 2))]]
TARGET = [(a + b + (x > 0)) % 3 for x, a, _, b in ROWS]
WRONG = [None, -1, 0, 1, 3, 17, 2**31, 2**63, 1e308, 0.5, float("nan"), "", "7", [], [[]], [0], {}, True]


@pytest.fixture(scope="module", params=[("SymmetricTree", 3), ("Depthwise", 2)], ids=str)
def files(request, tmp_path_factory):
    (policy, n_classes), path = request.param, tmp_path_factory.mktemp("catboost") / "model"
    settings = {"grow_policy": policy, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
    peer = CatBoostClassifier(4, depth=3, cat_features=[1, 3], **settings).fit(ROWS, np.array(TARGET) % n_classes)
    return {kind: peer.save_model(str(path), kind) or path.read_bytes() for kind in ("cbm", "json")}


def is_refused(content):
    try:
        model = tk.load(content)
    except TreekilnError:
        return True
    rows = np.zeros((3, len(model.feature_names)))
    assert len(model.predict(rows)) == len(model.predict(rows, "label" if model.classes else "leaf")) == 3
    assert model.describe()["n_trees"] == tk.load(model.to_bytes()).n_trees
    assert not len(model.forest.leaf_cover) or len(model.explain(rows)) == 3
    return False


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


def test_changed_bytes(files):
    rng, content, refused = np.random.default_rng(0), files["cbm"], []
    # Most of the file is the text of its settings.
    binary = np.flatnonzero(np.frombuffer(content, np.uint8)[: len(content) // 4 * 4].reshape(-1, 4).min(axis=1) < 9)
    for place in 4 * rng.choice(binary, N_CHANGES):
        word = rng.choice([0, 1, 2, 5, 2**16 + 1, 2**31 - 1, 2**32 - 1, 2**32 - 4, rng.integers(2**32)])
        refused.append(is_refused(content[:place] + struct.pack("<I", word) + content[place + 4 :]))
    assert 0 < sum(refused) < len(refused)


def test_wrong_json_values(files):
    rng, document, refused = np.random.default_rng(0), json.loads(files["json"]), []
    found = list(places(document))
    for _ in range(N_CHANGES):
        container, key = found[rng.integers(len(found))]
        kept, container[key] = container[key], WRONG[rng.integers(len(WRONG))]
        refused.append(is_refused(json.dumps(document).encode()))
        container[key] = kept
    assert 0 < sum(refused) < len(refused)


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

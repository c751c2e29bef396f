import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import treekiln as tk
from treekiln.compiler import reference

X = np.random.default_rng(0).integers(3, size=(300, 2)).astype(float)
TARGETS = {
    "regression": X[:, 0] * 2.5,
    "binary": np.where(X[:, 0] > 0, "churn", "keep"),
    "multiclass": np.array(["c", "a", "b"])[X[:, 0].astype(int)],
}
SHORT = {"n_estimators": 10, "learning_rate": 0.5, "early_stopping": 0}


@pytest.fixture(scope="module", params=TARGETS)
def task(request):
    return request.param


@pytest.fixture(scope="module")
def model(task):
    return tk.train(X, TARGETS[task], **SHORT)


@pytest.mark.parametrize("n_rows", [0, 1, 300])
def test_outputs(model, task, n_rows):
    rows, raw = X[:n_rows], reference.raw_scores(model.forest, X)
    raw = raw if task == "multiclass" else raw[:, 0]
    values = {"regression": raw, "binary": expit(raw), "multiclass": softmax(raw, axis=-1)}[task]
    assert_array_equal(model.predict(rows, "raw"), raw[:n_rows], strict=True)
    assert_allclose(model.predict(rows), values[:n_rows], rtol=1e-12, strict=True)
    assert_array_equal(model.predict(rows, "leaf"), reference.find_leaves(model.forest, X)[:n_rows])
    if task != "regression":
        assert model.predict(rows, "label").tolist() == TARGETS[task][:n_rows].tolist()


def test_description(model, task):
    description = json.loads(json.dumps(model.describe(), allow_nan=False))
    classes = {"regression": None, "binary": ["churn", "keep"], "multiclass": ["a", "b", "c"]}[task]
    assert (description["task"], description["classes"], model.classes) == (task, classes, classes)
    assert model.feature_names == ["f0", "f1"]
    assert description["features"][0]["gain"] > 100 * description["features"][1]["gain"]


def test_a_saved_or_copied_model_is_the_same(model, tmp_path):
    model.save(path := tmp_path / "model.tkm")
    for other in (tk.load(path), tk.load(str(path)), tk.load(path.read_bytes()), copy.deepcopy(model)):
        assert_array_equal(other.predict(X), model.predict(X))
        assert other.describe() == model.describe()


def test_sixteen_threads_share_a_fresh_model(model):
    fresh = tk.load(model.to_bytes())

    def score(thread):
        form = (np.array, np.ndarray.tolist)[thread % 2]
        return np.concatenate([fresh.predict(form(row[None])) for row in X] + [fresh.predict(pd.DataFrame(X))])

    with ThreadPoolExecutor(16) as pool:
        for answers in pool.map(score, range(16)):
            assert_array_equal(answers, np.concatenate([model.predict(X)] * 2))


def test_positive_class_is_the_one_whose_probability_is_given():
    model = tk.train(X, TARGETS["binary"], positive_class="CHURN", **SHORT)
    assert model.classes == ["keep", "churn"]
    assert_array_equal(model.predict(X) > 0.5, TARGETS["binary"] == "churn")
    assert_array_equal(model.predict(X, "label"), TARGETS["binary"])


def test_large_whole_labels_come_back_exactly():
    labels = [[-1, 2**63 + 1][int(value > 0)] for value in X[:, 0]]
    assert tk.train(X, labels, objective="binary", **SHORT).predict(X, "label").tolist() == labels


def test_every_way_of_naming_roles_gives_one_model():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": X @ [2.5, 1], "w": np.arange(300) % 3 + 1})
    fit, held = frame[:200], frame[200:]
    options = {"n_estimators": 10, "early_stopping": 5}
    models = [
        tk.train(fit[["a", "b"]], fit.y, fit.w, valid=(held[["b", "a"]], held.y, held.w), **options),
        tk.train(fit, target="y", weight="w", valid=held, **options),
        tk.train(frame.assign(v=frame.index >= 200).to_csv().encode(), "Y", weight="w", valid="v", **options),
    ]
    for model in models:
        assert model.feature_names == ["a", "b"]
        assert model.describe()["metrics"] == models[0].describe()["metrics"]
        assert_array_equal(model.predict(frame), models[0].predict(frame))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output": "proba"}, "Use one of 'value'"),
        ({"output": "label"}, "has no classes"),
        ({"engine": "fast"}, "no engine 'fast'"),
        ({"threads": 0}, "threads is 0"),
        ({"categories": "names"}, "'values' or 'codes'"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(tk.TreekilnError, match=cause):
        tk.train(X, TARGETS["regression"], **SHORT).predict(X, **options)


@pytest.mark.parametrize(
    ("source", "cause"),
    [(b"a,b\n", "not a model"), ("absent.tkm", "No such file"), (5, "int cannot be loaded")],
)
def test_what_cannot_be_loaded(source, cause):
    with pytest.raises(tk.TreekilnError, match=cause):
        tk.load(source)

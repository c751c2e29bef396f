"""Particular kinds of damage to a LightGBM or XGBoost file are refused. tests/fuzz tries random ones."""

import functools
import json
import operator
import re
import struct
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import treekiln as tk

rng = np.random.default_rng(0)
CODES = rng.integers(0, 6, 200)
FRAME = pd.DataFrame({"a": rng.normal(size=200), "kind": pd.Categorical.from_codes(CODES, [5, 3, 1, 0, 2, 4])})
Y = FRAME["a"] + 2 * (CODES % 2)
TREE = ("learner", "gradient_booster", "model", "trees", 0)


@pytest.fixture(scope="module")
def files():
    params = {"num_threads": 1, "verbose": -1, "num_leaves": 5, "min_data_in_leaf": 5, "min_data_per_group": 5}
    text = lightgbm.train(params, lightgbm.Dataset(FRAME, Y), 2).model_to_string()
    booster = (
        xgboost.XGBRegressor(n_estimators=2, max_depth=2, n_jobs=1, enable_categorical=True).fit(FRAME, Y).get_booster()
    )
    booster.set_attr(best_iteration="1")
    return {"text": text.encode(), **{name: bytes(booster.save_raw(name)) for name in ("json", "ubj")}}


def replaced(content, path, value):
    document = json.loads(content)
    functools.reduce(operator.getitem, path[:-1], document)[path[-1]] = value
    return json.dumps(document).encode()


@pytest.mark.parametrize("name", ["text", "json", "ubj"])
def test_a_truncated_file_never_predicts(files, name):
    for size in range(len(files[name].removesuffix(b"\n"))):
        with pytest.raises(tk.TreekilnError):
            tk.load(files[name][:size]).predict(FRAME)


@pytest.mark.parametrize(
    ("field", "value", "problem"),
    [
        ("left_child", "0 0 0 0", "cycle"),
        ("left_child", "-1 -1 -1 -1", "share"),
        ("left_child", "4 -1 -2 -3", "out of range"),
        ("right_child", "-6 -1 -2 -3", "out of range"),
        ("split_feature", "0 0 0 2", "not there"),
        ("decision_type", "12 2 2 2", "unknown type"),
        ("leaf_value", "1 2 3 4", "wrong length"),
        ("leaf_value", "1 2 3 4 nan", "not finite"),
        ("num_leaves", 10**12, "wrong length"),
        ("max_feature_idx", 10**12, "do not match"),
        ("num_tree_per_iteration", 10**12, "do not match"),
        ("cat_boundaries", f"0 {10**12}", "cut short"),
        ("tree_sizes", "1 1 1", "tree is missing"),
    ],
)
def test_inconsistent_lightgbm_fields(files, field, value, problem):
    with pytest.raises(tk.TreekilnError, match=problem):
        tk.load(re.sub(rf"\n{field}=.*", f"\n{field}={value}", files["text"].decode()).encode())


@pytest.mark.parametrize(
    ("path", "value", "problem"),
    [
        ((*TREE, "left_children", 1), 0, "cycle"),
        ((*TREE, "left_children", 1), 5, "share"),
        ((*TREE, "right_children", 0), 7, "out of range"),
        ((*TREE, "split_indices", 0), 2, "not there"),
        ((*TREE, "split_type", 0), 2, "unknown type"),
        ((*TREE, "default_left"), [0], "wrong length"),
        ((*TREE[:-1], 1, "categories_sizes", 0), 10**12, "out of range"),
        ((*TREE[:3], "tree_info", 0), 1, "not there"),
        ((*TREE[:3], "iteration_indptr", 2), -1, "rounds do not match"),
        ((*TREE[:3], "gbtree_model_param", "num_trees"), "3", "tree is missing"),
        (("learner", "learner_model_param", "num_feature"), str(10**12), "limit"),
        (("learner", "learner_model_param", "num_class"), str(10**12), "outputs"),
    ],
)
def test_inconsistent_xgboost_fields(files, path, value, problem):
    with pytest.raises(tk.TreekilnError, match=problem):
        tk.load(replaced(files["json"], path, value))


HUGE = b"L" + struct.pack(">q", 2**60)
ENDLESS = {
    "json_nesting": b'{"a":' * 100_000,
    "ubjson_nesting": b"{i\1a" * 100_000,
    "length_of_a_length": b"{i\1a" + b"S" * 100_000,
    "key": b"{" + HUGE,
    "array": b"{i\1a[#" + HUGE,
    "typed_array": b"{i\1a[$d#" + HUGE,
    "array_of_nothing": b"{i\1a[$Z#" + HUGE,
}


@pytest.mark.parametrize("case", ENDLESS)
def test_deep_nesting_and_huge_lengths(case):
    with pytest.raises(tk.TreekilnError, match="damaged"):
        tk.load(ENDLESS[case])


def test_whole_files_load_without_their_libraries(files, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    script = (
        "import sys, treekiln\n"
        "print([treekiln.load(path).predict([{'a': 0.5, 'kind': 3}]).item() for path in sys.argv[1:]])\n"
        "assert not {'lightgbm', 'xgboost', 'sklearn'} & sys.modules.keys()"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *(tmp_path / name for name in files)])
    assert json.loads(output) == [tk.load(content).predict([{"a": 0.5, "kind": 3}])[0] for content in files.values()]

"""Damaged model files of other libraries. Most changes are made to the parsed form, so that they reach past it."""

import functools
import json
import re
import struct
import tempfile
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost

from treekiln.compiler.importers import ubjson

from .mutations import mutate_bytes, mutate_document, mutate_text
from .onnx_files import damaged_onnx

XGBOOST_WORDS = [
    "reg:quantileerror", "binary:logistic", "binary:hinge", "count:poisson", "multi:softmax", "dart", "c", "q", "float",
    "best_iteration", "best_ntree_limit", "weight_drop", "leaf_weights", "offsets", "[1,2,3]", "999999",
]  # fmt: skip
CATBOOST_WORDS = [
    "Borders", "Buckets", "Counter", "FeatureFreq", "FloatTargetMeanValue", "BinarizedTargetMeanValue", "AsTrue",
    "RMSEWithUncertainty", "MultiClass", "Logloss", "Poisson", "Boolean", "Float", "float_feature", "classes_count",
    "cat_feature_exact_value", "binclass_probability_threshold", "class_to_label", "trees",
]  # fmt: skip


@functools.cache
def _table():
    rng = np.random.default_rng(0)
    x, kind, size = rng.normal(size=200), rng.integers(6, size=200), rng.integers(2, size=200)
    frame = pd.DataFrame({"x": np.where(rng.random(200) < 0.1, np.nan, x), "z": rng.integers(3, size=200) * 1.0})
    frame["kind"] = pd.Categorical.from_codes(kind, list("uvwxyz"))
    frame["size"] = pd.Categorical.from_codes(size, [5, 3])
    return frame, (kind + size + (x > 0) + (frame["z"] > 0)).to_numpy() % 3


@functools.cache
def _lightgbm_texts():
    (frame, y), texts = _table(), []
    common = {"num_threads": 1, "verbose": -1, "num_leaves": 5, "min_data_in_leaf": 5, "min_data_per_group": 5}
    for params, target in (
        ({"objective": "multiclass", "num_class": 3}, y),
        ({"objective": "binary", "zero_as_missing": True}, y > 0),
        ({"boosting": "rf", "feature_fraction": 0.8, "reg_sqrt": True}, y),
        ({"min_data_in_leaf": 150}, y),
    ):
        text = lightgbm.train(common | params, lightgbm.Dataset(frame, target), 2).model_to_string()
        texts.append(re.sub(r"\[(?!categorical_feature)\w+: .*\]\n", "", text).encode())  # Nothing reads these.
    return texts


@functools.cache
def _xgboost_documents():
    (frame, y), documents = _table(), []
    for params, columns, target in (
        ({"objective": "multi:softprob", "num_class": 3}, frame, y),
        ({"objective": "binary:logistic", "booster": "dart", "max_cat_to_onehot": 1}, frame, y > 0),
        ({"multi_strategy": "multi_output_tree"}, frame[["x", "z"]].to_numpy(), np.c_[y, y > 0]),
        ({"objective": "count:poisson", "num_parallel_tree": 2}, frame[["x", "z"]].to_numpy(), y),
    ):
        data = xgboost.DMatrix(columns, target, enable_categorical=True, nthread=1)
        booster = xgboost.train({"max_depth": 2, "nthread": 1, **params}, data, 2)
        booster.set_attr(best_iteration="0" if "num_class" in params else None)
        documents.append((json.loads(booster.save_raw("json")), ubjson.decode(bytes(booster.save_raw("ubj")))))
    return documents


@functools.cache
def _catboost_files():
    (frame, y), files = _table(), []
    common = {"depth": 3, "cat_features": [2, 3], "thread_count": 1, "verbose": 0, "allow_writing_files": False}
    ctrs = ["BinarizedTargetMeanValue", "Buckets"]
    for peer, target in (
        (catboost.CatBoostClassifier(3, **common), y),
        (catboost.CatBoostClassifier(3, grow_policy="Depthwise", nan_mode="Max", **common), y > 0),
        (catboost.CatBoostRegressor(3, simple_ctr=ctrs, combinations_ctr=ctrs, **common), y),
    ):
        peer.fit(frame, target)
        del peer.get_metadata()["train_finish_time"], peer.get_metadata()["model_guid"]  # They differ in each run.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model")
            binary, text = (peer.save_model(str(path), kind) or path.read_bytes() for kind in ("cbm", "json"))
        document = json.loads(text)
        info = document["model_info"]
        info["params"] = {name: info["params"][name] for name in ("loss_function", "cat_feature_params")}
        document["model_info"] = {name: info[name] for name in ("params", "class_params") if name in info}
        words = np.frombuffer(binary, np.uint8, len(binary) // 4 * 4).reshape(-1, 4)
        files.append((binary, (4 * np.flatnonzero(words.min(axis=1) < 9)).tolist(), document))  # The rest is text.
    return files


def _as_ubjson(value):
    def count(items):
        return b"L" + struct.pack(">q", len(items))

    if isinstance(value, np.ndarray):
        marker = {"f4": b"d", "f8": b"D", "i1": b"i", "u1": b"U", "i2": b"I", "i4": b"l", "i8": b"L"}
        big_endian = value.ravel().astype(value.dtype.newbyteorder(">"))
        return b"[$%s#%s%s" % (marker[value.dtype.str[1:]], count(big_endian), big_endian.tobytes())
    if isinstance(value, dict):
        return b"{%s}" % b"".join(_as_ubjson(key)[1:] + _as_ubjson(each) for key, each in value.items())
    if isinstance(value, list):
        return b"[#" + count(value) + b"".join(map(_as_ubjson, value))
    if isinstance(value, str):
        text = value.encode(errors="surrogatepass")
        return b"S" + count(text) + text
    if isinstance(value, bool | None):
        return {True: b"T", False: b"F", None: b"Z"}[value]
    return b"D" + struct.pack(">d", value) if isinstance(value, float) else b"L" + struct.pack(">Q", value % 2**64)


def damaged_lightgbm(rng):
    return rng.choice([*[mutate_text] * 9, mutate_bytes])(rng, rng.choice(_lightgbm_texts()))


def damaged_xgboost_json(rng):
    return json.dumps(mutate_document(rng, rng.choice(_xgboost_documents())[0], XGBOOST_WORDS)).encode()


def damaged_xgboost_ubjson(rng):
    _, document = rng.choice(_xgboost_documents())
    if rng.random() < 0.3:
        return mutate_bytes(rng, _as_ubjson(document))
    return _as_ubjson(mutate_document(rng, document, XGBOOST_WORDS))


def damaged_catboost_cbm(rng):
    binary, places, _ = rng.choice(_catboost_files())
    return mutate_bytes(rng, binary, [at + rng.choice([0, 0, 0, 2]) for at in rng.sample(places, 8)])


def damaged_catboost_json(rng):
    return json.dumps(mutate_document(rng, rng.choice(_catboost_files())[2], CATBOOST_WORDS)).encode()


DAMAGED_FILES = {
    "lightgbm": damaged_lightgbm,
    "xgboost_json": damaged_xgboost_json,
    "xgboost_ubjson": damaged_xgboost_ubjson,
    "catboost_cbm": damaged_catboost_cbm,
    "catboost_json": damaged_catboost_json,
    "onnx": damaged_onnx,
}

"""Recognise a model by its content or its type, and hand it to its importer. Nothing is ever unpickled."""

import json
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import orjson

from treekiln.compiler.importers import catboost, catboost_cbm, catboost_json, lightgbm, onnx, sklearn, ubjson, xgboost
from treekiln.compiler.importers.inputs import Imported
from treekiln.core.aliases import Rounds
from treekiln.core.errors import ModelError, TreekilnError, quote

_SAVE_NATIVELY = "Save it with its library's save_model, or pass the fitted object to tk.load in Python."
_PICKLE = "a pickle or joblib file, and opening one runs its code"
_REFUSED = {
    rb"\x80[\x02-\x05]|c[a-z_.]+\n\w+\n|ZF0x": f"{_PICKLE}. {_SAVE_NATIVELY}",
    rb"\x1f\x8b|PK\x03\x04|x[\x01^\x9c\xda]|BZh|\xfd7zXZ|\x04\x22\x4d\x18": (
        f"compressed: an archive to unpack first, or {_PICKLE}. {_SAVE_NATIVELY}"
    ),
    rb"(?s)binf|CONFIG-offset:|.{136,200}\0{7}(gbtree|dart|gblinear)": (
        "in XGBoost's old binary format. Load it in XGBoost 2 and save it as .json or .ubj."
    ),
    rb"booster\[0\]|0:(\[|leaf=)|\s*\[\s*\{\s*\"nodeid\"": f"an XGBoost dump, not a whole model. {_SAVE_NATIVELY}",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the model.",
}
_FORMATS = "a .tkm file, LightGBM text, XGBoost JSON or UBJSON, CatBoost .cbm or JSON, or ONNX"
# What reading a structure that is not as its format says can raise.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, struct.error)


def import_file(content: bytes, rounds: Rounds | None) -> Imported:
    content = content.removeprefix(b"\xef\xbb\xbf")
    if re.match(rb"\s*tree\r?\n", content):
        with _reading("LightGBM model"):
            return lightgbm.from_text(content.decode())
    if content.startswith(catboost_cbm.MAGIC):
        with _reading("CatBoost model"):
            return catboost.convert(catboost_cbm.read(content))
    if re.match(rb"\{[LlIiU]", content):
        with _reading("UBJSON file"):
            return _from_document(ubjson.decode(content), rounds)
    if re.match(rb"\s*\{", content):
        with _reading("JSON file"):
            return _from_document(_parse_json(content), rounds)
    for start, reason in _REFUSED.items():
        if re.match(start, content):
            raise ModelError(f"The file is {reason}")
    if content.startswith(b"\x08"):  # The first field of an ONNX file is its version.
        with _reading("ONNX model"):
            return onnx.from_bytes(content)
    raise ModelError(f"The file is not a model in a format that treekiln reads. Give {_FORMATS}.")


def import_object(source: Any, rounds: Rounds | None) -> Imported:
    importers: dict[str, Callable[[Any], Imported]] = {
        "lightgbm": lightgbm.from_object,
        "xgboost": lambda fitted: xgboost.from_object(fitted, rounds),
        "catboost": catboost_cbm.from_object,
        "onnx": lambda graph: onnx.from_bytes(graph.SerializeToString()),
        "sklearn": sklearn.from_object,
    }
    # The other libraries' estimators also descend from scikit-learn's base class, so it comes last.
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    for library, importer in importers.items():
        if library in libraries:
            with _reading(type(source).__name__):
                return importer(source)
    raise ModelError(
        f"A {type(source).__name__} cannot be loaded. Give the path or the bytes of {_FORMATS}, or a fitted "
        "LightGBM, XGBoost, CatBoost or scikit-learn tree ensemble."
    )


def _parse_json(content: bytes) -> Any:
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:  # XGBoost writes NaN and Infinity, which only the slower parser takes.
        return json.loads(content)


def _from_document(document: dict[str, Any], rounds: Rounds | None) -> Imported:
    if "Model" in document and "Config" in document:  # a checkpoint
        document = document["Model"]
    if "learner" in document:
        with _reading("XGBoost model"):
            return xgboost.from_document(document, rounds or "best")
    if "features_info" in document:
        with _reading("CatBoost model"):
            return catboost.convert(catboost_json.read(document))
    if "tree_info" in document:
        raise ModelError(f"The file is a LightGBM dump, which is meant for reading. {_SAVE_NATIVELY}")
    raise ModelError(f"The JSON file is not an XGBoost or CatBoost model. Give {_FORMATS}.")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # `Forest` refuses whatever is not finite.
            yield
    except TreekilnError:
        raise
    except _DAMAGE as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else quote(str(error))
        raise ModelError(f"The {what} is cut short, damaged or incomplete: {problem}. Save it again.") from None

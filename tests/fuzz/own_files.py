"""Damaged `.tkm` files, written from the format's description and with a checksum that holds."""

import functools
import hashlib
import json
import struct
from dataclasses import replace
from typing import get_args

import numpy as np
from forests import random_forest, symmetric_forest

from treekiln.core.derived import DATE_PARTS, CategoryStatistics, DateFeature, KeyPart, Lookup, MissingRange
from treekiln.core.forest import ARRAY_TYPES, LINKS, ROUNDINGS
from treekiln.core.lookups import hashes_of
from treekiln.core.model_file import encode_model
from treekiln.core.offsets import Offset
from treekiln.core.params import Objective
from treekiln.core.schema import Column, Schema

from .mutations import mutate_bytes, mutate_document, mutate_text

WORDS = [*LINKS, *ROUNDINGS, *DATE_PARTS, *get_args(Objective), *Column.model_fields, *Schema.model_fields]
WORDS += ["number", "category", "date", "position", "code", "hash", "value", "above", "equal", "exposure"]
RECORD = {"params": {"objective": "quantile", "alpha": 0.5}, "n_rounds": 3, "curve": [0.5, None]}
RECORD |= {"metrics": {"valid": {"rmse": 0.25}}, "members": [{"seed": 1}]}


def numbers_schema(**fields):
    return Schema(columns=tuple(Column(name=name) for name in "abcde"), **fields)


def mixed_schema(**fields):
    """Every kind of column and of derived feature."""
    columns = (
        Column(name="a", kind="category", categories=("red", "é", "7")),
        Column(name="b", kind="category", categories=("5", "3"), encoding="code", verbatim=True),
        Column(name="c", kind="category", encoding="hash", known_hashes=(-5, 9)),
        Column(name="d", kind="date"),
        Column(name="e"),
    )
    key = [KeyPart(column=0, test="value"), KeyPart(column=4, test="above", operand=0.5, if_missing=True)]
    keys = np.sort(hashes_of(key, {0: np.array([0, 1, 2]), 4: np.array([0, 1, 1])}))
    derived = (
        DateFeature(column=3, part="month"),
        MissingRange(columns=(4, 1), low=-1e-35, high=1e-35),
        CategoryStatistics.of(0, np.arange(8.0).reshape(4, 2)),
        Lookup.of(key, keys, np.arange(8.0).reshape(4, 2)),
    )
    return Schema(columns=columns, derived=derived, **fields)


def model_file(forest, schema):
    covered = replace(forest, leaf_cover=1 + np.arange(len(forest.leaf_value)) % 4)
    return encode_model(covered, schema, RECORD)


@functools.cache
def _originals():
    n_mixed, shapes = mixed_schema().n_features, {"n_trees": 3, "max_leaves": 6}
    binary = random_forest(1, n_features=n_mixed, link="sigmoid", **shapes)
    models = [
        (random_forest(0), numbers_schema(named=False)),
        (replace(binary, leaf_id=np.arange(len(binary.leaf_value))), mixed_schema(classes=("no", "yes"), target="y")),
        (random_forest(2, n_features=n_mixed, n_outputs=3, link="softmax"), mixed_schema(classes=(1, 2, 5))),
        (random_forest(3, n_outputs=2, width=2, **shapes), numbers_schema(absent_is_missing=True)),
        (random_forest(4, n_features=n_mixed, link="exp"), mixed_schema(offset=Offset(column=4, role="exposure"))),
        (random_forest(5, n_trees=2, max_leaves=1), numbers_schema(classes=(False, True))),
        (random_forest(6, n_trees=0), numbers_schema()),
        (random_forest(7, n_trees=2, max_leaves=300), numbers_schema()),
        (symmetric_forest(8, [1, 3, 6]), numbers_schema()),
    ]
    return [taken_apart(model_file(*each)) for each in models]


def taken_apart(content):
    position = 20 + int.from_bytes(content[12:20], "little")
    header, arrays = json.loads(content[20:position]), {}
    for name, shape in header["arrays"]:
        arrays[name] = np.ndarray(shape, ARRAY_TYPES[name], content, position)
        position += arrays[name].nbytes
    return header, arrays


def put_together(text, arrays, change=bytes):
    content = b"".join([struct.pack("<IQ", 1, len(text)), text, *map(np.ndarray.tobytes, arrays.values())])
    content = b"\x89TKM\r\n\x1a\n" + change(content)
    return content + hashlib.sha256(content).digest()


def _another_forest(rng, header, arrays):
    """Changes seldom leave a forest whole, and the engines should meet every shape."""
    n_outputs = len(arrays["base_score"])
    forest = random_forest(
        rng.getrandbits(32),
        n_trees=rng.choice([0, 1, 2, 5, 17]),
        max_leaves=rng.choice([1, 2, 3, 9, 17, 65, 257]),
        n_features=rng.choice([1, 2, Schema(**header["inputs"]).n_features]),
        n_tests=rng.choice([None, 1, 6, 9]),
        n_outputs=n_outputs,
        width=rng.randint(1, n_outputs),
    )
    covers = rng.choices([0, 1, 1, 1, 7, 1e-9, 1e9], k=len(forest.leaf_value))
    return {name: getattr(forest, name) for name in ARRAY_TYPES} | {"leaf_cover": np.array(covers, float)}


def damaged_file(rng):
    (header, arrays), way = rng.choice(_originals()), rng.random()
    if rng.random() < 0.15:
        arrays = _another_forest(rng, header, arrays)
    if way < 0.35:
        changed = mutate_document(rng, arrays)
        is_whole = isinstance(changed, dict) and all(isinstance(each, np.ndarray) for each in changed.values())
        arrays = changed if is_whole else arrays
    header = header | {"arrays": [[name, list(array.shape)] for name, array in arrays.items()]}
    if 0.3 < way < 0.7:
        header = header | {"inputs": mutate_document(rng, header["inputs"], WORDS)}
    elif 0.7 < way < 0.8:
        header = mutate_document(rng, header, WORDS)
    elif 0.8 < way < 0.87:
        settings = {"link": rng.choice(LINKS), "category_rounding": rng.choice(ROUNDINGS)}
        header = header | settings | {rng.choice(["divisor", "link_scale"]): rng.choice([3, -1, 0, 5e-324, 1e308])}
    text = json.dumps(header).encode()
    text = mutate_text(rng, text) if 0.87 < way < 0.92 else text
    return put_together(text, arrays, functools.partial(mutate_bytes, rng) if way > 0.92 else bytes)

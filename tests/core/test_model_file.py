import hashlib
import json
import struct

import numpy as np
import pytest
from forests import random_forest
from numpy.testing import assert_array_equal

from treekiln.core.derived import DateFeature
from treekiln.core.errors import ModelError
from treekiln.core.forest import ARRAY_TYPES
from treekiln.core.model_file import decode_model, encode_model
from treekiln.core.schema import Column, Schema
from treekiln.model import load

FOREST = random_forest(0, link="sigmoid")
SCHEMA = Schema(
    columns=(
        Column(name="città", kind="category", categories=("007", "é")),
        *(Column(name=n, kind="date") for n in "abc"),
    ),
    derived=(DateFeature(column=1, part="hour"),),
    classes=(False, True),
)
FILE = encode_model(FOREST, SCHEMA, {"n_rounds": 7})
HEADER = json.loads(FILE[20 : 20 + int.from_bytes(FILE[12:20], "little")])


def signed(content):
    return content + hashlib.sha256(content).digest()


def crafted(version=1, header=(), tail=b"", **changed):
    """Write the format without the product's writer, with a valid checksum."""
    arrays = {name: np.array(changed.get(name, getattr(FOREST, name)), dtype) for name, dtype in ARRAY_TYPES.items()}
    shapes = [[name, array.shape] for name, array in arrays.items()]
    text = json.dumps({**HEADER, "arrays": shapes, **dict(header)}).encode()
    body = b"".join(array.tobytes() for array in arrays.values())
    return signed(b"\x89TKM\r\n\x1a\n" + struct.pack("<IQ", version, len(text)) + text + body + tail)


@pytest.mark.parametrize("content", [FILE, crafted()], ids=["written", "crafted"])
def test_round_trip(content):
    forest, schema, training = decode_model(content)
    assert (forest.link, schema, training) == ("sigmoid", SCHEMA, {"n_rounds": 7})
    for name in ARRAY_TYPES:
        assert_array_equal(getattr(forest, name), getattr(FOREST, name), strict=True)


@pytest.mark.parametrize("classes", [(False, True), (0, 1), (0.5, 2), ("0", "1"), (2**63, 2**64 - 1)])
def test_classes_keep_their_types(classes):
    content = encode_model(FOREST, SCHEMA.model_copy(update={"classes": classes}), {})
    assert repr(load(content).classes) == repr(list(classes))


def test_any_cut_or_flipped_bit_is_noticed():
    rng = np.random.default_rng(0)
    for place in [*range(60), len(FILE) - 1, *rng.integers(len(FILE), size=200)]:
        flipped = bytearray(FILE)
        flipped[place] ^= 1 << int(rng.integers(8))
        for content in (FILE[:place], bytes(flipped)):
            with pytest.raises(ModelError, match="checksum" if place >= 8 else "not a (treekiln )?model"):
                load(content)


def test_altered_files_with_a_valid_checksum_are_refused_or_work():
    rng, outcomes = np.random.default_rng(1), set()
    for place in rng.integers(8, len(FILE) - 32, 300):
        content = bytearray(FILE[:-32])
        content[place] = rng.choice([0, 1, 0x31, 0x7F, 0x80, 0xFF])
        try:
            outcomes.add(load(signed(bytes(content))).predict([[None] * 4], "leaf").shape)
        except ModelError:
            outcomes.add("refused")
    assert outcomes == {(1, FOREST.n_trees), "refused"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2}, "format 2.*Upgrade"),
        ({"tail": b"\0"}, "bytes left over"),
        ({"header": {"link": "tanh"}}, "header is invalid"),
        ({"header": {"arrays": []}}, "does not hold the arrays"),
        ({"header": {"arrays": [[name, [2**62, 0]] for name in ARRAY_TYPES]}}, "impossible shape"),
        ({"header": {"arrays": [[name, [1000, 1000]] for name in ARRAY_TYPES]}}, "larger than the file"),
        ({"header": {"inputs": {**HEADER["inputs"], "classes": [1, 2, 3]}}}, "do not match its columns or classes"),
        (
            {
                "header": {
                    "inputs": {**HEADER["inputs"], "derived": [{"kind": "date_part", "column": 0, "part": "day"}]}
                }
            },
            "holds no dates",
        ),
        ({"feature": FOREST.feature + 5}, "feature that is not there"),
        ({"left": FOREST.left * 0}, "does not come after it"),
        ({"left": FOREST.right}, "share a child"),
        ({"tree_output": FOREST.tree_output + 1}, "output that is not there"),
        ({"tree_start": FOREST.tree_start[::-1]}, "do not add up"),
        ({"members": -FOREST.members}, "ascending"),
        ({"leaf_value": FOREST.leaf_value[1:]}, "one row per leaf"),
        ({"leaf_value": FOREST.leaf_value.ravel()}, "dimensions"),
        ({"base_score": [np.nan]}, "not finite"),
    ],
)
def test_inconsistent_files_are_refused(changes, cause):
    with pytest.raises(ModelError, match=cause):
        load(crafted(**changes))

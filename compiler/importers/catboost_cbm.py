"""Read CatBoost's binary format: sized FlatBuffers, first the model's and then one per CTR table."""

import json
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from treekiln.compiler.importers import catboost
from treekiln.compiler.importers.catboost import CTR_TYPES, EMPTY_SLOT, Ctr, CtrTable, Description, Feature, Trees
from treekiln.compiler.importers.inputs import Imported, require, unsupported
from treekiln.compiler.importers.trees import numbers_within
from treekiln.core.aliases import Array
from treekiln.core.errors import ModelError, quote

MAGIC = b"CBM1"
CTR_PART = "static_provider_v1"
NAN_AS_TRUE = 2
TEXT_SLOTS = (12, 13, 18)
MAX_READS_PER_BYTE = 8  # FlatBuffers may share parts, so a small file could stand for a huge model.

_SIZE = struct.Struct("<I")
_SCALARS = {
    "i": number_types.Int32Flags,
    "b": number_types.Int8Flags,
    "f": number_types.Float32Flags,
    "d": number_types.Float64Flags,
}
_SLOT = np.dtype([("key", "<u8"), ("row", "<u4")])


class _Record:
    """A FlatBuffers table, read by slot number."""

    def __init__(self, content: bytes, position: int, allowance: list[int]) -> None:
        self._table, self._allowance = Table(content, position), allowance

    def scalar(self, slot: int, code: str = "i", default: Any = 0) -> Any:
        return self._table.GetSlot(4 + 2 * slot, default, _SCALARS[code])

    def array(self, slot: int, dtype: Any) -> Array:
        start, length = self._vector(slot, np.dtype(dtype).itemsize)
        return np.frombuffer(self._table.Bytes, dtype, length, start)

    def text(self, slot: int) -> str:
        return self.array(slot, np.uint8).tobytes().decode()

    def texts(self, slot: int) -> list[str]:
        return [self._table.String(place).decode() for place in self._places(slot)[:10]]

    def record(self, slot: int) -> "_Record":
        offset = self._table.Offset(4 + 2 * slot)
        require(offset, "a part is missing")
        return self._at(self._table.Pos + offset)

    def records(self, slot: int) -> list["_Record"]:
        return [self._at(place) for place in self._places(slot)]

    def _at(self, place: int) -> "_Record":
        return _Record(self._table.Bytes, self._table.Indirect(place), self._allowance)

    def _places(self, slot: int) -> range:
        start, length = self._vector(slot, 4)
        return range(start, start + 4 * length, 4)

    def _vector(self, slot: int, item_size: int) -> tuple[int, int]:
        offset = self._table.Offset(4 + 2 * slot)
        start, length = (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)
        self._allowance[0] -= length * item_size
        require(start + length * item_size <= len(self._table.Bytes) and self._allowance[0] >= 0, "a list is too long")
        return start, length


def from_object(fitted: Any) -> Imported:
    if not (hasattr(fitted, "is_fitted") and fitted.is_fitted()):
        raise ModelError(f"The {type(fitted).__name__} is not a fitted model. Call fit first.")
    with tempfile.TemporaryDirectory() as folder:
        fitted.save_model(f"{folder}/model.cbm")
        model = read(Path(folder, "model.cbm").read_bytes())
    if hasattr(fitted, "predict_proba"):  # A custom loss leaves no other sign of a classifier.
        model.info.setdefault("class_params", {})
    return catboost.convert(model)


def read(content: bytes) -> Description:
    core, end = _sized(content, len(MAGIC))
    model, parts = core.record(1), core.texts(3)
    if any(model.records(slot) for slot in TEXT_SLOTS):
        raise unsupported("it has text or embedding features", "Train without them.")
    if parts not in ([], [CTR_PART]):
        raise unsupported(f"it has the unknown parts {quote(parts)}", "Train without text or embedding features.")
    tables = dict(_tables(content, end)) if parts else {}
    stored = {pair.text(0): pair for pair in core.records(2)}
    parsed = stored.keys() & {"params", "class_params", "loss_function", "binclass_probability_threshold"}
    one_hot = {each.scalar(0, default=-1): each.array(1, "<i4") for each in model.records(6)}
    require(list(one_hot) == sorted(one_hot), "its one-hot features are out of order")
    floats = {
        each.scalar(1, default=-1): Feature(
            each.scalar(2, default=-1), each.text(4), each.array(3, "<f4"), each.scalar(5, "b") == NAN_AS_TRUE
        )
        for each in model.records(5)
    }
    categories = {
        (number := each.scalar(0, default=-1)): Feature(
            each.scalar(1, default=-1), each.text(2), one_hot.pop(number, ())
        )
        for each in model.records(4)
    }
    require(not one_hot, "a one-hot feature is out of range")
    n_outputs, bias = model.scalar(0), model.array(16, "<f8")
    values, weights = model.array(8, "<f8").reshape(-1, n_outputs), model.array(9, "<f8")
    require(n_outputs > 0 and len(weights) in (0, len(values)), "its leaf weights do not match its leaves")
    return Description(
        floats=floats,
        categories=categories,
        ctrs=[_ctr(each, tables) for each in model.records(7)],
        trees=_trees(model, n_outputs, len(values)),
        leaf_values=values,
        leaf_weights=weights,
        scale=model.scalar(14, "d", 1.0),
        bias=bias if len(bias) else np.array([model.scalar(15, "d")]),
        info={name: json.loads(stored[name].text(1)) for name in parsed},
    )


def _sized(content: bytes, position: int) -> tuple[_Record, int]:
    """The root of the FlatBuffer that follows a size, and where it ends."""
    (size,) = _SIZE.unpack_from(content, position)
    buffer = content[position + _SIZE.size : position + _SIZE.size + size]
    require(len(buffer) == size, "it ends early")
    return _Record(buffer, _SIZE.unpack_from(buffer)[0], [MAX_READS_PER_BYTE * size]), position + _SIZE.size + size


def _trees(model: _Record, n_outputs: int, n_leaves: int) -> Trees:
    conditions, sizes, starts = (model.array(slot, "<i4").astype(np.int64) for slot in (1, 2, 3))
    require(np.array_equal(starts, np.cumsum(sizes) - sizes) and sizes.sum() == len(conditions), "its trees overlap")
    steps = model.array(10, "<u4").view("<u2").reshape(-1, 2).astype(np.int64)
    if not len(steps):
        require((1 << sizes.clip(0, 32)).sum() == n_leaves, "its leaves do not match its trees")
        return catboost.oblivious_trees(conditions, sizes)

    # A step of 0 ends the walk at the same node, which then stands for a leaf too. Each gets a twin for that.
    n_nodes, leaf = len(conditions), model.array(11, "<u4").astype(np.int64) // n_outputs
    require(len(steps) == len(leaf) == n_nodes and (sizes > 0).all(), "its trees' arrays differ in length")
    require((numbers_within(sizes) + steps.max(axis=1) < np.repeat(sizes, sizes)).all(), "a step leaves its tree")
    node, has_leaf = np.arange(n_nodes), (steps == 0).any(axis=1)
    left, right = np.tile(node + np.where(steps.T > 0, steps.T, n_nodes), 2)
    is_split = (steps > 0).any(axis=1)
    require((conditions[is_split] >= 0).all(), "a split's condition is out of range")
    first_leaf = np.repeat(np.minimum.reduceat(np.where(has_leaf, leaf, n_leaves), starts), sizes)
    condition = np.concatenate([np.where(is_split, conditions, -1), np.full(n_nodes, -1)])
    return Trees(starts, condition, left, right, np.tile(leaf * has_leaf, 2), np.tile(leaf - first_leaf, 2))


def _identity(base: _Record) -> tuple[Any, str, int]:
    """A CTR table's key, type and target classifier."""
    combination = base.record(0)
    key: list[Any] = [("value", number, 0) for number in combination.array(0, "<i4").tolist()]
    key += [("above", *pair) for pair in combination.array(1, "<i4,<f4").tolist()]
    key += [("equal", *pair) for pair in combination.array(2, "<i4,<i4").tolist()]
    return tuple(key), dict(enumerate(CTR_TYPES))[base.scalar(1, "b")], base.scalar(2)


def _tables(content: bytes, position: int) -> Iterator[tuple[Any, CtrTable]]:
    (count,), position = _SIZE.unpack_from(content, position), position + _SIZE.size
    for _ in range(count):
        stored, position = _sized(content, position)
        identity, slots, rows = (
            _identity(stored.record(0)),
            stored.array(1, np.uint8).view(_SLOT),
            stored.array(2, np.uint8),
        )
        slots = slots[slots["key"] != EMPTY_SLOT]
        if identity[1].endswith("MeanValue"):
            counts = np.column_stack([rows.view("<f4")[::2], rows.view("<i4")[1::2]])
        else:
            counts = rows.view("<i4").reshape(-1, stored.scalar(4) if identity[1] in ("Borders", "Buckets") else 1)
        require(len(slots) <= len(counts), "a CTR table has more keys than rows")
        yield identity, CtrTable(slots["key"], counts[slots["row"]], stored.scalar(3))


def _ctr(feature: _Record, tables: dict[Any, CtrTable]) -> Ctr:
    ctr = feature.record(0)
    identity = _identity(ctr.record(0))
    formula = [ctr.scalar(slot, "f", default) for slot, default in ((2, 0), (3, 1), (4, 0), (5, 1))]
    require(identity in tables, "a CTR's table is missing")
    return Ctr(identity[0], identity[1], tables[identity], ctr.scalar(1), formula, feature.array(1, "<f4"))

"""The kernel that reads large JSON bodies, against Python's own parser."""

import json
import math
import random
import struct
from decimal import Decimal, localcontext

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treekiln.core.errors import DataError
from treekiln.core.schema import Column, Schema
from treekiln.core.tables.rows import NAN_BITS, OTHER_BITS, OTHER_MASK, encode_rows
from treekiln.service.json_rows import parse_packed

SEEDED = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def spelt_out(packed):
    def cell(bits, number):
        return packed.others[bits & OTHER_MASK] if bits >= OTHER_BITS else None if bits == NAN_BITS else number

    rows = [list(map(cell, row.view(np.int64).tolist(), row.tolist())) for row in packed.cells]
    return rows if packed.names is None else [dict(zip(packed.names, row, strict=True)) for row in rows]


def test_numbers_get_the_bits_that_python_gives():
    rng = random.Random(0)
    floats = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(20_000)]
    floats = [each for each in floats if math.isfinite(each)] + [rng.lognormvariate(0, 9) for _ in range(20_000)]
    texts = [*map(repr, floats), "0", "-0.0", "0e0", "1E+2", "1e23", "5e-324", "1e-281", "0." + "0" * 30 + "1"]
    texts += [f"{rng.getrandbits(rng.randint(1, 70))}e{rng.randint(-300, 280)}" for _ in range(20_000)]
    texts += [f"{rng.getrandbits(53) << 1 | 1}.0" for _ in range(2000)]  # Half of these are ties.
    with localcontext(prec=19):
        ties = ((Decimal(each) + Decimal(math.nextafter(each, 0))) / 2 for each in floats[::4])
        texts += [f"{near:e}" for tie in ties for near in (tie, tie.next_plus(), tie.next_minus())]
    packed = parse_packed(f'{{"rows":[[{",".join(texts)}]]}}'.encode(), ["rows"])["rows"]
    assert np.array(spelt_out(packed)[0], float).tobytes() == np.array(list(map(float, texts))).tobytes()
    assert len(packed.others) < len(texts) / 5


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-3, 9),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["red", " Red", "7", "2024-01-31", "", 'a"],\\', "NA", "é"]),
)
SPACING = st.sampled_from([{}, {"indent": "\t"}, {"separators": (",", ":"), "ensure_ascii": False}])


@st.composite
def bodies(draw, cells=CELLS):
    rows = draw(st.lists(st.lists(cells, min_size=3, max_size=3), min_size=1, max_size=5))
    if names := draw(st.none() | st.permutations(["a", "b", "a long name, with ]"])):
        rows = [dict(zip(names, row, strict=True)) for row in rows]
    return json.dumps({"model": "m", "rows": rows, "more": [1]}, **draw(SPACING)).encode()


@SEEDED
@given(bodies())
def test_regular_rows_are_read_as_json_reads_them(body):
    fields = parse_packed(body, ["rows"])
    assert fields | {"rows": spelt_out(fields["rows"])} == json.loads(body)


def test_a_damaged_body_is_declined_unless_it_is_still_json():
    rng, n_packed = random.Random(0), 0
    for _ in range(20_000):
        rows = rng.choice([b'[[1.5e3,-20,null],[true,"x\\"",0.25]]', b'[{"a":1,"b":"x"}, {"a":0.5,"b":null}]'])
        body = bytearray(b'{"rows":%s}' % rows)
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(body))
            body[at : at + rng.choice([0, 1, 1, 99])] = rng.choices(b'[]{},:"\\ 01.e+-ab\0\xff', k=rng.randint(0, 1))
        if (fields := parse_packed(bytes(body), ["rows"])) is not None:
            assert fields | {"rows": spelt_out(fields["rows"])} == orjson.loads(body)
            n_packed += 1
    assert n_packed > 500


@pytest.mark.parametrize(
    "body",
    [
        '{"inner": {"rows": [[1]]}, "rows": [[2]]}',
        '{"rows": [[1]], "rows": [[2]]}',
        '{"x\\"rows": [[1]]}',
        '[{"rows": [[1]]}]',
        '{"rows": [{"a": 1, "a": 2}]}',
        '{"rows": [{"a": 1, "b": 2}, {"b": 2, "a": 1}]}',
        '{"rows": [1, 2]}',
    ],
)
def test_rows_that_are_not_plainly_the_ones_meant_are_declined(body):
    assert parse_packed(body.encode(), ["rows"]) is None


def test_more_distinct_texts_than_the_table_has_slots():
    rows = [[f"id {number % 30_000}"] for number in range(60_000)]
    assert spelt_out(parse_packed(orjson.dumps({"rows": rows}), ["rows"])["rows"]) == rows


KINDS = st.sampled_from(
    [
        {},
        {},
        {"kind": "date"},
        {"kind": "category", "categories": ("red", "é", "true")},
        {"kind": "category", "categories": ("7", "2", str(2**63 - 1))},
        {"kind": "category", "categories": ("red", "7"), "encoding": "code", "verbatim": True},
    ]
)


def outcome(function, *arguments):
    try:
        return (function(*arguments) + 0.0).tobytes()  # -0 and 0 are one number to a tree.
    except DataError as error:
        return error.as_json()


@SEEDED
@given(
    bodies(st.none() | st.integers(0, 7) | CELLS),
    st.tuples(KINDS, KINDS),
    st.sampled_from([None, "codes", "values"]),
)
def test_packed_rows_and_whole_columns_are_encoded_as_single_cells_are(body, kinds, numbers_are):
    columns = Column(name="a", **kinds[0]), Column(name="b", **kinds[1]), Column(name="a long name, with ]")
    schema, rows = Schema(columns=columns), json.loads(body)["rows"]
    packed = parse_packed(body, ["rows"])["rows"]
    expected = outcome(encode_rows, schema, rows, numbers_are)
    assert outcome(encode_rows, schema, packed, numbers_are) == expected
    if isinstance(expected, bytes):
        readers = [column.reader(numbers_are, isinstance(rows[0], list)) for column in columns]
        ordered = [row if isinstance(row, list) else map(row.get, schema.names) for row in rows]
        cells = [[read(cell) for read, cell in zip(readers, row, strict=True)] for row in ordered]
        assert outcome(np.array, cells) == expected

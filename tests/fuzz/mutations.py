"""Ways to damage bytes, text and parsed documents. Each takes a seeded `random.Random` first."""

import copy
import math
import re
import struct

import numpy as np

INTEGERS = [0, 1, 2, 3, -1, -2, 7, 16, 17, 255, 256, 1000, 1001, 65535, 65536, 10**6 + 1, 10**9, 10**12]
INTEGERS += [sign * 2**bits + step for sign in (1, -1) for bits in (31, 32, 53, 63, 64) for step in (-1, 0)]
FLOATS = [0.0, -0.0, 0.5, -1.0, 5e-324, 1e-300, 1e-35, 3.5e38, 1e154, 1.7e308, -1.7e308, math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "x", "0", "-1", "1e999", "nan", "NA", "true", "é", "\0", "\ud800", "9" * 30, "9" * 5000, "a,b\n"]
TEXTS += ["2024-02-30", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59.999999999-12:00", "٣", "²", "1_0"]
ANYTHING = [None, True, False, [], {}, [[]], [None], [0], [[0]], ["x"], {"a": 1}, {"a": [1]}, 10**400]
_TOKEN = re.compile(rb"-?\d[\d.e+-]*|\w+|[^\w\s]")


def a_few(rng):
    """Mostly one change, since few inputs get far with several."""
    return range(rng.choice([1, 1, 1, 1, 2, 2, 3, 6]))


def mutate_bytes(rng, content, places=None):
    """`places` are the offsets that are worth changing."""
    content = bytearray(content)
    for _ in a_few(rng):
        at = rng.choice(places) if places else rng.randint(0, len(content))
        size, way = rng.choice([1, 2, 4, 4, 4, 8]), rng.random()
        old, other = int.from_bytes(content[at : at + size], "little"), rng.randint(0, len(content))
        if way < 0.75:
            near = [old + rng.choice([-8, -4, -1, 1, 4, 8]), old ^ 1 << rng.randrange(8 * size), old * 2]
            number = rng.choice([rng.choice(INTEGERS), *near]) % 256**size
            content[at : at + size] = number.to_bytes(size, "little")
        elif way < 0.8:
            content[at : at + 8] = struct.pack("<d", rng.choice(FLOATS))
        elif way < 0.88:
            content[at : at + size] = content[other : other + size]
        elif way < 0.94:
            content[at:at] = content[other : other + rng.choice([1, 4, 40])]
        else:
            del content[at : at + rng.choice([1, 4, 40, len(content)])]
    return bytes(content)


def mutate_text(rng, content):
    """Replace, drop or repeat a word, a number, a mark or a line. Short lines get as many changes as long ones."""
    lines = content.splitlines(keepends=True) or [b""]
    for _ in a_few(rng):
        at = rng.randrange(len(lines))
        line, tokens = lines[at], list(_TOKEN.finditer(lines[at]))
        if not tokens or rng.random() < 0.15:
            lines[at] = rng.choice([b"", line * 2, rng.choice(lines)])
            continue
        start, stop = rng.choice([rng.choice(tokens), tokens[-1]]).span()
        odd = str(rng.choice(rng.choice([INTEGERS, INTEGERS, FLOATS, TEXTS]))).encode(errors="surrogatepass")
        new = rng.choice([odd, odd, odd, b"", line[start:stop] * 2, rng.choice(tokens)[0], b"%d" % rng.randint(-9, 9)])
        lines[at] = line[:start] + new + line[stop:]
    return b"".join(lines)


def mutate_document(rng, document, words=()):
    """A changed copy of nested dicts, lists and arrays. `words` are texts that mean something in the format."""
    holder = [copy.deepcopy(document)]
    for _ in a_few(rng):
        places = list(_places(holder))
        container, key = rng.choice(places)
        way = rng.random()
        if way < 0.08 and container is not holder:
            del container[key]
        elif way < 0.12 and isinstance(container, dict):
            container[rng.choice([*words, *TEXTS])] = copy.deepcopy(container[key])
        elif way < 0.2:
            source, source_key = rng.choice(places)
            container[key] = copy.deepcopy(source[source_key])
        else:
            container[key] = mutate_value(rng, container[key], words)
    return holder[0]


def _places(container):
    """Long lists show only their ends, or they would get nearly every change."""
    keys = list(container) if isinstance(container, dict) else range(len(container))
    for key in keys if isinstance(container, dict) or len(keys) < 7 else [*keys[:4], *keys[-2:]]:
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _places(container[key])


def mutate_value(rng, value, words=()):
    """Mostly another value of the same type."""
    if isinstance(value, np.ndarray):
        return _mutate_array(rng, value)
    if rng.random() < 0.2 or value is None or isinstance(value, dict):
        return copy.deepcopy(rng.choice(rng.choice([ANYTHING, INTEGERS, FLOATS, TEXTS])))
    if isinstance(value, list):
        return _mutate_list(rng, value, words)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice([rng.choice(INTEGERS), value + rng.choice([-1, 1]), rng.randint(-2, 9)])
    if isinstance(value, float):
        return rng.choice([rng.choice(FLOATS), -value, math.nextafter(value, 0)])
    edited = mutate_text(rng, value.encode(errors="replace")).decode(errors="replace")
    return rng.choice([edited, edited, rng.choice(TEXTS), rng.choice(words or TEXTS)])


def _mutate_list(rng, values, words):
    if values and rng.random() < 0.5:
        at = rng.randrange(len(values))
        return [*values[:at], mutate_value(rng, values[at], words), *values[at + 1 :]]
    repeats = rng.choice([2, 40]) if len(values) < 100 else 1
    return copy.deepcopy(
        rng.choice([[], values[:1], values[:-1], values[::-1], values + values[-1:], values * repeats])
    )


def _mutate_array(rng, array):
    if not array.size or rng.random() < 0.15:
        return rng.choice([array[:0], array[:-1], array[::-1], array.ravel(), array[None], np.repeat(array, 2, -1)])
    array = array.copy()
    at, other = rng.randrange(array.size), rng.randrange(array.size)
    if rng.random() < 0.3:
        array.flat[[at, other]] = array.flat[[other, at]]
        return array
    if array.dtype.kind == "f":
        value = np.float64(rng.choice(FLOATS))
    else:
        value = np.uint64(rng.choice([rng.choice(INTEGERS), int(array.flat[at]) + rng.choice([-1, 1])]) % 2**64)
    with np.errstate(all="ignore"):
        array.flat[slice(None) if rng.random() < 0.2 else at] = value.astype(array.dtype)
    return array

"""The hash by which CatBoost knows a category: the low half of the first CityHash64, which later releases changed."""

from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.jit import helper, kernel

Word = Any  # a uint64, whose arithmetic wraps
K0, K1, K2, K3, MIXER = map(
    np.uint64, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC949D7C7509E6557, 0x9DDFEA08EB382D69)
)


def category_hash(text: str) -> int:
    return _low_half(np.frombuffer(text.encode(errors="surrogatepass"), np.uint8))


@kernel
def _low_half(data: Array) -> int:
    size = len(data)
    hashed = _short(data) if size <= 16 else _medium(data) if size <= 64 else _long(data)
    return int(np.int32(hashed))


@helper
def _read(data: Array, start: int, size: int = 8) -> Word:
    word = np.uint64(0)
    for index in range(size):
        word |= np.uint64(data[start + index]) << np.uint64(8 * index)
    return word


@helper
def _rotate(word: Word, bits: int) -> Word:
    return word >> np.uint64(bits) | word << np.uint64(64 - bits)


@helper
def _fold(word: Word) -> Word:
    return word ^ word >> np.uint64(47)


@helper
def _join(one: Word, other: Word) -> Word:
    return MIXER * _fold(MIXER * (other ^ _fold(MIXER * (one ^ other))))


@helper
def _short(data: Array) -> Word:
    size, n = len(data), np.uint64(len(data))
    if size > 8:
        return _join(_read(data, 0), _rotate(_read(data, size - 8) + n, size)) ^ _read(data, size - 8)
    if size >= 4:
        return _join(n + np.uint64(8) * _read(data, 0, 4), _read(data, size - 4, 4))
    if size == 0:
        return K2
    ends = np.uint64(np.int64(data[0]) + 256 * np.int64(data[size // 2]))
    return K2 * _fold(K2 * ends ^ K3 * np.uint64(size + 4 * np.int64(data[size - 1])))


@helper
def _medium(data: Array) -> Word:
    size, n = len(data), np.uint64(len(data))
    first, second, late, last = _read(data, 0), _read(data, 8), _read(data, size - 16), _read(data, size - 8)
    if size <= 32:
        a, c = K1 * first, K2 * last
        return _join(_rotate(a - second, 43) + _rotate(c, 30) + K0 * late, a + _rotate(second ^ K3, 20) - c + n)
    e, f = _stir_four(first + K0 * (n + late), _read(data, 24), second, _read(data, 16))
    g, h = _stir_four(_read(data, 16) + _read(data, size - 32), last, _read(data, size - 24), late)
    return K2 * _fold(K0 * _fold(K2 * (e + h) + K0 * (g + f)) + f)


@helper
def _stir_four(a: Word, z: Word, u: Word, v: Word) -> tuple[Word, Word]:
    return a + u + v + z, _rotate(a + z, 52) + _rotate(a + u + v, 31) + _rotate(a, 37) + _rotate(a + u, 7)


@helper
def _stir_block(data: Array, start: int, a: Word, b: Word) -> tuple[Word, Word]:
    head, tail = a + _read(data, start), _read(data, start + 24)
    total = head + _read(data, start + 8) + _read(data, start + 16)
    return total + tail, _rotate(b + head + tail, 21) + _rotate(total, 44) + head


@helper
def _long(data: Array) -> Word:
    size, n = len(data), np.uint64(len(data))
    y = _read(data, size - 16) ^ K1
    v, w = _stir_block(data, size - 64, n, y), _stir_block(data, size - 32, n * K1, K0)
    z = (_read(data, size - 56) ^ K0) + K1 * _fold(v[1])
    x, y = K1 * _rotate(z + _read(data, 0), 39), K1 * _rotate(y, 33)
    for start in range(0, size - 64, 64):
        x = K1 * _rotate(x + y + v[0] + _read(data, start + 16), 37) ^ w[1]
        y = K1 * _rotate(y + v[1] + _read(data, start + 48), 42) ^ v[0]
        z = _rotate(z ^ w[0], 33)
        v, w = _stir_block(data, start, K1 * v[1], x + w[0]), _stir_block(data, start + 32, z + w[1], y)
        x, z = z, x
    return _join(_join(v[0], w[0]) + K1 * _fold(y) + z, _join(v[1], w[1]) + x)

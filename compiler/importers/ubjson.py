"""Universal Binary JSON as XGBoost writes it. Typed arrays become NumPy arrays, without a copy."""

import struct
from typing import Any

import numpy as np

from treekiln.compiler.importers.inputs import require

_NUMBERS = {ord(marker): struct.Struct(f">{code}") for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)}
_CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}


def decode(content: bytes) -> Any:
    return _Reader(content).value()


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._position = content, 0

    def value(self) -> Any:
        marker = self._byte()
        if number := _NUMBERS.get(marker):
            return number.unpack_from(self._content, self._advance(number.size))[0]
        if marker == ord("S"):
            return self._text()
        if marker == ord("["):
            return self._array()
        if marker == ord("{"):
            fields = {}
            while not self._skip("}"):
                name = self._text()
                fields[name] = self.value()
            return fields
        require(marker in _CONSTANTS, "it has an unknown marker")
        return _CONSTANTS[marker]

    def _array(self) -> Any:
        if self._skip("$"):
            number = _NUMBERS[self._byte()]
            require(self._skip("#"), "a typed array has no length")
            count = self._count()
            return np.frombuffer(self._content, number.format, count, self._advance(count * number.size))
        if self._skip("#"):
            return [self.value() for _ in range(self._count())]
        values = []
        while not self._skip("]"):
            values.append(self.value())
        return values

    def _text(self) -> str:
        start = self._advance(self._count())
        return self._content[start : self._position].decode()

    def _count(self) -> int:
        count = self.value()
        require(type(count) is int and count >= 0, "a length is invalid")
        return int(count)

    def _byte(self) -> int:
        return self._content[self._advance(1)]

    def _skip(self, marker: str) -> bool:
        found = self._content[self._position : self._position + 1] == marker.encode()
        self._position += found
        return found

    def _advance(self, size: int) -> int:
        self._position += size
        require(self._position <= len(self._content), "it ends early")
        return self._position - size

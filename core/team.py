"""The processes that share a table's rows and run the same code on them, in step.

Every member must make the same calls in the same order. One machine is a team of one, for which they cost nothing.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from treekiln.core.aliases import Array

Value = TypeVar("Value")


class Wires(Protocol):
    """Carry values between members, in order. Sending never waits, so an array must not change until it has arrived."""

    def send(self, rank: int, value: Any) -> None: ...

    def receive(self, rank: int) -> Any: ...


class Team:
    def __init__(self, rank: int = 0, size: int = 1, wires: Wires | None = None) -> None:
        self.rank, self.size = rank, size
        self._wires: Any = wires

    def combine(self, value: Value, merge: Callable[[Value, Value], Value]) -> Value:
        """Merge all members' values, by recursive doubling. The order of merging must not matter."""
        if self.size == 1:
            return value
        wires, n_paired = self._wires, 1 << self.size.bit_length() - 1
        stand_in = self.rank ^ n_paired  # Those past a power of two go through one below it.
        if self.rank >= n_paired:
            wires.send(stand_in, value)
            merged: Value = wires.receive(stand_in)
            return merged
        if stand_in < self.size:
            value = merge(value, wires.receive(stand_in))
        for bit in range(n_paired.bit_length() - 1):
            wires.send(self.rank ^ 1 << bit, value)
            value = merge(value, wires.receive(self.rank ^ 1 << bit))
        if stand_in < self.size:
            wires.send(stand_in, value)
        return value

    def exchange(self, parcels: Sequence[Value]) -> list[Value]:
        """Hand each member its parcel, and return each member's parcel for this one."""
        for rank in range(self.size):
            if rank != self.rank:
                self._wires.send(rank, parcels[rank])
        return [parcels[rank] if rank == self.rank else self._wires.receive(rank) for rank in range(self.size)]

    def gather(self, value: Value) -> list[Value]:
        by_rank = self.combine({self.rank: value}, operator.or_)
        return [by_rank[rank] for rank in range(self.size)]

    def add(self, whole_numbers: Value) -> Value:
        """For other numbers, see sums.py."""
        return self.combine(whole_numbers, operator.add)

    def count(self, flags: Array) -> int:
        return self.add(int(np.count_nonzero(flags)))

    def any(self, flag: object) -> bool:
        return self.combine(bool(flag), operator.or_)

    def span(self, values: Array) -> tuple[float, float]:
        """The lowest and the highest."""
        own = (float(values.min()), float(values.max())) if values.size else (np.inf, -np.inf)
        return self.combine(own, lambda one, other: (min(one[0], other[0]), max(one[1], other[1])))


ALONE = Team()

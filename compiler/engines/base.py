"""What an engine is: a table layout, and a kernel function that finds leaves in it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from treekiln.compiler.planes import Tests
from treekiln.core.forest import Forest
from treekiln.core.simd import Pointer

BLOCK = 256  # rows quantised and scored together
MAX_WALKERS = 4 * BLOCK  # (tree, row) pairs that one call of `find_leaves` may be given


class Engine(ABC):
    name: ClassVar[str]
    leaf_type: type  # of the positions that `find_leaves` writes
    fills_blocks: ClassVar[bool]  # whether it computes a whole block, however few rows there are

    def __init__(self, forest: Forest, tests: Tests) -> None:
        self.forest, self.tests = forest, tests

    @abstractmethod
    def why_unfit(self) -> str | None:
        """What rules this engine out for the forest, or None if it fits."""

    @abstractmethod
    def cost_ns(self) -> tuple[float, float]:
        """Estimated time per block and per row, fitted to benchmarks/engines.py."""

    @abstractmethod
    def pack(self) -> tuple[Any, Any, Any]:
        """Return the engine's tables, each tree's first position, and the leaf that stands at each position.

        A position is whatever number the engine finds cheapest to end on. Leaves are numbered within their tree.
        """


def find_leaves(tables: Any, first_tree: int, n_trees: int, codes: Pointer, n_rows: int, found: Pointer) -> None:
    """Write each row's position in each of some trees to `found[tree * stride + row]`, counting from `first_tree`.

    The stride, of `codes` too, is BLOCK for an engine that fills blocks and `n_rows` otherwise. `found` has room
    for 3 * MAX_WALKERS entries; those after the first MAX_WALKERS are scratch.
    """
    raise NotImplementedError("only kernels can call this")

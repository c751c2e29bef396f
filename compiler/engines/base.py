"""What an engine is: a table layout, and the kernel functions that find leaves in it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from treekiln.compiler.cuts import Cuts
from treekiln.compiler.engines.bit_index import BitIndex
from treekiln.compiler.planes import Planes, Ranks
from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.core.forest import Forest
from treekiln.core.simd import Pointer


class Packed(NamedTuple):
    """A position is whatever number the engine finds cheapest to end on."""

    planes: Planes
    tables: Any  # a named tuple, whose type selects the kernel functions below
    leaf_at: Array  # the leaf at each position, numbered across the forest
    first_position: Array  # per tree, what to add to the positions found
    position_type: type
    block: int  # rows quantised and scored together
    n_found: int  # the (tree, row) pairs that one call of `find_leaves` may be given
    n_work_words: int
    has_whole_tables: bool = False  # whether positions are bytes, in tables of a power of two, found for a whole block


class Engine(ABC):
    name: ClassVar[str]

    def __init__(self, forest: Forest, cuts: Cuts, index: BitIndex) -> None:
        self.forest, self.cuts, self.index = forest, cuts, index

    @abstractmethod
    def why_unfit(self) -> str | None:
        """What rules this engine out for the forest, or None if it fits."""

    @abstractmethod
    def cost_ns(self, n_rows: Array) -> Array:
        """Estimated times for batches of these sizes, fitted to benchmarks/engines.py."""

    @abstractmethod
    def pack(self) -> Packed: ...


def unfit_error(name: str, reason: str) -> ParameterError:
    message = f"Engine {name!r} cannot run this model: {reason}. Leave `engine` unset to get one that can."
    return ParameterError(message, "engine")


def read_block(
    tables: Any, planes: Planes, rows: Array, first: int, n_rows: int, ranks: Ranks, codes: Pointer, work: Pointer
) -> int:
    """Bring a block of rows into `codes` and `work`. Return the stride of `found`, which is at least `n_rows`."""
    raise NotImplementedError("only kernels can call this")


def find_leaves(
    tables: Any, first_tree: int, n_trees: int, n_rows: int, codes: Pointer, work: Pointer, found: Pointer
) -> None:
    """Write each row's position in each of some trees to `found[tree * stride + row]`, counting from `first_tree`."""
    raise NotImplementedError("only kernels can call this")

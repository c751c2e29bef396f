"""Every tree in the bit-index form. An oblivious tree of depth d asks d tests, but any tree with few enough fits.

The kernel is that of the lanes engine, with no steps to run.
"""

from functools import cached_property

import numpy as np

from treekiln.compiler.engines.lanes import LanesEngine
from treekiln.core.aliases import Array

ENTRIES_PER_LEAF, FREE_BITS = 16, 8


class ObliviousEngine(LanesEngine):
    name = "oblivious"

    @cached_property
    def is_indexed(self) -> Array:
        return np.ones(self.forest.n_trees, bool)

    def why_unfit(self) -> str | None:
        n_tests, limits = self.index.n_tests, self.index.most_bits(ENTRIES_PER_LEAF, FREE_BITS)
        for tree in np.flatnonzero(n_tests > limits)[:1]:
            return f"a tree asks {n_tests[tree]} different tests and, for its size, the limit is {limits[tree]}"
        return super().why_unfit()

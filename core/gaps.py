"""Count the missing values and unseen categories in encoded rows, which is how drift in the input first shows."""

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.categories import UNSEEN, read_hashed
from treekiln.core.jit import any_matrix, bind, kernel, native_floats
from treekiln.core.schema import Schema
from treekiln.core.simd import float_as_bits

_UNSEEN_BITS = int(np.float64(UNSEEN).view(np.int64))


class GapCounter:
    def __init__(self, schema: Schema) -> None:
        self._hashed = [
            (at, np.array(each.known_hashes)) for at, each in enumerate(schema.columns) if each.encoding == "hash"
        ]
        example = np.zeros((2, 2), np.int64)
        self._count = {size: bind(_count, any_matrix(np.dtype(f"f{size}")), example) for size in (4, 8)}
        self.n_columns = len(schema.columns)

    def add(self, counts: Array, features: Array) -> None:
        """`counts` is a (2, n_columns) int64 array: the missing, then the unseen."""
        if counts.shape != (2, self.n_columns) or features.shape[1] < self.n_columns:
            raise ValueError("The counts do not match the rows.")
        features = native_floats(features)
        self._count[features.itemsize](features, counts)
        for column, known in self._hashed:
            is_missing = features[:, column] == read_hashed(None)
            counts[:, column] += is_missing.sum(), (~is_missing & ~np.isin(features[:, column], known)).sum()


@kernel
def _count(features: Array, counts: Array) -> None:
    for row in range(len(features)):
        for column in range(counts.shape[1]):
            value = np.float64(features[row, column])
            if value != value:
                counts[int(float_as_bits(value) == _UNSEEN_BITS), column] += 1

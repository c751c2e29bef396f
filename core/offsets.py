"""A column that is added to the raw score instead of being learned from, such as the time that a policy ran."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from treekiln.core.aliases import Array
from treekiln.core.derived import Frozen
from treekiln.core.errors import DataError, quote


class Offset(Frozen):
    column: NonNegativeInt
    role: Literal["offset", "exposure"]  # Of an exposure, the logarithm is added.

    def scores(self, values: Array, name: str, first_row: int = 0) -> Array:
        """What the column's values add to the raw scores."""
        is_exposure, values = self.role == "exposure", values.astype(np.float64)
        usable = np.isfinite(values) & (values > 0 if is_exposure else True)
        if not usable.all():
            row = int(np.argmin(usable))
            holds, wanted = (
                "no value" if np.isnan(values[row]) else values[row],
                "positive" if is_exposure else "finite",
            )
            message = f"The {self.role} column {quote(name)} has {holds} in row {first_row + row}."
            raise DataError(f"{message} Give every row a {wanted} number.", name, first_row + row)
        return np.log(values) if is_exposure else values

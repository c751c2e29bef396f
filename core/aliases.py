"""Type aliases that every layer shares."""

from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
Label = bool | int | float | str
Output = Literal["value", "raw", "label", "leaf"]
Rounds = Literal["best", "all"]  # Which of an early-stopped XGBoost model's rounds to use.
CategoryNumbers = Literal["values", "codes"]  # What a number in a column of text categories stands for.

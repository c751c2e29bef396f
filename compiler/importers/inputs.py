"""What importers share about a model's inputs: names, labels, and thresholds for inputs cast to float32."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from treekiln.core.aliases import Array, Label
from treekiln.core.cells import BadCell, category_text
from treekiln.core.errors import LimitError, ModelError, quote
from treekiln.core.forest import Forest
from treekiln.core.schema import Column, Schema

MAX_COLUMNS = 1_000_000


class Imported(NamedTuple):
    forest: Forest
    schema: Schema
    library: str


def unsupported(what: str, cure: str) -> ModelError:
    return ModelError(f"The model cannot be reproduced exactly, because {what}. {cure}")


def unknown_objective(name: str) -> ModelError:
    return unsupported(f"its objective {quote(name)} is unknown", "Train with another, or serve it in its own library.")


def require(condition: Any, problem: str) -> None:
    """The importers' callers say which file the problem is in."""
    if not condition:
        raise ValueError(problem)


def make_schema(
    n_columns: int,
    names: Sequence[str],
    categories: Mapping[int, dict[str, Any]],
    generated: str = "",
    by_code: bool = False,
    **fields: Any,
) -> Schema:
    """`categories` has the `Column` fields of each category column. `generated` is how the library makes up names.

    `by_code` says that the library turns every category column of a frame into its codes.
    """
    if n_columns > MAX_COLUMNS:
        raise LimitError(f"The model has {n_columns} features, and the limit is {MAX_COLUMNS}.")
    require(n_columns > 0 and len(names) in (0, n_columns), "the feature names do not match the features")
    require(all(0 <= position < n_columns for position in categories), "a category feature is out of range")
    named = any(name not in ("", str(position), generated.format(position)) for position, name in enumerate(names))
    encoding: dict[str, Any] = {"encoding": "code"} if by_code else {}
    columns = tuple(
        Column(
            name=(names and names[position]) or f"f{position}",
            **({"kind": "category", "verbatim": True, **categories[position]} if position in categories else {}),
            **encoding,
        )
        for position in range(n_columns)
    )
    return Schema(columns=columns, named=named, labels_move=False, **fields)


def category_names(values: Iterable[Any]) -> tuple[str, ...]:
    cure = "Train with categories that are all text or all numbers."
    try:
        names = tuple(str(value) if isinstance(value, str) else category_text(value) or "" for value in values)
    except BadCell:
        raise unsupported("a category is neither text nor a number", cure) from None
    if len(set(names)) < len(names):
        raise unsupported("two categories of a column are spelled alike", cure)
    return names


def class_labels(values: Iterable[Any]) -> tuple[Label, ...]:
    plain = (value.item() if isinstance(value, np.generic) else value for value in values)
    return tuple(value if isinstance(value, Label) else str(value) for value in plain)


def with_classes(imported: Imported, classes: Iterable[Any]) -> Imported:
    """Take an estimator's labels, which its file lacks, if the outputs choose one of them."""
    labels = class_labels(classes)
    if len(labels) != len(numbered_classes(imported.forest.n_outputs)):
        return imported
    return imported._replace(schema=imported.schema.model_copy(update={"classes": labels}))


def numbered_classes(n_outputs: int) -> tuple[int, ...]:
    return tuple(range(max(n_outputs, 2)))


def below(thresholds: Array) -> Array:
    """The thresholds at which `<=` does what `<` does at these. NaN stands for one that no value is below."""
    return np.where(thresholds > -np.inf, np.nextafter(thresholds, -np.inf), np.nan)


def before_float32_cast(thresholds: Any) -> Array:
    """The thresholds T such that `x <= T` exactly when `float32(x) <= threshold`, so that inputs need no cast."""
    thresholds = np.asarray(thresholds, np.float64)
    with np.errstate(over="ignore"):
        lower = thresholds.astype(np.float32)
        lower = np.where(lower > thresholds, np.nextafter(lower, np.float32(-np.inf)), lower)
        upper = np.nextafter(lower, np.float32(np.inf))
        # Rounding treats infinity as 2**128, and a tie goes whichever way the cast says.
        middle = np.clip([lower, upper], -np.float64(2**128), np.float64(2**128)).mean(axis=0)
        largest = np.where(middle.astype(np.float32) <= lower, middle, np.nextafter(middle, -np.inf))
    return np.where(lower == np.inf, np.inf, largest)

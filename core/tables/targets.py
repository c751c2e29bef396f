"""Read the columns that steer training: the target, weights, groups, times and validation flags."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from treekiln.core.aliases import Array, Label
from treekiln.core.cells import BOOLEANS, DASHES, BadCell, category_text, exact_number, fold, truth_of
from treekiln.core.errors import DataError, ParameterError, listing, quote
from treekiln.core.forest import MAX_OUTPUTS
from treekiln.core.params import CLASSIFYING
from treekiln.core.tables.encoding import encode_column
from treekiln.core.tables.inference import are_booleans, distinct_texts, infer_column
from treekiln.core.tables.numerals import numbers_of
from treekiln.core.tables.table import Cells, cells_of, first_row

MAX_MAGNITUDE = 1e18  # A weight times a residual must fit a float32.
MAX_GUESSED_CLASSES = 10
MAX_RELEVANCE = 30
HEADER_SHARE = 0.02  # A class that spells its column's name is a slip if it is so rare.
_FLAGS = {**dict.fromkeys(["1", "true", "yes", "valid"], True), **dict.fromkeys(["0", "false", "no", "train"], False)}


class Target(NamedTuple):
    objective: str
    classes: tuple[Label, ...] | None
    values: Array  # float64: the number, or the class's position


def vector_cells(name: str, values: Any, n_rows: int) -> Cells:
    """A column that was passed beside the table."""
    if getattr(values, "ndim", 1) == 2 and values.shape[1] == 1:
        values = values[:, 0] if isinstance(values, np.ma.MaskedArray) else np.asarray(values).reshape(-1)
    if (
        isinstance(values, str | bytes | dict | set)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) != 1
    ):
        raise DataError(f"`{name}` is {quote(values)}. Give a list or a 1-D array with a value for each row.", name)
    if len(values) != n_rows:
        raise DataError(f"`{name}` has {len(values)} values for {n_rows} rows. Give one for each row.", name)
    return cells_of(name, values)


def read_target(cells: Cells, objective: str, positive_class: Label | None) -> Target:
    if objective == "auto" and positive_class is not None:
        objective = "binary"
    if objective == "auto" and _holds_quantities(cells):
        objective = "regression"
    if objective not in ("auto", *CLASSIFYING):
        return Target(objective, None, _quantities(cells, objective))
    labels, positions = _labels(cells)
    classes = sorted(set(labels))
    holds = f"The target {quote(cells.name)} has {len(classes)} different values: {listing(classes, 6)}."
    if len(classes) < 2:
        problem = f"The target {quote(cells.name)} has one class, {listing(classes)}."
        raise DataError(f"{problem} A classifier needs rows of at least two classes.", cells.name)
    if len(classes) > MAX_OUTPUTS:
        raise DataError(f"{holds} The limit is {MAX_OUTPUTS} classes; for a quantity, use regression.", cells.name)
    if objective != "multiclass" and (doubt := _doubt_about(cells.name, labels, positions)):
        raise DataError(f"{holds} {doubt} or, if they really are classes, use objective=multiclass.", cells.name)
    if objective == "binary" and len(classes) > 2:
        raise DataError(f"{holds} A binary model needs exactly two; use objective=multiclass.", cells.name)
    if positive_class is not None:
        positive = positions_among(classes, [positive_class])[0]
        if positive is None:
            raise ParameterError(f"{holds} positive_class must be one of them.", "positive_class")
        classes.append(classes.pop(positive))
    if objective == "auto":
        objective = "binary" if len(classes) == 2 else "multiclass"
    return Target(objective, tuple(classes), np.array(positions_among(classes, labels), np.float64)[positions])


def _doubt_about(name: str, labels: list[Label], positions: Array) -> str | None:
    classes = set(map(str, labels))
    if len(set(map(fold, classes))) < len(classes):
        return "Some differ only in letter case. Spell each class one way"
    if len(classes) > 2 and are_booleans(classes - DASHES):
        return "Each is true, false or missing. Spell each class one way"
    if len(classes) > 2 and name in labels and (positions == labels.index(name)).mean() < HEADER_SHARE:
        return "One looks like a repeated header. Delete that row"
    return None


def read_more_targets(cells: Cells, objective: str, classes: Sequence[Label] | None) -> Array:
    """Read further rows' targets as the training set's were."""
    if classes is None:
        return _quantities(cells, objective)
    labels, positions = _labels(cells)
    codes = positions_among(classes, labels)
    if None in codes:
        problem = BadCell(f"a class that training lacks. The classes are {listing(classes)}; drop or relabel it.")
        raise problem.at(cells.name, first_row(positions, codes.index(None)), labels[codes.index(None)])
    return np.array(codes, np.float64).take(positions)


def read_weights(cells: Cells) -> Array:
    weights = _finite_numbers(cells)
    _refuse_first(weights < 0, cells, "but a weight cannot be negative. Use 0 to leave a row out.")
    return weights


def class_factors(wanted: str | Mapping[Label, float], classes: Sequence[Label]) -> Array | None:
    """Each class's weight, or None for "balanced"."""
    if isinstance(wanted, str):
        return None
    factors = np.ones(len(classes))
    for (label, factor), position in zip(wanted.items(), positions_among(classes, list(wanted)), strict=True):
        if position is None:
            raise ParameterError(f"class_weight names {quote(label)}. Use one of {listing(classes)}.", "class_weight")
        factors[position] = factor
    return factors


def read_groups(cells: Cells) -> Array:
    """Number the groups in the order in which they first appear."""
    texts, positions = distinct_texts(cells)
    if None in texts:
        raise _missing(cells, first_row(positions, texts.index(None)))
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(text, len(numbers)) for text in texts]).take(positions)


def read_times(cells: Cells) -> Array:
    column = infer_column(cells)
    if column.kind == "category":
        raise DataError(f"The time column {quote(cells.name)} holds text. Give dates or numbers.", cells.name)
    times = encode_column(column, cells)
    if np.isnan(times).any():
        raise _missing(cells, int(np.argmax(np.isnan(times))))
    return times


def read_flags(cells: Cells) -> Array:
    def read(value: Any) -> bool:
        text = (category_text(value) or "").lower().removesuffix(".0")
        if text not in _FLAGS:
            raise BadCell("but it marks validation rows. Give 1 or true for those, and 0 or false for the others.")
        return _FLAGS[text]

    flags, positions = cells.read_each(read)
    return np.array(flags, bool).take(positions)


def _holds_quantities(cells: Cells) -> bool:
    """Numbers are classes if there are two whole ones, or a few consecutive ones from 0 or 1 that each repeat."""
    kind = infer_column(cells).kind
    if kind == "date":
        raise DataError(
            f"The target {quote(cells.name)} holds dates. Convert it to a number, such as days.", cells.name
        )
    if pa.types.is_boolean(cells.type) or kind != "number":
        return False
    numbers = _finite_numbers(cells)
    if len(np.unique(numbers[:1000])) > MAX_GUESSED_CLASSES or (np.floor(numbers) != numbers).any():
        return True
    distinct = np.unique(numbers)
    if len(distinct) <= 2:
        return len(distinct) == 1 and distinct[0] not in (0, 1)  # Only zeros, or only ones, is a class gone missing.
    counted = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    return not (counted and len(distinct) <= min(MAX_GUESSED_CLASSES, len(numbers) / 2))


def _quantities(cells: Cells, objective: str) -> Array:
    if objective == "lambdarank" and infer_column(cells).kind == "category" and not cells.declared_category:
        cure = "Give grades from 0 up or, to classify with whole groups held out, set split=grouped."
        raise DataError(
            f"With `group` the task is ranking, but the target {quote(cells.name)} is text. {cure}", cells.name
        )
    numbers = _finite_numbers(cells)
    if objective in ("poisson", "tweedie"):
        _refuse_first(
            numbers < 0, cells, f"but a {objective} target cannot be negative. Correct it, or use regression."
        )
    elif objective == "gamma":
        _refuse_first(numbers <= 0, cells, "but a gamma target must be positive. Correct it, or use tweedie for zeros.")
    elif objective == "lambdarank":
        problem = f"but relevance goes from 0 to {MAX_RELEVANCE}. Grade it so or, unless you rank, set `objective`."
        _refuse_first((numbers < 0) | (numbers > MAX_RELEVANCE), cells, problem)
    return numbers


def _labels(cells: Cells) -> tuple[list[Any], Array]:
    """The distinct labels, all of one type, and each row's position among them."""
    texts, positions = distinct_texts(cells)
    if None in texts:
        raise _missing(cells, first_row(positions, texts.index(None)))
    labels = [text or "" for text in texts]
    if cells.is_number or cells.untyped:
        if all(label.lower() in BOOLEANS for label in labels):
            return [bool(BOOLEANS[label.lower()]) for label in labels], positions
        numbers = [exact_number(label) for label in labels]
        if all(
            number is not None and -(2**63) <= number < 2**64 and category_text(number) == label
            for number, label in zip(numbers, labels, strict=True)
        ):
            if cells.untyped:
                _finite_numbers(cells, limit=np.finfo(float).max)
            return numbers, positions
    return labels, positions


def positions_among(classes: Sequence[Label], labels: Sequence[Label]) -> list[int | None]:
    """Labels match classes by spelling, so that the text "1" of a query or a command line finds the number 1."""
    by_text = {category_text(label): position for position, label in enumerate(classes)}
    by_folded_text = {fold(text or ""): position for text, position in by_text.items()}
    texts = [category_text(label) or "" for label in labels]
    by_truth = {truth_of(text): position for text, position in by_folded_text.items()}
    by_truth = by_truth if by_truth.keys() == {0, 1} and len(classes) == 2 else {}
    return [by_text.get(text, by_folded_text.get(fold(text), by_truth.get(truth_of(fold(text))))) for text in texts]


def _finite_numbers(cells: Cells, limit: float = MAX_MAGNITUDE) -> Array:
    numbers = numbers_of(cells)
    if np.isnan(numbers).any():
        raise _missing(cells, int(np.argmax(np.isnan(numbers))))
    _refuse_first(np.abs(numbers) > limit, cells, f"which is beyond the limit of {limit:g}. Scale the column down.")
    return numbers


def _refuse_first(wrong: Array, cells: Cells, problem: str) -> None:
    if wrong.any():
        row = int(np.argmax(wrong))
        raise BadCell(problem).at(cells.name, row, cells.array[row].as_py())


def _missing(cells: Cells, row: int) -> DataError:
    return DataError(
        f"Column {quote(cells.name)} has no value in row {row}. Fill it in or drop the row.", cells.name, row
    )

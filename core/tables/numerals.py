"""Read a column as numbers, with either decimal mark. Whether 1,234 is above a thousand is never guessed."""

import contextlib
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treekiln.core.aliases import Array
from treekiln.core.cells import MISSING_IN_NUMBERS, ZERO_PADDED, BadCell, read_number
from treekiln.core.dialect import DecimalMark
from treekiln.core.schema import Column, NumberStyle
from treekiln.core.tables.table import Cells, UsualMark

FIRST_CELLS, MANY_CELLS = 64, 10_000
FEW_CELLS = 8  # Reading each is quicker than a call to Arrow.
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUPED = rf"[1-9][0-9]{{0,2}}(?:[{_SPACES}][0-9]{{3}})+"
_SIGN, _EXPONENT = r"\s*[-+\N{MINUS SIGN}]?", r"(?:[eE][-+]?[0-9]+)?\s*"
_WRITTEN_WITH: dict[DecimalMark, re.Pattern[str]] = {
    ".": re.compile(
        rf"{_SIGN}(?:(?:[0-9]+|{_GROUPED}|[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2}})*,[0-9]{{3}})+)(?:\.[0-9]*)?|\.[0-9]+)"
        + _EXPONENT
    ),
    ",": re.compile(  # Three points and no comma are more likely an IP address.
        rf"{_SIGN}(?:(?:[0-9]+|{_GROUPED}|[1-9][0-9]{{0,2}}(?:(?:\.[0-9]{{3}}){{1,2}}|(?:\.[0-9]{{3}})+(?=,)))"
        rf"(?:,[0-9]+)?|,[0-9]+){_EXPONENT}"
    ),
}
_TO_PLAIN = {".": str.maketrans("", "", f",{_SPACES}"), ",": str.maketrans(",", ".", f".{_SPACES}")}
_EITHER_WAY = r"^\s*[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
_MAX_NUMBER_LENGTH = 400


def numbers_of(cells: Cells, column: Column | None = None, settled: dict[str, Any] | None = None) -> Array:
    """`column` is the model's, which knows how its training file wrote numbers. `settled` is as in `Table`."""
    mark = (settled or {}).get(cells.name) or decimal_mark(cells, column)
    if settled is not None and cells.is_text and (_holds(cells, ".") or _holds(cells, ",")):
        settled[cells.name] = mark
    floats = None if cells.is_text and len(cells.stored) <= FEW_CELLS else plain_numbers(cells, mark)
    return cells.read_floats(number_reader(mark, column)) if floats is None else floats


def clear_mark(texts: Iterable[str | None]) -> DecimalMark | None:
    """That of the first number that can be read in only one way."""
    for text in texts:
        if text and ("," in text or "." in text) and len(text) < _MAX_NUMBER_LENGTH:
            marks = [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(text)]
            if len(marks) == 1:
                return marks[0]
    return None


def usual_mark(columns: Iterable[Iterable[str]]) -> UsualMark | None:
    marks: set[UsualMark] = {mark for mark in map(clear_mark, columns) if mark}
    return "both" if len(marks) > 1 else next(iter(marks), None)


def decimal_mark(cells: Cells, column: Column | None = None) -> DecimalMark | None:
    """None where the cells can be read in two ways, and neither the file nor the model says which."""
    if not cells.is_text:
        return "."
    if cells.dialect.decimal:
        return cells.dialect.decimal
    has_commas, style = _holds(cells, ","), column.number_style if column else None
    may_be_european = cells.usual_mark in (",", "both") or (cells.delimiter == ";" and not (cells.usual_mark or column))
    if not (has_commas or may_be_european or style == "1.234,5"):
        return "."
    if mark := clear_mark(cells.texts[:FIRST_CELLS].to_pylist()):
        return mark
    has_points = _holds(cells, ".")
    if has_commas or has_points:
        marked = cells.texts.filter(pc.match_substring_regex(cells.texts, r"^[^a-df-zA-DF-Z]*[.,][0-9]"))
        is_either = pc.match_substring_regex(marked, _EITHER_WAY)
        if mark := clear_mark(each.as_py() for each in marked.filter(pc.invert(is_either))):
            return mark
        if pc.any(is_either).as_py():
            return None if has_commas and has_points else _likely_mark(cells, style, has_commas)
    return "," if cells.usual_mark == "," else "."


def _likely_mark(cells: Cells, style: NumberStyle | None, has_commas: bool) -> DecimalMark | None:
    """For numbers that are all like 1,234, or all like 1.234."""
    if not has_commas:  # Other columns' decimal commas are a doubt, but no reason to make 1.234 a thousand.
        return None if style != "1.234,5" else "." if cells.usual_mark == "." else ","
    votes = {cells.usual_mark, "." if style == "1,234.5" else "," if style or cells.delimiter == ";" else None} - {None}
    return "." if votes == {"."} else "," if votes == {","} else None


def style_of(cells: Cells, mark: DecimalMark | None) -> NumberStyle | None:
    if mark == ",":
        return "1.234,5" if _holds(cells, ".") else "1234,5"
    return "1,234.5" if cells.is_text and _holds(cells, ",") else None


def _holds(cells: Cells, character: str) -> bool:
    offsets, data = _bytes_of(cells.texts)
    return bool((data[offsets[0] : offsets[-1]] == ord(character)).any())


def has_padded_zeros(cells: Cells) -> bool:
    offsets, data = _bytes_of(cells.texts)
    longer = np.flatnonzero(np.diff(offsets) > 1)
    starts = data[offsets[longer]]
    suspects = longer[(starts == ord("0")) | (starts <= ord(" "))]
    return bool(
        len(suspects) and pc.any(pc.match_substring_regex(cells.texts.take(suspects), f"^{ZERO_PADDED}$")).as_py()
    )


def _bytes_of(texts: Any) -> tuple[Array, Array]:
    """Where each text starts, and all their bytes. Arrow's own searches take longer than reading the numbers does."""
    _, offsets, data = texts.buffers()
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    return np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset), np.frombuffer(data or b"", np.uint8)


def plain_numbers(cells: Cells, mark: DecimalMark | None = ".") -> Array | None:
    """The column as floats, if Arrow can convert all of it."""
    if pa.types.is_decimal(cells.type):  # Arrow's direct conversion does not round correctly.
        return floats_of(cells.array.cast(pa.string()))
    if cells.is_number:
        return floats_of(cells.array)
    if not cells.is_text or mark is None or (mark == "," and _holds(cells, ".")):
        return None
    texts = cells.texts if mark == "." else pc.replace_substring(cells.texts, ",", ".")
    # Integers are far quicker to read, but Arrow takes 0x10 for one.
    may_be_whole = len(texts) > MANY_CELLS and not any(_holds(cells, character) for character in ".xX")
    for convert in (_floats_of_integers,) * may_be_whole + (floats_of, _floats_of_untidy_text):
        with contextlib.suppress(pa.ArrowInvalid):
            if len(texts) > FIRST_CELLS:
                convert(texts[:FIRST_CELLS])  # Arrow is slow to fail on a long column.
            return cells.by_row(convert(texts))
    return None


def _floats_of_integers(texts: Any) -> Array:
    return floats_of(texts.cast(pa.int64()))


def _floats_of_untidy_text(texts: Any) -> Array:
    texts = pc.utf8_trim_whitespace(texts)
    is_missing = pc.is_in(pc.ascii_lower(texts), pa.array(MISSING_IN_NUMBERS, texts.type))
    return floats_of(pc.if_else(is_missing, None, texts))


def floats_of(array: Any) -> Array:
    floats: Array = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return floats


def number_reader(mark: DecimalMark | None, column: Column | None = None) -> Callable[[Any], float]:
    return partial(_read_written, mark, column.reader() if column else read_number)


def _read_written(mark: DecimalMark | None, read_plain: Callable[[Any], float], cell: Any) -> float:
    if not isinstance(cell, str) or len(cell) >= _MAX_NUMBER_LENGTH:
        return read_plain(cell)
    if mark is None and re.match(_EITHER_WAY, cell):
        cure = "Say which with decimal='.' or decimal=','."
        raise BadCell(f"where the mark could be a decimal one or could separate thousands. {cure}")
    if _WRITTEN_WITH[mark or "."].fullmatch(cell):
        return read_plain(cell.translate(_TO_PLAIN[mark or "."]))
    if any(pattern.fullmatch(cell) for pattern in _WRITTEN_WITH.values()):
        raise BadCell(f"but the column's decimal mark is {mark!r}. Write all its numbers one way, or set `decimal`.")
    return read_plain(cell)

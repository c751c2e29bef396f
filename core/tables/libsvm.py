"""LIBSVM files: on each line a label, perhaps `qid:QUERY`, then `index:value` pairs and perhaps a # comment."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treekiln.core.aliases import Array
from treekiln.core.errors import DataError, LimitError, quote
from treekiln.core.schema import Schema
from treekiln.core.tables.ahead import map_ahead
from treekiln.core.tables.csv_layout import decoded

LABEL, QUERY = "label", "qid"
MAX_FEATURES = 1 << 22  # of a new model
PART_LINES = 1 << 14
_NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|inf))"
_LINE = rf"^{_NUMBER}(?:\s+qid:[0-9]+)?(?:\s+[0-9]{{1,9}}:{_NUMBER})*$"
# Comments and rows of zeros may come before the first line that shows the format.
START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s*+(?:#.*+|[-+.0-9]++[ \t\r]*+(?:#.*+)?)\n)*+"
    rb"\s*+(?>%b)[ \t]++(?:qid|[0-9]++):[-+.\w]++(?![^\s#])" % _NUMBER.encode()
)


@dataclass(frozen=True)
class Libsvm:
    """Files number their features from 0 or from 1, so which column is which is settled only beside a model."""

    matrix: Any  # CSR, with the indices as written
    columns: dict[str, Array]  # the label and, if there are any, the queries
    has_index_zero: bool
    stated_first_index: int | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape  # type: ignore[no-any-return]

    def __getitem__(self, rows: slice) -> "Libsvm":
        return replace(self, matrix=self.matrix[rows], columns={name: at[rows] for name, at in self.columns.items()})

    @property
    def first_index(self) -> int:
        """For a new model."""
        return int(not self.has_index_zero) if self.stated_first_index is None else self.stated_first_index

    def features(self) -> Any:
        if self.shape[1] > MAX_FEATURES:
            raise LimitError(
                f"The file has feature {self.shape[1] - 1}, and the limit is {MAX_FEATURES}. Renumber them."
            )
        return self.matrix[:, self.first_index :]

    def features_for(self, schema: Schema) -> Any:
        """Features that came up only after training are left out."""
        width, last, first = len(schema.columns), self.shape[1] - 1, self.stated_first_index
        if first is None:
            shown = 0 if self.has_index_zero else 1 if last == width else None
            known = {each for each in (schema.first_index, shown) if each is not None}
            if len(known) != 1:
                problem = "The LIBSVM file's features could be numbered from 0 or from 1."
                raise DataError(f"{problem} Say which with first_index=0 or first_index=1.", "first_index")
            first = known.pop()
        if schema.first_index is None and last >= first + width:
            raise DataError(f"The file has feature {last}, but the model takes {width}. Give it the model's features.")
        features = self.matrix[:, first : first + width]
        features.resize(self.shape[0], width)
        return features


def read_libsvm(content: bytes, first_index: int | None) -> Libsvm:
    import scipy.sparse

    text = pa.array([decoded(content).removeprefix("\ufeff")], pa.large_string())
    lines = pc.split_pattern(text, "\n").flatten()
    parts = map_ahead(lambda at: _parse(lines[at : at + PART_LINES], at), range(0, len(lines), PART_LINES))
    labels, queries, sizes, indices, values = map(np.concatenate, zip(*parts, strict=True))
    if 0 < len(queries) < len(labels):
        raise DataError("Some lines have a qid and others have none. Give each line its query.", QUERY)
    shape = len(labels), int(indices.max(initial=0)) + 1
    matrix = scipy.sparse.csr_matrix((values, indices, np.append(0, np.cumsum(sizes))), shape)
    matrix.sum_duplicates()
    if (repeats := np.diff(matrix.indptr) < sizes).any():
        row = int(np.argmax(repeats))
        raise DataError(f"Row {row} gives a feature twice. Give each index once.", row=row)
    has_index_zero = not indices.all()
    if has_index_zero and first_index:
        raise DataError("The file has a feature 0, but first_index is 1. Leave it out.", "first_index")
    return Libsvm(matrix, {LABEL: labels} | ({QUERY: queries} if len(queries) else {}), has_index_zero, first_index)


def _parse(lines: Any, first_line: int) -> tuple[Array, ...]:
    lines = pc.ascii_trim_whitespace(pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0))
    is_row = pc.not_equal(lines, "")
    if (bad := pc.index(pc.and_not(is_row, pc.match_substring_regex(lines, _LINE)), True).as_py()) >= 0:
        problem = f"Line {first_line + bad + 1} is not in LIBSVM format: {quote(lines[bad].as_py())}"
        raise DataError(f"{problem}. Write it like 1 qid:7 1:0.5 4:2, where the qid is optional.")
    words = pc.ascii_split_whitespace(
        pc.replace_substring(pc.replace_substring(lines.filter(is_row), ":", " "), QUERY, "-1")
    )
    numbers, starts = words.flatten().cast(pa.float64()).to_numpy(), words.offsets.to_numpy()
    indices, values = np.delete(numbers, starts[:-1]).reshape(-1, 2).T
    is_query, sizes = indices < 0, np.diff(starts) // 2
    return (
        numbers[starts[:-1]],
        values[is_query],
        sizes - is_query.any(),
        indices[~is_query].astype(np.int32),
        values[~is_query],
    )

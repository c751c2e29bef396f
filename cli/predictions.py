"""Write predictions as CSV or Parquet, a line for each input row. Files are read and written a part at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from treekiln.core.aliases import Array, Label, Output
from treekiln.core.cells import FORMULA_STARTS, rows_counted_from, spreadsheet_text
from treekiln.core.errors import DataError
from treekiln.core.tables.kept import kept_columns
from treekiln.core.tables.parts import parts_of
from treekiln.model import Model

PART_VALUES = 1 << 20
_MAY_BE_FORMULA = "^ *[" + "".join(f"\\x{ord(start):02x}" for start in FORMULA_STARTS) + "]"


def prediction_tables(
    model: Model, data: Any, output: Output, explain: bool, keep: Sequence[str], **options: Any
) -> Iterator[Any]:
    n_explained = model.forest.n_outputs * (model.schema.n_features + 1) if explain else 0
    width = max(model.schema.n_features, model.forest.n_outputs, model.n_trees * (output == "leaf"), n_explained)
    for first_row, part in parts_of(data, model.feature_names, max(1, PART_VALUES // width)):
        with rows_counted_from(first_row):
            kept = kept_columns(part, keep) if keep else []
            scores, shap = model.predict(part, output, **options), model.explain(part, **options) if explain else None
        table = _as_table(model, scores, output, shap)
        for cells in reversed(kept):
            name = f"input_{cells.name}" if cells.name in table.column_names else cells.name
            table = table.add_column(0, name, cells.stored)
        yield table


def write_csv(tables: Iterator[Any], file: BinaryIO) -> None:
    for index, table in enumerate(tables):
        safe = pa.table(list(map(_for_spreadsheets, table.columns)), list(map(spreadsheet_text, table.column_names)))
        pyarrow.csv.write_csv(safe, file, pyarrow.csv.WriteOptions(include_header=not index))


def write_parquet(tables: Iterator[Any], file: BinaryIO) -> None:
    import pyarrow.parquet as parquet

    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            try:
                writer.write_table(table.cast(first.schema))
            except pa.ArrowException:
                raise DataError("A kept column changes its type further down. Write CSV instead.", "keep") from None


def write_partition(model: Model, partition: Any, file: BinaryIO, **options: Any) -> None:
    """On a cluster's worker."""
    write_parquet(prediction_tables(model, partition, **options), file)


def _for_spreadsheets(column: Any) -> Any:
    if column.type not in (pa.string(), pa.large_string()):
        return column
    if not pc.any(pc.match_substring_regex(column, _MAY_BE_FORMULA)).as_py():
        return column
    encoded = column.combine_chunks().dictionary_encode()
    return pa.array(map(spreadsheet_text, encoded.dictionary.to_pylist()), column.type).take(encoded.indices)


def _as_table(model: Model, scores: Array, output: Output, shap: Array | None) -> Any:
    columns: list[Any] = list(scores.T) if scores.ndim == 2 else [scores]
    classes = model.classes
    if output == "label":
        names, columns = ["label"], [scores]
    elif output == "leaf":
        names = [f"tree_{tree}" for tree in range(len(columns))]
    elif classes is None:
        names = [("prediction" if output == "value" else "raw") + suffix for suffix in _suffixes(model)]
    else:
        prefix = "probability" if output == "value" else "raw"
        names = [f"{prefix}_{_spelling(label)}" for label in classes[-len(columns) :]]
        if output == "value":
            names, columns = [*names, "label"], [*columns, model.labels_of(scores)]
    if shap is not None:
        for suffix, values in zip(
            _suffixes(model), shap.reshape(len(shap), len(_suffixes(model)), shap.shape[-1]).swapaxes(0, 1), strict=True
        ):
            names += [*(f"shap{suffix}_{name}" for name in model.feature_names), f"bias{suffix}"]
            columns += list(values.T)
    return pa.table(columns, names)


def _suffixes(model: Model) -> list[str]:
    """What tells a model's outputs apart."""
    n_outputs = model.forest.n_outputs
    return [""] if n_outputs == 1 else [f"_{_spelling(label)}" for label in model.classes or range(n_outputs)]


def _spelling(label: Label) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)

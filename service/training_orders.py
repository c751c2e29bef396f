"""Turn a /train request into an order for the training process, refusing at once what can be seen at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treekiln.core.dialect import Dialect
from treekiln.core.errors import DataError, ParameterError
from treekiln.core.files import read_file
from treekiln.core.params import parse_params
from treekiln.core.schema import find_columns
from treekiln.service.bodies import merge_fields, parse_object
from treekiln.service.messages import TrainingRows, TrainOptions
from treekiln.service.references import check_name

ROLES = ("target", "weight", "valid", "group", "offset", "exposure", "time")
Query = Sequence[tuple[str, str]]


def read_order(query: Query, table: Path, is_json: bool) -> tuple[TrainOptions, dict[str, Any]]:
    fields = parse_object(read_file(table)) if is_json else {}
    given = TrainingRows.parse(_take(fields, TrainingRows)) if is_json else None
    params = fields.pop("params", None) or {}
    if not isinstance(params, dict):
        raise ParameterError('`params` must be an object, such as {"learning_rate": 0.05}.', "params")
    fields = merge_fields(_with_lists(query), fields.items(), params.items())
    options_given = _take(fields, TrainOptions)
    settings = parse_params(fields)
    options = TrainOptions.parse(options_given)
    check_name(options.name)

    roles = {role: name for role in ROLES if (name := getattr(options, role)) is not None}
    names = _header(table, list(roles.values()), options.dialect) if given is None else _json_header(given)
    if names is not None:
        if options.target is None:
            raise ParameterError("The request has no `target`. Add it: the name of the column to predict.", "target")
        for role, name in roles.items():
            find_columns([name], names, f"{role} column")
    arguments = {**settings.model_dump(mode="json", exclude_unset=True), **roles, "categorical": options.categorical}
    arguments |= options.dialect.model_dump(exclude_none=True)
    files = {"table": str(table), "model": str(table.with_suffix(".tkm")), "is_json": is_json}
    return options, {**files, "columns": given and given.columns, "arguments": arguments}


def _take(fields: dict[str, Any], message: type[TrainOptions | TrainingRows]) -> dict[str, Any]:
    return {name: fields.pop(name) for name in message.model_fields if name in fields}


def _with_lists(query: Query) -> list[tuple[str, Any]]:
    """`categorical` may be repeated, or list names with commas."""
    names = [name for key, value in query if key == "categorical" for name in value.split(",") if name]
    return [(key, names if key == "categorical" else value) for key, value in query]


def _header(table: Path, expected: list[str], dialect: Dialect) -> list[str] | None:
    from treekiln.core.tables.csv_layout import Wanted  # Arrow is slow to load, and predicting does without.
    from treekiln.core.tables.formats import header_of

    return header_of(table, Wanted(expected, True, dialect))


def _json_header(given: TrainingRows) -> list[str]:
    if not given.rows:
        raise DataError("`rows` is empty. Give the rows to train on.", "rows")
    if given.columns is not None:
        find_columns(given.columns, given.columns)  # Refuses a repeated name.
        return given.columns
    if not isinstance(given.rows[0], dict):
        raise DataError("Row 0 names no columns. Give each row as an object, or list the names in `columns`.", row=0)
    return list(dict.fromkeys(name for row in given.rows if isinstance(row, dict) for name in row))

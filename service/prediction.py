"""The one path from a request's rows to scores. Each protocol brings a parser and a way to write the reply."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from fastapi import Request, Response

from treekiln.core.aliases import Array, CategoryNumbers, Output
from treekiln.core.dialect import UNSTATED, Dialect, described, undescribed
from treekiln.core.errors import LimitError, TreekilnError
from treekiln.core.schema import find_columns
from treekiln.core.tables.rows import PackedRows
from treekiln.model import Model
from treekiln.service.bodies import is_quick_to_parse, read_body
from treekiln.service.catalog import Version
from treekiln.service.errors import status_of
from treekiln.service.matrices import NamedMatrix
from treekiln.service.metrics import Tally
from treekiln.service.registry import Loaded
from treekiln.service.settings import MIB
from treekiln.service.state import Service, service_of

FEW_ROWS = 256  # Their gaps are counted after the reply is written.
MAX_VALUES = 1 << 25  # that one request may have read, and that its reply may hold
MAX_EXPLAINED_VALUES = 1 << 20
MAX_EXPLAINED_LEAVES = 1 << 32  # rows times leaf values: about half a minute

log = logging.getLogger("treekiln")

Reply = bytes | Response  # Bytes are JSON. Making a Response of them takes as long as writing them did.


class Call(NamedTuple):
    reference: str
    rows: (
        Any  # JSON rows, packed or not, a matrix, a `Table` or a file's content. Never a string: it would name a file.
    )
    reply: Callable[["Scoring"], Reply]
    categories: CategoryNumbers | None = None
    is_light: bool = True  # whether it takes about as long as a prediction
    dialect: Dialect = UNSTATED
    keep: Sequence[str] = ()


Parser = Callable[[Request, bytes], Call]


class Scoring:
    """Rows, and the one version that answers them. They may be several requests', which are then scored together."""

    rows: Any
    part: slice | None = None  # the rows of the request whose reply is being written
    kept: dict[str, list[Any]] | None = None  # the columns to pass through

    def __init__(self, service: Service, loaded: Loaded, rows: Any, categories: CategoryNumbers | None) -> None:
        self.version, self.model, self.categories, self._service = loaded.version, loaded.model, categories, service
        self.rows, self.n_rows = (rows, len(rows)) if type(rows) is list else _opened(rows, loaded.model, service)
        self._outputs: dict[Output, Array] = {}
        self._uncounted: list[Array] = []
        self._gaps: Array | None = None

    def predict(self, output: Output) -> Array:
        model, outputs = self.model, self._outputs
        if output == "label" and "value" in outputs and "label" not in outputs:
            outputs[output] = model.labels_of(outputs["value"])
        elif output not in outputs:
            if self.n_rows > 1:
                self._check_size(model.n_trees if output == "leaf" else model.forest.n_outputs, MAX_VALUES)
            on_features = None if outputs else self._uncounted.append if self.n_rows <= FEW_ROWS else self._count_gaps
            n_threads = self._service.admission.n_threads
            outputs[output] = model.predict(self.rows, output, n_threads, None, self.categories, on_features)
        return outputs[output] if self.part is None else outputs[output][self.part]

    def add_to(self, tally: Tally) -> None:
        """Only the event loop's thread may."""
        tally.n_rows += self.n_rows
        for features in self._uncounted:
            self.model.gap_counter.add(tally.gaps, features)
        if self._gaps is not None:
            tally.gaps += self._gaps

    def _count_gaps(self, features: Array) -> None:
        if self.model.schema.all_numbers and not np.isnan(features.min(initial=0)):  # Quicker than counting none.
            return
        if self._gaps is None:
            self._gaps = np.zeros((2, self.model.gap_counter.n_columns), np.int64)
        self.model.gap_counter.add(self._gaps, features)

    def explain(self) -> Array:
        self._check_size((len(self.model.schema.columns) + 1) * self.model.forest.n_outputs, MAX_EXPLAINED_VALUES)
        self._check_size(self.model.forest.leaf_value.size, MAX_EXPLAINED_LEAVES)
        return self.model.explain(self.rows, self._service.admission.n_threads, self.categories)

    def _check_size(self, values_per_row: int, max_values: int) -> None:
        max_rows = max(1, max_values // max(values_per_row, self.model.schema.n_features))
        if self.n_rows > max_rows:
            message = f"The request has {self.n_rows} rows; the limit for this model is {max_rows}. Split it."
            raise LimitError(message, "rows")


def _opened(rows: Any, model: Model, service: Service) -> tuple[Any, int]:
    if isinstance(rows, NamedMatrix):
        rows = rows.rows_for(model.schema)
    if isinstance(rows, (list, np.ndarray, PackedRows)):
        return rows, len(rows)
    from treekiln.core.tables.sources import checked_rows, n_rows_of, open_source  # Arrow is slow to load.
    from treekiln.core.tables.unpacked_size import check_unpacked_size

    content, _ = undescribed(rows)
    if isinstance(content, bytes):
        check_unpacked_size(content, service.settings.max_request_mb * MIB)
    rows = open_source(checked_rows(model.schema, rows), model.schema.names)
    if not (isinstance(content, bytes) or model.schema.named) and rows.names:  # It would take them by position.
        names = model.schema.names
        rows = replace(rows, names=names, columns=[rows.columns[at] for at in find_columns(names, rows.names)])
    return rows, n_rows_of(rows)


def _kept(rows: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    from treekiln.core.tables.kept import kept_columns
    from treekiln.core.tables.sources import open_source

    if isinstance(rows, list) and not rows:
        return {name: [] for name in names}
    return {cells.name: cells.stored.to_pylist() for cells in kept_columns(open_source(rows, ()), names)}


async def find_model(service: Service, reference: str) -> tuple[Version, Model]:
    loaded = service.registry.at_hand(reference) or await service.admission.run(service.registry.find, reference)
    return loaded.version, loaded.model


def quick_model(service: Service, call: Call) -> Loaded | None:
    """The call's model, if it is in memory and would answer sooner than a thread could take the work over."""
    rows = call.rows
    if not (call.is_light and isinstance(rows, (list, np.ndarray, NamedMatrix))):
        return None
    loaded = service.registry.at_hand(call.reference)
    if loaded is None or len(rows) > loaded.max_inline_rows:
        return None
    return None if type(rows) is NamedMatrix and not rows.suits(loaded.model.schema) else loaded


async def answer(request: Request, parse: Parser) -> Response:
    service, started = service_of(request), time.perf_counter()
    status, loaded, scoring = 500, None, None

    def score(call: Call) -> tuple[Reply, Scoring]:
        nonlocal loaded
        loaded = loaded or service.registry.at_hand(call.reference) or service.registry.find(call.reference)
        rows = call.rows.unpack() if isinstance(call.rows, PackedRows) and not call.is_light else call.rows
        scoring = Scoring(service, loaded, described(rows, call.dialect), call.categories)
        if call.keep:
            scoring.kept = _kept(rows if isinstance(rows, list) else scoring.rows, call.keep)
        return call.reply(scoring), scoring

    try:
        with service.admission.holding() as reserve:
            body = await read_body(request, reserve)
            if service.registry.is_stale:  # A parser may look at the catalog, and must not block.
                await service.admission.run(service.registry.current)
            if is_quick_to_parse(request, body):
                loaded = quick_model(service, call := parse(request, body))
                reply, scoring = score(call) if loaded else await service.admission.run(score, call)
            else:
                reply, scoring = await service.admission.run(lambda: score(parse(request, body)))
        status = 200
        return Response(reply, media_type="application/json") if isinstance(reply, bytes) else reply
    except TreekilnError as error:
        status = status_of(error.code, request.scope["path"])
        raise
    finally:
        record(service, loaded, scoring, status, time.perf_counter() - started)


def record(
    service: Service, loaded: Loaded | None, scoring: Scoring | None, status: int, seconds: float, n_requests: int = 1
) -> None:
    """Enter requests that ended alike in the metrics and the log."""
    if loaded is None:
        service.metrics.unresolved.count(status, seconds, n_requests)
        return
    version = loaded.version
    tally = service.metrics.tally_of(version, loaded.model.schema.names)
    tally.count(status, seconds, n_requests)
    if scoring is not None:
        scoring.add_to(tally)
    if service.settings.access_log:
        fields = {"model": version.name, "version": version.number, "status": status, "seconds": round(seconds, 6)}
        for _ in range(n_requests):
            log.info("Answered for %s with %d.", version, status, extra={"fields": fields})

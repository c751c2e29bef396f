"""The one path from a request's rows to scores. Each protocol brings a parser and a way to write the reply."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from fastapi import Request, Response

from treekiln.core.aliases import Array, CategoryNumbers, Output
from treekiln.core.errors import LimitError, TreekilnError
from treekiln.core.schema import find_columns
from treekiln.model import Model
from treekiln.service.admission import SMALL_BODY_BYTES
from treekiln.service.bodies import read_body
from treekiln.service.catalog import Catalog, Version
from treekiln.service.errors import status_of
from treekiln.service.references import parse_reference
from treekiln.service.settings import MIB
from treekiln.service.state import Service, service_of

MAX_INLINE_SECONDS = 1e-3  # in which no other request is served
MAX_VALUES = 1 << 25  # that one request may have read, and that its reply may hold
MAX_EXPLAINED_VALUES = 1 << 20
MAX_EXPLAINED_LEAVES = 1 << 32  # rows times leaf values: about half a minute

log = logging.getLogger("treekiln")


class Call(NamedTuple):
    reference: str
    rows: Any  # JSON rows, a matrix, a `Table` or a file's content. Never a string, which would name a file.
    reply: Callable[["Scoring"], Response]
    categories: CategoryNumbers | None = None
    is_light: bool = True  # whether it takes about as long as a prediction


class Scoring:
    """One request's rows, and the one version that answers it."""

    def __init__(self, service: Service, call: Call, version: Version, model: Model) -> None:
        self.version, self.model, self.categories, self._n_threads = (
            version,
            model,
            call.categories,
            service.admission.n_threads,
        )
        self.rows, self.n_rows = _opened(call.rows, model, service.settings.max_request_mb * MIB)
        self.gaps: Array | None = None

    def predict(self, output: Output) -> Array:
        model, count_gaps = self.model, None
        self._check_size(model.n_trees if output == "leaf" else model.forest.n_outputs, MAX_VALUES)
        if self.gaps is None:
            self.gaps = np.zeros((2, model.gap_counter.n_columns), np.int64)
            count_gaps = partial(model.gap_counter.add, self.gaps)
        return model.predict(self.rows, output, self._n_threads, None, self.categories, count_gaps)

    def explain(self) -> Array:
        self._check_size((len(self.model.schema.columns) + 1) * self.model.forest.n_outputs, MAX_EXPLAINED_VALUES)
        self._check_size(self.model.forest.leaf_value.size, MAX_EXPLAINED_LEAVES)
        return self.model.explain(self.rows, self._n_threads, self.categories)

    def _check_size(self, values_per_row: int, max_values: int) -> None:
        max_rows = max(1, max_values // max(values_per_row, self.model.schema.n_features))
        if self.n_rows > max_rows:
            message = f"The request has {self.n_rows} rows; the limit for this model is {max_rows}. Split it."
            raise LimitError(message, "rows")


def _opened(rows: Any, model: Model, max_bytes: int) -> tuple[Any, int]:
    if isinstance(rows, list | np.ndarray):
        return rows, len(rows)
    from treekiln.core.tables.sources import n_rows_of, open_source  # Arrow is slow to load, and JSON does without.
    from treekiln.core.tables.unpacked_size import check_unpacked_size

    if isinstance(rows, bytes):
        check_unpacked_size(rows, max_bytes)
        rows = open_source(rows, model.schema.names)
    elif rows.delimiter is None:  # Named columns, which a model without names of its own would take by position.
        names = model.schema.names
        rows = replace(rows, names=names, columns=[rows.columns[at] for at in find_columns(names, rows.names)])
    return rows, n_rows_of(rows)


async def current_catalog(service: Service) -> Catalog:
    registry = service.registry
    return await service.admission.run(registry.current) if registry.is_stale else registry.catalog


async def find_model(service: Service, reference: str) -> tuple[Version, Model]:
    registry, catalog = service.registry, await current_catalog(service)
    version = catalog.resolve(parse_reference(reference))
    return version, registry.loaded(version) or await service.admission.run(registry.load, version)


async def answer(request: Request, parse: Callable[[bytes], Call]) -> Response:
    """Small requests are scored on the event loop, since handing them to a thread would take longer."""
    service, started = service_of(request), time.perf_counter()
    tally, status, version = service.metrics.unresolved, 500, None
    try:
        with service.admission.holding() as reserve:
            body = await read_body(request, reserve)
            is_small = len(body) <= SMALL_BODY_BYTES
            call = parse(body) if is_small else await service.admission.run(parse, body)
            version, model = await find_model(service, call.reference)
            tally = service.metrics.tally_of(version, model.schema.names)

            def score() -> tuple[Response, Scoring]:
                scoring = Scoring(service, call, version, model)
                return call.reply(scoring), scoring

            is_small = is_small and call.is_light and isinstance(call.rows, list | np.ndarray)
            is_quick = is_small and model.estimate_seconds(len(call.rows)) <= MAX_INLINE_SECONDS
            response, scoring = score() if is_quick else await service.admission.run(score)
        status, tally.n_rows = response.status_code, tally.n_rows + scoring.n_rows
        if scoring.gaps is not None:
            tally.gaps += scoring.gaps
        return response
    except TreekilnError as error:
        status = status_of(error.code, request.scope["path"])
        raise
    finally:
        seconds = time.perf_counter() - started
        tally.count(status, seconds)
        if service.settings.access_log and version is not None:
            fields = {"model": version.name, "version": version.number, "status": status, "seconds": round(seconds, 6)}
            log.info("Answered for %s with %d.", version, status, extra={"fields": fields})

"""Score together the small requests that one turn of the event loop has read. None waits for another to arrive."""

import asyncio
import time
from itertools import chain
from typing import Any, Protocol

import numpy as np

from treekiln.service.bodies import is_quick_to_parse
from treekiln.service.prediction import Call, Reply, Scoring, quick_model, record
from treekiln.service.registry import Loaded
from treekiln.service.shortcuts import Shortcut
from treekiln.service.state import Service


class Caller(Protocol):
    def send(self, reply: Reply) -> None: ...

    def decline(self) -> None:
        """Take the request to its route, which has the limits, the threads and the words for every error."""


class Turn:
    """Only the event loop's thread may use it."""

    def __init__(self, service: Service) -> None:
        self._service, self._started = service, 0.0
        self._waiting: list[tuple[Caller, Shortcut, bytes]] = []

    def add(self, loop: asyncio.AbstractEventLoop, caller: Caller, shortcut: Shortcut, body: bytes) -> None:
        if not self._waiting:
            self._loop, self._started = loop, time.perf_counter()
            loop.call_soon(self.finish)
        self._waiting.append((caller, shortcut, body))

    def finish(self) -> None:
        waiting, self._waiting = self._waiting, []
        groups: dict[Any, tuple[Loaded, list[Caller], list[Call]]] = {}
        for caller, (request, parse, _), body in waiting:
            try:
                call = parse(request, body) if is_quick_to_parse(request, body) else None
                loaded = call and quick_model(self._service, call)
            except Exception:  # The route meets the same error, and reports it.
                call = None
            if not (call and loaded):
                caller.decline()
            elif len(waiting) == 1:
                self._answer(loaded, [caller], [call])
            elif group := groups.get(key := (loaded, call.categories, _form(call.rows))):
                group[1].append(caller)
                group[2].append(call)
            else:
                groups[key] = loaded, [caller], [call]
        for group in groups.values():
            self._answer(*group)

    def _answer(self, loaded: Loaded, callers: list[Caller], calls: list[Call]) -> None:
        first, count = calls[0], len(calls)
        try:
            scoring = Scoring(self._service, loaded, first.rows if count == 1 else _joined(calls), first.categories)
            replies = [first.reply(scoring)] if count == 1 else _replies(scoring, calls)
        except Exception:  # One request's mistake must not touch the others.
            if count == 1:
                callers[0].decline()
            else:
                for half in (slice(count // 2), slice(count // 2, None)):
                    self._answer(loaded, callers[half], calls[half])
            return
        for index, caller in enumerate(callers):
            caller.send(replies[index])
        # The loop sends the replies first.
        seconds = time.perf_counter() - self._started
        self._loop.call_soon(record, self._service, loaded, scoring, 200, seconds, count)


def _replies(scoring: Scoring, calls: list[Call]) -> list[Reply]:
    replies, start = [], 0
    for call in calls:
        scoring.part = slice(start, start := start + len(call.rows))
        replies.append(call.reply(scoring))
    return replies


def _form(rows: Any) -> Any:
    """Rows are joined only with their like, since how a cell is read depends on the form of the rows around it."""
    if isinstance(rows, list):
        return frozenset(map(type, rows))
    return (rows.dtype, rows.shape[1:]) if isinstance(rows, np.ndarray) else id(rows)


def _joined(calls: list[Call]) -> Any:
    parts = [call.rows for call in calls]
    return list(chain.from_iterable(parts)) if isinstance(parts[0], list) else np.concatenate(parts)

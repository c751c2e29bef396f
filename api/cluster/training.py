"""The client's part in training: start a member wherever rows lie, keep finished rounds, and resume after a loss."""

import itertools
import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, wait
from functools import partial
from typing import Any, NamedTuple

from distributed import KilledWorker

from treekiln.cluster import is_dask
from treekiln.cluster.connection import Watch
from treekiln.cluster.errors import ClusterError, WorkerLost
from treekiln.cluster.member import News, Order, Outcome, fetch_news, take_part
from treekiln.cluster.partitions import Partitions, count_rows, gather, place, place_beside
from treekiln.cluster.wires import accept_wires
from treekiln.core.errors import DataError, TreekilnError
from treekiln.core.progress import Callback
from treekiln.core.tables.csv_layout import Wanted
from treekiln.trainer.journal import Round

MAX_ATTEMPTS = 4
START_S = 120
GRACE_S = 2  # for the other members' errors, and for the scheduler to notice a death

log = logging.getLogger("treekiln")


class Given(NamedTuple):
    table: Any
    vectors: Mapping[str, Any]  # by role


class _Placed(NamedTuple):
    partitions: Partitions
    lengths: list[int]
    vectors: dict[str, list[Any]]


class Training:
    """`train` is as in `Order`, and also takes the `seconds_spent` on earlier attempts."""

    def __init__(self, client: Any, train: Callable[..., Any], callback: Callback | None) -> None:
        self._client, self._train, self._callback = client, train, callback
        self._finished: list[Round] = []
        self._was_stopped, self._seconds_spent = False, 0.0

    def run(self, tables: Sequence[Given], wanted: Wanted) -> Any:
        placed: list[_Placed] = []  # Held through the next placing, so that Dask reads only the lost partitions again.
        for _ in range(MAX_ATTEMPTS):
            watch = Watch(self._client)
            try:
                placed = [_place(watch, each, wanted) for each in tables]
                return self._attempt(watch, placed)
            except WorkerLost as error:
                cause = str(error)
                log.warning("%s %d finished rounds are kept.", cause, len(self._finished))
        cure = "See the workers' logs; the usual cause is lack of memory."
        raise ClusterError(f"{cause} Training has failed {MAX_ATTEMPTS} times in this way. {cure}")

    def _attempt(self, watch: Watch, tables: Sequence[_Placed]) -> Any:
        client, shares, started = self._client, _shares(watch, tables), time.monotonic()
        watch.needed = addresses = list(shares)
        train = partial(self._train, seconds_spent=self._seconds_spent)
        order = Order(uuid.uuid4().hex, addresses, train, list(self._finished), self._callback is not None)
        _on_workers(watch, addresses, accept_wires)
        task, members = partial(take_part, order), []
        try:
            for rank, (address, (layout, pieces)) in enumerate(shares.items()):
                key = f"treekiln-{order.job}-{rank}"
                members.append(client.submit(partial(task, rank, layout), *pieces, key=key, workers=[address]))
            outcomes = self._follow(watch, order, [watch.start(client.gather, each) for each in members])
        finally:
            self._seconds_spent += time.monotonic() - started
            for each in members:
                each.release()
        traffic = max(each.traffic for each in outcomes)
        message = "Trained on %d workers. The busiest sent %d bytes in %d round trips."
        log.info(message, len(outcomes), *traffic, extra={"fields": traffic._asdict()})
        return outcomes[0].model

    def _follow(self, watch: Watch, order: Order, members: list[Future[Any]]) -> list[Outcome]:
        leader, n_known, answer = order.addresses[0], 0, None
        deadline: float | None = time.monotonic() + START_S
        while running := [each for each in members if not each.done()]:
            fetching = watch.start(watch.client.run, fetch_news, order.job, n_known, answer, workers=[leader])
            while running and not fetching.done():
                watch.wait_for_any([fetching, *running])
                running = [each for each in members if not each.done()]
                _raise_failure(members)
            if not running:
                wait([fetching], GRACE_S)  # Else the scheduler logs an error if the cluster is closed next.
                break
            news: News = _answer_of(fetching)[leader]
            self._finished += news.rounds
            n_known, answer, deadline = n_known + len(news.rounds), None, None if news.has_begun else deadline
            if news.progress and self._callback:
                answer = bool(self._callback(news.progress)) or self._was_stopped
                self._was_stopped = answer and news.progress.round > 0
            if deadline and time.monotonic() > deadline:
                problem = f"Some workers have not begun to train after {START_S} seconds."
                raise ClusterError(f"{problem} They are busy with other tasks, or paused for lack of memory.")
        _raise_failure(members)
        return [each.result() for each in members]


def _place(watch: Watch, given: Given, wanted: Wanted) -> _Placed:
    if is_dask(given.table) and (lazy := {role: each for role, each in given.vectors.items() if is_dask(each)}):
        # Computed apart, the rows and their labels could come in different orders, as after a shuffle.
        table, *together = watch.client.persist([given.table, *lazy.values()])
        given = Given(table, {**given.vectors, **dict(zip(lazy, together, strict=True))})
    partitions = place(watch, given.table, wanted)
    lengths = count_rows(watch, partitions)
    if not any(lengths):
        raise DataError("The table has no rows. Give at least one row below the header.")
    vectors = {role: place_beside(watch, role, values, lengths) for role, values in given.vectors.items()}
    for role in (role for role, values in given.vectors.items() if is_dask(values)):
        if gather(watch, watch.client.map(len, vectors[role], pure=False)) != lengths:
            problem = f"The partitions of `{role}` are not as long as the table's."
            raise DataError(f"{problem} Make it a column of the table, and give its name.", role)
    return _Placed(partitions, lengths, vectors)


def _shares(watch: Watch, tables: Sequence[_Placed]) -> dict[str, tuple[list[Any], list[Any]]]:
    """`take_part`'s layout and pieces, for each worker that has rows. The first has most of the first table's."""
    shares: dict[str, tuple[list[Any], list[Any]]] = {}
    n_rows = Counter[str]()
    for number, (partitions, lengths, vectors) in enumerate(tables):
        holders, first_rows = watch.call(watch.client.who_has, partitions), [0, *itertools.accumulate(lengths)]
        for index in (index for index, length in enumerate(lengths) if length):
            if not (held_by := holders.get(partitions[index].key)):
                raise WorkerLost("A worker died with part of the table.")
            address = min(held_by, key=lambda each: len(shares[each][1]) if each in shares else 0)
            layout, pieces = shares.setdefault(address, ([[] for _ in tables], []))
            n_rows[address] += 0 if number else lengths[index]
            layout[number].append((first_rows[index], list(vectors)))
            pieces += [partitions[index], *(each[index] for each in vectors.values())]
    return dict(sorted(shares.items(), key=lambda item: -n_rows[item[0]]))


def _on_workers(watch: Watch, addresses: list[str], function: Callable[..., Any]) -> None:
    call = watch.start(watch.client.run, function, workers=addresses)
    watch.wait_for_any([call])
    _answer_of(call)


def _answer_of(call: Future[Any]) -> Any:
    try:
        return call.result()
    except OSError:
        raise WorkerLost("A worker died, or cannot be reached from the scheduler.") from None


def _raise_failure(members: list[Future[Any]]) -> None:
    """One member's failure ends the others, which only report it lost. Of real errors, the earliest row's is raised."""
    if not any(_failure_of(each) for each in members):
        return
    wait(members, GRACE_S)
    errors = [error for each in members if (error := _failure_of(each))]
    raise min(errors, key=lambda error: (isinstance(error, WorkerLost), getattr(error, "row", None) or 0))


def _failure_of(member: Future[Any]) -> BaseException | None:
    if not member.done():
        return None
    try:
        result = member.result()
    except (CancelledError, KilledWorker):
        return WorkerLost("A worker died.")
    except Exception as error:  # A fault of ours, which is to be raised in place of what follows from it.
        return error
    return result if isinstance(result, TreekilnError) else None

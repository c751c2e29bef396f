"""A worker's part in training: one task that runs the ordinary trainer on its partitions, in step with the rest."""

import asyncio
import queue
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from distributed import get_worker, secede

from treekiln.cluster.errors import WorkerLost
from treekiln.cluster.shared_table import Partition
from treekiln.cluster.wires import CHECK_S, DaskWires, Traffic
from treekiln.core.errors import LimitError, TreekilnError
from treekiln.core.progress import Progress
from treekiln.core.team import Team
from treekiln.core.threads import usable_cpus
from treekiln.trainer.journal import Journal, Round

NEWS_S = 1.0  # the longest that finished rounds wait to be fetched


class Order(NamedTuple):
    job: str
    addresses: list[str]  # by rank
    train: Callable[..., Any]  # of the team, each table's partitions, `journal`, `callback` and `usable_threads`
    finished: list[Round]
    is_watched: bool  # by a callback, whose answer each round then waits for


class News(NamedTuple):
    rounds: list[Round]
    has_begun: bool = False
    progress: Progress | None = None


class Outcome(NamedTuple):
    model: Any  # from the first member
    traffic: Traffic


class _Desk:
    """Where the first member and the client, through the worker's event loop, leave things for each other."""

    def __init__(self) -> None:
        self.journal: Journal | None = None
        self.progress: asyncio.Queue[Progress | None] = asyncio.Queue()
        self.answers: queue.SimpleQueue[bool] = queue.SimpleQueue()


_desks: dict[str, _Desk] = {}


async def fetch_news(job: str, n_known: int, answer: bool | None) -> News:
    """Leave the callback's last answer, and wait for the next progress and for the rounds after the known ones."""
    if (desk := _desks.get(job)) is None:
        await asyncio.sleep(CHECK_S / 5)
        return News([])
    if answer is not None:
        desk.answers.put(answer)
    progress = None
    with suppress(TimeoutError):
        progress = await asyncio.wait_for(desk.progress.get(), NEWS_S)
    return News(desk.journal.new[n_known:], True, progress) if desk.journal else News([])


def take_part(order: Order, rank: int, layout: Sequence[Sequence[tuple[int, list[str]]]], *pieces: Any) -> Any:
    """Return the `Outcome`, or the error that a user can mend.

    `layout` has each table's partitions here: the first row, and the roles of the vectors. `pieces` are their rows
    and vectors, in that order.
    """
    worker, given = get_worker(), iter(pieces)
    check = partial(_check_wanted, worker, worker.get_current_task())
    secede()  # Else two trainings that each got one worker's only thread would wait for each other.
    tables = [
        [Partition(row, next(given), {role: next(given) for role in roles}) for row, roles in own] for own in layout
    ]
    desk, journal = _Desk(), Journal(order.finished)

    def report(progress: Progress) -> bool:
        check()
        if not order.is_watched or (order.finished and not journal.new):
            return False
        if progress.train_loss:  # Every member has to help to find it.
            progress = progress._replace(train_loss=partial(float, progress.train_loss()))
        if rank > 0:
            return False
        worker.loop.add_callback(desk.progress.put_nowait, progress)
        while True:
            check()
            with suppress(queue.Empty):
                return desk.answers.get(timeout=CHECK_S)

    try:
        if rank == 0:
            _desks[order.job] = desk
        with closing(DaskWires(worker, order.job, rank, order.addresses, check)) as wires:
            team = Team(rank, len(order.addresses), wires)
            team.gather(None)
            desk.journal, n_threads = journal, min(worker.state.nthreads, usable_cpus())
            model = order.train(team, tables, journal=journal, callback=report, usable_threads=n_threads)
            return Outcome(None if rank else model, wires.traffic)
    except MemoryError:
        return LimitError(f"The worker at {worker.address} ran out of memory. Add workers, or spread the rows evenly.")
    except TreekilnError as error:
        return error.with_traceback(None)
    finally:
        if rank == 0:
            del _desks[order.job]
            worker.loop.add_callback(desk.progress.put_nowait, None)  # The client is waiting for news.


def _check_wanted(worker: Any, key: str) -> None:
    """Dask cannot end a running task. It only marks one whose client has given up on it, or is gone."""
    task = worker.state.tasks.get(key)
    if task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed"):
        raise WorkerLost(f"The worker at {worker.address} was told to stop.")

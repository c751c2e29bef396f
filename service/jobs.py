"""Training jobs. They run one at a time, in order, whether or not their clients stay connected."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from treekiln.core.errors import ConflictError, NotFoundError, TreekilnError, quote
from treekiln.core.files import read_file
from treekiln.service.errors import BusyError, JobError
from treekiln.service.messages import TrainOptions
from treekiln.service.references import LIVE
from treekiln.service.registry import Registry
from treekiln.service.training_process import TrainingProcess

MAX_ENDED_JOBS = 1000
ENDED = ("succeeded", "failed", "cancelled")
_STOPPED = "The server was stopped before the job had ended. Send it again once the server is back."

log = logging.getLogger("treekiln")


class Job:
    def __init__(self, name: str) -> None:
        self.status: dict[str, Any] = {"id": secrets.token_hex(8), "state": "queued", "name": name}
        self.training: asyncio.Task[dict[str, Any]]
        self._changed = asyncio.Event()

    @property
    def has_ended(self) -> bool:
        return self.status["state"] in ENDED

    def update(self, **fields: Any) -> None:
        self.status = self.status | fields
        self._changed.set()
        self._changed = asyncio.Event()

    async def statuses(self) -> AsyncIterator[dict[str, Any]]:
        """The status now and after each change. A slow reader skips to the newest."""
        while True:
            changed, is_last = self._changed, self.has_ended
            yield self.status
            if is_last:
                return
            await changed.wait()

    async def outcome(self) -> dict[str, Any]:
        while not self.has_ended:
            await self._changed.wait()
        return self.status


class Jobs:
    """Only the event loop's thread may use it."""

    def __init__(self, registry: Registry, max_unfinished: int) -> None:
        self._registry, self._max_unfinished = registry, max_unfinished
        self._jobs: dict[str, Job] = {}
        self._process, self._turn = TrainingProcess(), asyncio.Lock()
        self._running: set[asyncio.Task[None]] = set()
        self._uploading: set[Path] = set()
        self._is_closing = False

    def __iter__(self) -> Iterator[Job]:
        return reversed(self._jobs.values())

    def get(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            raise NotFoundError(f"There is no job {quote(job_id)}. GET /train lists the jobs since the server started.")
        return self._jobs[job_id]

    @contextmanager
    def upload(self) -> Iterator[Path]:
        """Hold a place in the queue while a table arrives. The file is removed unless `submit` takes it."""
        if len(self._running) + len(self._uploading) >= self._max_unfinished:
            raise BusyError(f"{self._max_unfinished} jobs are unfinished. Retry later, or raise --max-queued-jobs.")
        path = self._registry.store.uploads / secrets.token_hex(8)
        self._uploading.add(path)
        try:
            yield path
        finally:
            if path in self._uploading:
                self._uploading.remove(path)
                path.unlink(missing_ok=True)

    def submit(self, table: Path, options: TrainOptions, order: dict[str, Any]) -> Job:
        if self._is_closing:
            raise JobError(_STOPPED)
        self._uploading.remove(table)
        for old in [job for job in self if job.has_ended][MAX_ENDED_JOBS:]:
            del self._jobs[old.status["id"]]
        job, model = Job(options.name), table.with_suffix(".tkm")
        self._jobs[job.status["id"]] = job
        job.training = asyncio.create_task(self._train(job, {**order, "table": str(table), "model": str(model)}))
        task = asyncio.create_task(self._finish(job, options, table, model))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return job

    async def cancel(self, job: Job) -> dict[str, Any]:
        job.training.cancel()
        status = await job.outcome()
        if status["state"] != "cancelled":
            raise ConflictError(f"The job has already {status['state']}, so there is nothing to cancel.")
        return status

    async def close(self) -> None:
        self._is_closing = True
        for job in self:
            job.training.cancel()
        await asyncio.gather(*self._running)
        await self._process.stop()

    async def _train(self, job: Job, order: dict[str, Any]) -> dict[str, Any]:
        async with self._turn:
            job.update(state="running")
            return await self._process.run(order, lambda progress: job.update(progress=progress))

    async def _finish(self, job: Job, options: TrainOptions, table: Path, model: Path) -> None:
        try:
            result = await job.training or await asyncio.to_thread(self._store, options, model)
        except asyncio.CancelledError:
            cancelled = {"state": "cancelled", "error": "The job was cancelled.", "code": "cancelled"}
            result = JobError(_STOPPED).as_json() if self._is_closing else cancelled
        except TreekilnError as error:
            result = error.as_json()
        except Exception:  # Whatever went wrong, the job must end and the queue move on.
            log.exception("A training job failed.")
            result = JobError("Training failed unexpectedly. The server's log has the cause.").as_json()
        table.unlink(missing_ok=True)
        model.unlink(missing_ok=True)
        job.update(**{"state": "failed" if "error" in result else "succeeded", **result})

    def _store(self, options: TrainOptions, model: Path) -> dict[str, Any]:
        content, refusal = read_file(model), {}
        try:
            version = self._registry.add(options.name, content, options.promote, options.force)
        except ConflictError as error:  # A refused promotion must not cost the trained model.
            version = self._registry.add(options.name, content)
            refusal = error.as_json() | {"error": f"Stored as version {version.number}, but not promoted. {error}"}
        live = self._registry.store.entry(options.name).aliases[LIVE]
        return {"version": version.number, "live": live, "metrics": version.summary["metrics"], **refusal}

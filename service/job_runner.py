"""Run the queued jobs one at a time, on a thread of the server's first process."""

import logging
import threading
from typing import Any

from treekiln.core.errors import ConflictError, FileError, LimitError, TreekilnError
from treekiln.core.files import read_file
from treekiln.core.memory import free_bytes
from treekiln.service.changes import Changes
from treekiln.service.errors import CancelledError, JobError
from treekiln.service.jobs import Jobs
from treekiln.service.references import LIVE
from treekiln.service.settings import MIB, Settings
from treekiln.service.training_process import TrainingProcess

IDLE_POLL_S = 0.05
FREE_SHARE = 0.85  # of the free memory, so that a job is ended before the kernel has to end something
STOPPED = "The server stopped before the job had finished."

log = logging.getLogger("treekiln")


class JobRunner(threading.Thread):
    def __init__(self, jobs: Jobs, changes: Changes, settings: Settings) -> None:
        super().__init__(name="jobs", daemon=True)
        self._jobs, self._changes, self._settings = jobs, changes, settings
        self._process, self._giving_up, self._stopping = TrainingProcess(), threading.Event(), threading.Event()
        jobs.fail_unfinished(STOPPED)

    def give_up(self) -> None:
        """Jobs fail from now on, so that those who wait for them get an answer."""
        self._giving_up.set()

    def stop(self) -> None:
        self._giving_up.set()
        self._stopping.set()
        self.join()
        self._process.stop()
        self._jobs.fail_unfinished(STOPPED)

    def run(self) -> None:
        while not self._stopping.wait(IDLE_POLL_S):
            try:
                if self._giving_up.is_set():
                    self._jobs.fail_unfinished(STOPPED)
                self._end_cancelled()
                for job_id, plan in self._jobs.unfinished()[:1]:
                    self._end(job_id, self._outcome(job_id, plan))
            except FileError as error:
                log.error("%s", error)
                self._stopping.wait(1)
            except Exception:  # Without this thread, every later job would wait for ever.
                log.exception("The job queue failed unexpectedly.")
                self._stopping.wait(1)

    def _outcome(self, job_id: str, plan: dict[str, Any]) -> dict[str, Any]:
        try:
            self._jobs.update(job_id, state="running")
            return self._train(job_id, plan["order"]) or self._store(plan)
        except TreekilnError as error:
            self._process.stop()
            return error.as_json()
        except Exception:  # Whatever went wrong, the job must end and the queue move on.
            self._process.stop()
            log.exception("A training job failed unexpectedly.")
            return JobError("Training failed unexpectedly. The server's log has the cause.").as_json()

    def _train(self, job_id: str, order: dict[str, Any]) -> dict[str, Any]:
        """Return the error as JSON, or {} once the model is written."""
        stated = self._settings.max_job_mb
        budget = stated * MIB if stated else self._process.memory_bytes() + FREE_SHARE * free_bytes()
        # Only the settings name a cluster: a caller who could would have the server run whatever that one sends.
        order = order | {"arguments": order["arguments"] | {"cluster": self._settings.cluster}}
        for message in self._process.run(order):
            if message is not None and "progress" not in message:
                return message
            if message is not None:
                self._jobs.update(job_id, **message)
            if self._process.memory_bytes() > budget:
                cure = "Train on fewer rows or columns, or give the server more memory."
                raise LimitError(f"The job needs more than the {budget / MIB:,.0f} MiB that it may use. {cure}")
            if self._giving_up.is_set():
                raise JobError(f"{STOPPED} Send it again.")
            if job_id in self._end_cancelled(but=job_id):
                raise CancelledError
        raise self._process.cause_of_death()

    def _end_cancelled(self, but: str | None = None) -> list[str]:
        cancelled = self._jobs.cancelled()
        for job_id in cancelled:
            if job_id != but:
                self._end(job_id, CancelledError().as_json())
        return cancelled

    def _store(self, plan: dict[str, Any]) -> dict[str, Any]:
        content, refusal = read_file(plan["order"]["model"]), {}
        try:
            entry, version = self._changes.add(plan["name"], content, plan["promote"], plan["force"])
        except ConflictError as error:  # A refused promotion must not cost the trained model.
            entry, version = self._changes.add(plan["name"], content)
            refusal = error.as_json() | {"error": f"Stored as version {version.number}, but not promoted. {error}"}
        return {
            "version": version.number,
            "live": entry.aliases[LIVE],
            "metrics": version.summary["metrics"],
            "report": version.summary["report"],
            **refusal,
        }

    def _end(self, job_id: str, outcome: dict[str, Any]) -> None:
        code = outcome.get("code")
        state = "succeeded" if code is None else "cancelled" if code == CancelledError.code else "failed"
        self._jobs.update(job_id, state=state, **outcome)
        log.info("Job %s %s.", job_id, state, extra={"fields": {"job": job_id, "state": state, "code": code}})

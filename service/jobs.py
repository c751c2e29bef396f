"""The record of training jobs, which all of a server's processes share and which outlives them. Methods may block."""

import json
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from treekiln.core.errors import ConflictError, NotFoundError, quote
from treekiln.service.database import Database
from treekiln.service.errors import BusyError, JobError
from treekiln.service.store import Store, now

MAX_ENDED_JOBS = 1000
ABANDONED_S = 600
ENDED = ("succeeded", "failed", "cancelled")

Status = dict[str, Any]


class Jobs:
    def __init__(self, store: Store, max_unfinished: int) -> None:
        self._store, self._max_unfinished = store, max_unfinished
        self._database = Database(store.folder / "jobs.sqlite")
        # `plan` is what to train, until the job has ended.
        columns = "number INTEGER PRIMARY KEY, id TEXT UNIQUE, status TEXT, plan TEXT, is_cancelled INTEGER DEFAULT 0"
        self._database.query(f"CREATE TABLE IF NOT EXISTS jobs ({columns})")
        # Apart from the status, which would otherwise be many times as long in every reply.
        self._database.query("CREATE TABLE IF NOT EXISTS curves (id TEXT PRIMARY KEY, stages TEXT)")

    def all(self) -> list[Status]:
        return [
            json.loads(status) for (status,) in self._database.query("SELECT status FROM jobs ORDER BY number DESC")
        ]

    def get(self, job_id: str) -> Status:
        for (status,) in self._database.query("SELECT status FROM jobs WHERE id = ?", job_id):
            return dict(json.loads(status))
        raise NotFoundError(f"There is no job {quote(job_id)}. GET /train lists the last {MAX_ENDED_JOBS}.")

    def curves(self, job_id: str) -> list[dict[str, Any]]:
        self.get(job_id)
        rows = self._database.query("SELECT stages FROM curves WHERE id = ?", job_id)
        return list(json.loads(rows[0][0])) if rows else []

    def new_table(self) -> Path:
        """Where to put a job's table. Uploads in progress have their place in the queue too."""
        with self._database.transaction():  # It keeps other workers from taking the same place.
            self._clear_abandoned()
            self._check_room(sum(not path.suffix for path in self._store.uploads.iterdir()))
            path = self._store.uploads / secrets.token_hex(8)
            path.touch()
        return path

    def submit(self, table: Path, name: str, plan: dict[str, Any]) -> Status:
        status = {"id": table.name, "state": "queued", "name": name, "created": now()}
        with self._database.transaction():
            self._check_room(len(self.unfinished()))
            self._database.query(
                "INSERT INTO jobs (id, status, plan) VALUES (?, ?, ?)", table.name, json.dumps(status), json.dumps(plan)
            )
            self._database.query(
                "DELETE FROM jobs WHERE plan IS NULL AND number <= last_insert_rowid() - ?", MAX_ENDED_JOBS
            )
            self._database.query("DELETE FROM curves WHERE id NOT IN (SELECT id FROM jobs)")
        return status

    def unfinished(self) -> list[tuple[str, dict[str, Any]]]:
        rows = self._database.query("SELECT id, plan FROM jobs WHERE plan IS NOT NULL ORDER BY number")
        return [(job_id, json.loads(plan)) for job_id, plan in rows]

    def update(self, job_id: str, curves: list[dict[str, Any]] | None = None, **fields: Any) -> None:
        """A job that has ended stays as it is."""
        if has_ended := fields.get("state") in ENDED:
            for path in self._store.uploads.glob(f"{job_id}*"):  # First, since a full disk may be why it ended.
                path.unlink(missing_ok=True)
        with self._database.transaction():
            status = json.dumps(self.get(job_id) | fields)
            statement = "UPDATE jobs SET status = ?, plan = iif(?, NULL, plan) WHERE id = ? AND plan IS NOT NULL"
            self._database.query(statement, status, has_ended, job_id)
            if curves:
                self._database.query("REPLACE INTO curves VALUES (?, ?)", job_id, json.dumps(curves))

    def cancel(self, job_id: str) -> None:
        """A running job ends when the runner notices."""
        with self._database.transaction():
            state = self.get(job_id)["state"]
            self._database.query("UPDATE jobs SET is_cancelled = 1 WHERE id = ?", job_id)
        if state in ("succeeded", "failed"):
            raise too_late_to_cancel(state)

    def cancelled(self) -> list[str]:
        return [
            job_id for (job_id,) in self._database.query("SELECT id FROM jobs WHERE is_cancelled AND plan IS NOT NULL")
        ]

    def fail_unfinished(self, reason: str) -> None:
        for job_id, _ in self.unfinished():
            self.update(job_id, state="failed", **JobError(f"{reason} Send it again.").as_json())

    def _clear_abandoned(self) -> None:
        """A worker that is killed during an upload leaves its table, which would keep a place for ever."""
        in_use = dict(self.unfinished())
        for path in self._store.uploads.iterdir():
            with suppress(FileNotFoundError):
                if path.stem not in in_use and time.time() - path.stat().st_mtime > ABANDONED_S:
                    path.unlink()

    def _check_room(self, n_unfinished: int) -> None:
        if n_unfinished >= self._max_unfinished:
            raise BusyError(f"{n_unfinished} jobs are unfinished. Retry later, or raise --max-queued-jobs.")


def too_late_to_cancel(state: str) -> ConflictError:
    return ConflictError(f"The job has already {state}, so there is nothing to cancel.")

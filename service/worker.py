"""The training process: it reads an order per line, and answers with lines of progress and then of the result."""

import os
import queue
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from treekiln.core.errors import DataError, LimitError, TreekilnError
from treekiln.core.files import read_file
from treekiln.core.progress import Progress
from treekiln.training import train

NICENESS = 19  # Predictions come first.
PROGRESS_INTERVAL_S = 0.05


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then ends this process.
    os.nice(NICENESS)
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's print must not pass for an answer.
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_relay_orders, args=(orders,), daemon=True).start()
    while True:
        try:
            _train(orjson.loads(orders.get()), answers)
            _send(answers, {})
        except TreekilnError as error:
            _send(answers, error.as_json())
        except MemoryError:
            _send(answers, LimitError("The table does not fit in memory. Train on fewer rows.").as_json())


def _relay_orders(orders: queue.SimpleQueue[bytes]) -> None:
    with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as lines:
        for line in lines:
            orders.put(line)
    os._exit(0)  # The server is gone, perhaps killed, and nobody waits for the model.


def _train(order: dict[str, Any], answers: BinaryIO) -> None:
    last_sent, last_stage = 0.0, ""

    def report(progress: Progress) -> None:
        nonlocal last_sent, last_stage
        is_news = progress.stage != last_stage or progress.round == progress.max_rounds
        if is_news or time.monotonic() - last_sent >= PROGRESS_INTERVAL_S:
            last_sent, last_stage = time.monotonic(), progress.stage
            _send(answers, {"progress": progress._asdict()})

    table = _json_rows(order["table"], order["columns"]) if order["is_json"] else Path(order["table"])
    train(table, on_progress=report, **order["arguments"]).save(order["model"])


def _json_rows(path: str, columns: list[str] | None) -> list[Any]:
    body = read_file(path)
    rows: list[Any] = orjson.loads(body[body.index(b"{") :])["rows"]
    if columns is None:
        return rows
    for index, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != len(columns):
            raise DataError(f"Row {index} is not a list of {len(columns)} values. Give one per column.", row=index)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _send(answers: BinaryIO, message: dict[str, Any]) -> None:
    answers.write(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))


if __name__ == "__main__":
    main()

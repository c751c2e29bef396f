"""The training process: it reads an order per line, and answers with lines of progress and then of the result."""

import logging
import os
import queue
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from treekiln.core.errors import LimitError, TreekilnError
from treekiln.core.files import read_file
from treekiln.core.progress import Progress
from treekiln.service.background import enter_background
from treekiln.service.columns import rows_of_split
from treekiln.service.curves import Curves
from treekiln.training import train

PROGRESS_INTERVAL_S = 0.1
_REPORTED = ("stage", "round", "max_rounds", "valid_loss")


def main() -> None:
    enter_background()
    answers = os.fdopen(os.dup(sys.stdin.fileno()), "wb", buffering=0)  # Standard input is a socket.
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
        except Exception:  # Python's own report would quote the exception's message, and with it a value.
            logging.getLogger("treekiln").exception("Training failed unexpectedly.")
            os._exit(1)


def _relay_orders(orders: queue.SimpleQueue[bytes]) -> None:
    with suppress(ConnectionError), os.fdopen(os.dup(sys.stdin.fileno()), "rb") as lines:
        for line in lines:
            orders.put(line)
    os._exit(0)  # The server is gone, perhaps killed, and nobody waits for the model.


def _train(order: dict[str, Any], answers: BinaryIO) -> None:
    last_sent, latest, curves = 0.0, Progress(""), Curves()

    def send_progress() -> None:
        _send(answers, {"progress": {name: getattr(latest, name) for name in _REPORTED}, "curves": curves.stages})

    def report(progress: Progress) -> None:
        nonlocal last_sent, latest
        curves.note(progress)
        is_news = progress.stage != latest.stage or progress.round == progress.max_rounds
        latest = progress._replace(train_loss=None)  # That function would keep a finished stage's memory.
        if is_news or time.monotonic() - last_sent >= PROGRESS_INTERVAL_S:
            last_sent = time.monotonic()
            send_progress()

    table = _json_rows(order["table"], order["columns"]) if order["is_json"] else Path(order["table"])
    model = train(table, callback=report, **order["arguments"])
    send_progress()
    model.save(order["model"])


def _json_rows(path: str, columns: list[str] | None) -> list[Any]:
    body = read_file(path)
    return rows_of_split(columns, orjson.loads(body[body.index(b"{") :])["rows"])


def _send(answers: BinaryIO, message: dict[str, Any]) -> None:
    with suppress(ConnectionError):  # The server is gone, and `_relay_orders` is ending this process.
        answers.write(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))


if __name__ == "__main__":
    main()

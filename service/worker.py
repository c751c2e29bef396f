"""One of the further processes of `--workers N`. Its briefing is the first line of its standard input."""

import os
import signal
import sys
import threading
from typing import BinaryIO

import orjson

from treekiln.service.server import serve_as_worker


def _follow_the_first_to_its_end(orders: BinaryIO) -> None:
    orders.read()
    os.kill(os.getpid(), signal.SIGKILL)  # It was killed, and its lock on the store is gone.


if __name__ == "__main__":
    orders = os.fdopen(os.dup(sys.stdin.fileno()), "rb", buffering=0)
    briefing = orjson.loads(orders.readline())
    threading.Thread(target=_follow_the_first_to_its_end, args=(orders,), daemon=True).start()
    serve_as_worker(briefing)

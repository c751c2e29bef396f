"""What the server's helper processes share: they give way to it."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from treekiln.service.logs import start_logging

NICENESS = 10  # Predictions come first, but a busy machine still leaves a helper a tenth of a core.


def enter_background() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # These are for the server, which then ends this process.
        signal.signal(number, signal.SIG_IGN)
    os.nice(NICENESS)
    with suppress(OSError):  # Linux then ends this process first when memory runs out.
        Path("/proc/self/oom_score_adj").write_text("1000")
    start_logging("auto")

"""Feed generated inputs to a target, within caps on time and memory. docs/model-file.md has the command."""

import faulthandler
import itertools
import os
import random
import resource
import sys
import time
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

MINUTES = float(os.environ.get("TREEKILN_FUZZ_MINUTES", "0"))  # of CPU time for each target
SEED = os.environ.get("TREEKILN_FUZZ_SEED", "0")
MAX_CPU_SECONDS, MAX_BYTES = 10, 2 << 30  # for one input
HANG_SECONDS = 600


def run_campaign(generate, attempt, n_quick, folder):
    """`generate(rng)` gives an input's bytes. `attempt(input)` raises, or names the outcome. Return their counts.

    `folder` gets the first input of each kind of failure and, in case the process dies, the latest input.
    """
    outcomes, failures, started = Counter(), {}, time.process_time()
    with _memory_cap(), suppress(KeyboardInterrupt) if MINUTES else nullcontext():  # Ctrl-C ends a long run early.
        for number in itertools.count() if MINUTES else range(n_quick):
            if MINUTES and time.process_time() - started > 60 * MINUTES:
                break
            content = generate(random.Random(f"{SEED} {number}"))
            (folder / "latest").write_bytes(content)
            try:
                outcomes[_within_time(attempt, content)] += 1
            except Exception as error:
                outcomes["failed"] += 1
                if (kind := _kind_of(error)) not in failures:
                    failures[kind] = path = (folder / "latest").rename(folder / f"input-{number}")
                    print(path, *traceback.format_exception(error, limit=-6), flush=True)
    print(f"{outcomes.total()} inputs in {(time.process_time() - started) / 60:.1f} CPU minutes: {dict(outcomes)}")
    assert not failures
    return outcomes


def _within_time(attempt, content):
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)  # No signal interrupts a kernel.
    try:
        for _ in range(2):  # The first try may have compiled kernels.
            started = time.process_time()
            outcome = attempt(content)
            if (seconds := time.process_time() - started) < MAX_CPU_SECONDS:
                return outcome
    finally:
        faulthandler.cancel_dump_traceback_later()
    raise TimeoutError(f"{seconds:.0f} s")


def _kind_of(error):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "site-packages" not in frame.filename][-1]
    return f"{type(error).__name__} at {Path(ours.filename).name}:{ours.lineno}"


@contextmanager
def _memory_cap():
    """Beyond it, allocations raise MemoryError. Only Linux enforces one."""
    if sys.platform != "linux":
        yield
        return
    limits, data_pages = resource.getrlimit(resource.RLIMIT_DATA), Path("/proc/self/statm").read_text().split()[5]
    resource.setrlimit(resource.RLIMIT_DATA, (int(data_pages) * resource.getpagesize() + MAX_BYTES, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)

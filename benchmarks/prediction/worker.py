"""Time one library on one model, in a process of its own: a request per line in, an answer per line out."""

import functools
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from contenders import CONTENDERS, Unsupported

MAX_CALLS = 2000  # Each gets other rows.
MIN_SECONDS, LONG_SECONDS = 0.02, 0.1
CHECKED_ROWS = 1000


@functools.lru_cache(1)
def table(path, form):
    if form == "pandas":
        import pandas as pd

        return pd.read_parquet(path / "rows.parquet").copy()
    if form == "polars":
        import polars as pl

        return pl.read_parquet(path / "rows.parquet").rechunk()
    return np.load(path / "rows.npy").astype(form.split()[0], order="C")


@functools.lru_cache(1)
def batches(path, form, size):
    rows = table(path, form)
    starts = range(0, min(len(rows), size * (MAX_CALLS if form.startswith("float") else MAX_CALLS // 10)), size)
    parts = [rows[start : start + size] for start in starts]
    return [np.asfortranarray(part) for part in parts] if form.endswith("F") else parts


def measure(predict, calls):
    """Seconds per call, and the first rows' last output."""
    start = time.perf_counter()
    first = predict(calls[0])
    seconds = time.perf_counter() - start
    values = np.asarray(first).reshape(len(calls[0]), -1)[:CHECKED_ROWS, -1].tolist()
    if seconds > LONG_SECONDS and len(calls) == 1:  # The smaller batches have warmed it up.
        return {"seconds": seconds, "values": values}
    n_calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < MIN_SECONDS:
        group = [calls[(n_calls + 1 + index) % len(calls)] for index in range(max(1, n_calls // 4))]
        for rows in group:
            predict(rows)
        n_calls += len(group)
    return {"seconds": elapsed / n_calls, "values": values}


def main(name, path, threads):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # The libraries print.
    try:
        predict = CONTENDERS[name][0](path, threads)
    except Unsupported as reason:
        print(json.dumps({"unsupported": str(reason)}), file=answers)
        return
    print("{}", file=answers)
    for line in sys.stdin:
        print(json.dumps(measure(predict, batches(path, *json.loads(line)))), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))

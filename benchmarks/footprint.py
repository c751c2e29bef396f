"""A new process's time to its first prediction, and the memory that `treekiln predict` needs for a long file."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from common import make_classification, print_machine

import treekiln as tk

N_ROWS, PART_ROWS = 10_000_000, 100_000
FIRST_PREDICTION = "import numpy, treekiln; treekiln.load('model.tkm').predict(numpy.zeros((1, 28)))"
# A child's peak memory starts from its parent's, so a small process stands between.
PEAK_OF = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(resource.getrusage(-1)[2])"


def timed(*command, **variables):
    start = time.perf_counter()
    result = subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True)
    return time.perf_counter() - start, result.stdout


def main():
    X, y = make_classification(PART_ROWS, 28, seed=1)
    tk.train(X, y, n_estimators=500, max_leaves=63).save("model.tkm")
    cold, *warm = (timed(sys.executable, "-c", FIRST_PREDICTION, NUMBA_CACHE_DIR="cache")[0] for _ in range(6))
    print(f"First prediction: {min(warm):.2f} s with a warm kernel cache, {cold:.1f} s with an empty one")

    part = pa.table(list(X.round(3).T), [f"f{column}" for column in range(28)])
    for name, writer_type in (("rows.csv", pyarrow.csv.CSVWriter), ("rows.parquet", pyarrow.parquet.ParquetWriter)):
        with writer_type(name, part.schema) as writer:
            for _ in range(N_ROWS // PART_ROWS):
                writer.write_table(part)
        command = [Path(sys.executable).with_name("treekiln"), "predict", "model.tkm", name, "--out", os.devnull]
        seconds, kilobytes = timed(sys.executable, "-c", PEAK_OF, *command)
        size = f"{N_ROWS:,} rows, {Path(name).stat().st_size / 1e6:,.0f} MB"
        print(f"treekiln predict {name} ({size}): {seconds:.1f} s, peak memory {int(kilobytes) * 1024 / 1e6:.0f} MB")
        Path(name).unlink()


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()

"""What training costs besides its rounds: starting up, the trip through `/train`, serial work, and memory."""

import argparse
import cProfile
import os
import pstats
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from common import best_times, make_classification, print_machine
from footprint import PEAK_OF, timed

import treekiln as tk

COMMAND = Path(sys.executable).with_name("treekiln")
FIRST_TRAINING = "import numpy, treekiln; X = numpy.random.rand(2000, 20); treekiln.train(X[:, 1:], X[:, 0] > X[:, 1])"
PART_ROWS = 500_000


def as_table(X, y):
    return pa.table([*X.T, y], [*(f"f{column}" for column in range(X.shape[1])), "y"])


def start_up():
    cold, *warm = (timed(sys.executable, "-c", FIRST_TRAINING, NUMBA_CACHE_DIR="cache")[0] for _ in range(4))
    print(f"A new process trains 2k x 20 in {min(warm):.2f} s, and in {cold:.0f} s with an empty kernel cache")


def service():
    pyarrow.csv.write_csv(as_table(*make_classification(2000, 20, seed=1)), "small.csv")
    with subprocess.Popen(
        [COMMAND, "serve", "--port", "0"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as server:
        url = next(filter(None, map(partial(re.search, rb"http://[\d.]+:\d+"), server.stdout)))[0].decode()
        with httpx.Client(base_url=url, timeout=None, trust_env=False) as client:
            route, body = "/train?name=m&target=y&n_estimators=100&wait=true", Path("small.csv").read_bytes()
            contenders = {
                "http": lambda: client.post(route, content=body).raise_for_status(),
                "python": partial(tk.train, "small.csv", target="y", n_estimators=100),
            }
            seconds = best_times(contenders, 6)[0]
        server.terminate()
    print(f"/train adds {seconds['http'] - seconds['python']:.2f} s to a job of {seconds['python']:.2f} s")


def scaling():
    X, y = make_classification(10_000_000, 28, seed=1)
    train = partial(tk.train, n_estimators=100, threads=1)
    train(X[:1000], y[:1000])
    profile, start = cProfile.Profile(), time.perf_counter()
    profile.runcall(train, X, y)
    whole = time.perf_counter() - start
    shared = pstats.Stats(profile).get_stats_profile().func_profiles["run_on_threads"].cumtime
    tenth = best_times({"tenth": partial(train, X[:1_000_000], y[:1_000_000])}, 1)[0]["tenth"]
    print(f"10M x 28 takes {whole:.0f} s on one thread, {whole / tenth:.1f}x the time of 1M x 28")
    print(f"{1 - shared / whole:.1%} of that is spent outside the calls that threads share")


def long_file():
    with pyarrow.parquet.ParquetWriter(
        "long.parquet", as_table(*make_classification(9, 28, 0)).schema, use_dictionary=False
    ) as writer:
        part = as_table(*make_classification(PART_ROWS, 28, seed=1))
        for _ in range(50_000_000 // PART_ROWS):
            writer.write_table(part)
    command = [COMMAND, "train", "long.parquet", "--target", "y", "--n-estimators", "10", "--out", "model.tkm"]
    seconds, output = timed(sys.executable, "-c", PEAK_OF, *command)
    size, peak = Path("long.parquet").stat().st_size / 1e9, int(output.split()[-1]) * 1024 / 1e9
    print(f"Ten rounds on 50M x 28 from Parquet ({size:.1f} GB): {seconds:.0f} s, peak memory {peak:.2f} GB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start_up, service, scaling, long_file)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    names = parser.parse_args().parts
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in names:
            parts[name]()

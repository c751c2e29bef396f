"""What a user waits for, through each interface, beside Polars and LightGBM. Both have all of the machine's threads.

A command's peer is `everyday_peer.py` in a new process. A request's peer is the same work with no server around it.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import everyday_peer as peer
import httpx
import lightgbm
import numpy as np
import polars as pl
from common import best_times, print_header, print_machine, print_row
from serving.servers import BIN, running
from sklearn.datasets import dump_svmlight_file

import treekiln as tk

MAX_ROWS = {"explain": 10_000, "xlsx": 10_000}
FORMATS = ("csv.gz", "parquet", "jsonl", "xlsx")


def make_table(n_rows):
    rng = np.random.default_rng(n_rows)
    X = rng.gamma(2, 30, (n_rows, len(peer.NUMBERS))).round(2)
    codes = {name: rng.integers(0, len(names), n_rows) for name, names in peer.CATEGORIES.items()}
    signal = np.log1p(X[:, :6]).sum(1) * np.cos(X[:, 6] / 40) / 10 + sum(np.sin(each) for each in codes.values())
    columns = dict(zip(peer.NUMBERS, np.where(rng.random(X.shape) < 0.03, np.nan, X).T, strict=True))
    columns |= {name: np.array(peer.CATEGORIES[name])[each] for name, each in codes.items()}
    return pl.DataFrame(columns | {"y": 1 * (signal + rng.logistic(size=n_rows) > 0)}).fill_nan(None)


def write_files(table):
    table.write_csv("t.csv")
    table.write_parquet("t.parquet")
    table.write_ndjson("t.jsonl")
    table[: MAX_ROWS["explain"]].write_csv("explain.csv")
    table[: MAX_ROWS["xlsx"]].to_pandas().to_excel("t.xlsx", index=False)
    Path("t.csv.gz").write_bytes(gzip.compress(Path("t.csv").read_bytes(), 6))
    X, y = peer.read("t.csv")
    dump_svmlight_file(np.nan_to_num(X), y, "t.svm")


def in_python(ours, theirs):
    imported = tk.load("peer.txt")
    return {
        "train": (partial(tk.train, "t.csv", target="y", n_estimators=100), partial(peer.train, "t.csv")),
        "predict": (partial(ours.predict, "t.csv"), partial(peer.predict, theirs, "t.csv")),
        "explain": (
            partial(ours.explain, "explain.csv"),
            partial(peer.predict, theirs, "explain.csv", pred_contrib=True),
        ),
        "evaluate": (partial(tk.evaluate, ours, "t.csv"), partial(peer.evaluate, theirs, "t.csv")),
        **{
            f"predict from {form}": (partial(ours.predict, f"t.{form}"), partial(peer.predict, theirs, f"t.{form}"))
            for form in FORMATS
        },
        "predict from LIBSVM": (partial(imported.predict, "t.svm"), partial(peer.predict, theirs, "t.svm")),
        "save": (partial(ours.save, "out"), partial(theirs.save_model, "out")),
        "load": (partial(tk.load, "ours.tkm"), partial(lightgbm.Booster, model_file="peer.txt")),
        "load LightGBM's file": (partial(tk.load, "peer.txt"), partial(lightgbm.Booster, model_file="peer.txt")),
    }


def as_commands():
    def pair(job, data, *arguments):
        commands = [BIN / "treekiln", *arguments], [sys.executable, peer.__file__, job, "peer.txt", data, "out"]
        return [partial(subprocess.run, each, check=True, capture_output=True) for each in commands]

    return {
        "train": pair("train", "t.csv", "train", "t.csv", "--target", "y", "--n-estimators", "100", "--out", "out"),
        "predict": pair("predict", "t.csv", "predict", "ours.tkm", "t.csv", "--out", "out"),
        "explain": pair("explain", "explain.csv", "predict", "ours.tkm", "explain.csv", "--explain", "--out", "out"),
        "evaluate": pair("evaluate", "t.csv", "evaluate", "ours.tkm", "t.csv"),
    }


def over_http(client, python):
    def post(route, file):
        return lambda: client.post(route, content=Path(file).read_bytes()).raise_for_status()

    routes = {
        "train": post("/train?name=new&target=y&n_estimators=100&wait=true", "t.csv"),
        "predict": post("/predict?model=m", "t.csv"),
        "explain": post("/explain?model=m", "explain.csv"),
    }
    return {job: (request, python[job][1]) for job, request in routes.items()}


def measure(n_rows, repeats, interfaces):
    write_files(make_table(n_rows))
    ours, theirs = tk.train("t.csv", target="y", n_estimators=100), peer.train("t.csv")
    ours.save("ours.tkm")
    theirs.save_model("peer.txt")
    with running("treekiln", {"m": Path("ours.tkm").resolve()}, os.sched_getaffinity(0)) as server:
        python, client = in_python(ours, theirs), httpx.Client(base_url=server.url, timeout=600, trust_env=False)
        jobs = {"Python": python, "command": as_commands(), "HTTP": over_http(client, python)}
        return {
            (job, interface): list(best_times(dict(enumerate(pair)), repeats)[0].values())
            for interface in interfaces
            for job, pair in jobs[interface].items()
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 300_000])
    parser.add_argument("--interfaces", nargs="+", default=["Python", "command", "HTTP"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        results = [measure(n_rows, options.repeats, options.interfaces) for n_rows in options.rows]
    print_header("job", "through", *(f"{n_rows:,} rows: ms, and ratio" for n_rows in options.rows))
    for key in results[0]:
        print_row(*key, *(f"{1e3 * each[key][0]:,.1f}, {each[key][1] / each[key][0]:.1f}x" for each in results))

"""Reading a long CSV file for training, beside the bare `pyarrow.csv.read_csv` that our reader is built on.

Ours goes from the path to all that the trainer is given: kinds inferred, categories and dates encoded, labels checked.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from common import best_times, make_classification, print_header, print_machine, print_row

from treekiln.training import Job

PART_ROWS = 100_000


def numbers(part):
    X, y = make_classification(PART_ROWS, 28, seed=part)
    return pa.table({f"x{at}": column for at, column in enumerate(X.T)} | {"y": y})


def mixed(part):
    """Quoted text, dates, whole numbers, prices and gaps, as a database exports them."""
    rng = np.random.default_rng(part)
    columns = {"ordered": np.datetime64("2020-01-01T00:00:00") + rng.integers(0, 10**8, PART_ROWS)}
    for at, size in enumerate([3, 12, 50, 400, 20_000]):
        columns[f"name{at}"] = pa.array([f"name, no. {n}" for n in range(size)]).take(rng.integers(0, size, PART_ROWS))
    columns |= {f"count{at}": rng.poisson(10**at, PART_ROWS) for at in range(6)}
    for at in range(8):
        columns[f"price{at}"] = pa.array(rng.lognormal(3, 1, PART_ROWS).round(2), mask=rng.random(PART_ROWS) < 0.05)
    return pa.table(columns | {"y": rng.choice(["yes", "no"], PART_ROWS)})


def mixed_with_an_id(part):
    return mixed(part).add_column(0, "id", [[f"order-{part}-{row}" for row in range(PART_ROWS)]])


def write(make, path, n_bytes):
    with path.open("wb") as file:
        part = 0
        while file.tell() < n_bytes:
            pyarrow.csv.write_csv(make(part), file, pyarrow.csv.WriteOptions(include_header=part == 0))
            part += 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_machine()
    print_header("table", "MB", "pyarrow, s", "treekiln, s", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        for make in (numbers, mixed, mixed_with_an_id):
            write(make, path := Path(folder) / "table.csv", options.megabytes * 10**6)
            readers = {
                "bare": lambda path=path: len(pyarrow.csv.read_csv(path)),
                "ours": lambda path=path: len(Job(path, target="y").rows.target),
            }
            seconds, n_rows = best_times(readers, options.repeats)
            assert n_rows["bare"] == n_rows["ours"]
            figures = (f"{each:.2f}" for each in (*seconds.values(), seconds["ours"] / seconds["bare"]))
            print_row(make.__name__.replace("_", " "), path.stat().st_size // 10**6, *figures)

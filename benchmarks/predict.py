"""Prediction time beside the fastest other engine, on the same models. Every cell checks its predictions."""

import argparse
import itertools
import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from common import print_machine
from prediction import models, report
from prediction.contenders import CONTENDERS

ROOT = Path(__file__).parents[1]
FORMS = ["float64 C", "float32 C", "float64 F", "pandas", "polars"]
BATCHES = [1, 10, 100, 1000, 100_000]
OUT_OF_RACE = 1.6  # A peer this many times slower than the best is not timed again in that cell.
HOPELESS = 2  # Nor is it given 100,000 rows, if it was this much slower on 1,000.


class Worker:
    def __init__(self, name, path, threads, stack):
        python = ROOT / CONTENDERS[name][1] / "bin" / "python"
        command = [python, Path(__file__).parent / "prediction" / "worker.py", name, path, str(threads)]
        variables = os.environ | {"OMP_NUM_THREADS": str(threads), "POLARS_MAX_THREADS": str(threads)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = stack.enter_context(subprocess.Popen(command, env=variables, **pipes))
        self.takes_part = "unsupported" not in json.loads(self._process.stdout.readline())

    def measure(self, form, batch):
        print(json.dumps([form, batch]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


def race(workers, form, batch, rounds, truth):
    """The contenders take turns, so that drift in the machine's speed hits all alike. Each keeps its best time."""
    answers = {name: worker.measure(form, batch) for name, worker in workers.items()}
    check({name: answer["values"] for name, answer in answers.items()}, truth)
    seconds = {name: answer["seconds"] for name, answer in answers.items()}
    for _ in range(rounds - 1):
        for name, worker in workers.items():
            if name == "treekiln" or seconds[name] < OUT_OF_RACE * report.fastest_peer(seconds)[1]:
                seconds[name] = min(seconds[name], worker.measure(form, batch)["seconds"])
    return seconds


def check(values, truth):
    """Libraries that compute in float32 round more, and ONNX's rounded thresholds can send a rare row astray."""
    np.testing.assert_allclose(values["treekiln"], truth, rtol=2e-5, atol=1e-12)
    for name, each in values.items():
        astray = ~np.isclose(each, truth, rtol=1e-3, atol=1e-5)
        assert astray.sum() <= 1 + len(truth) // 50, f"{name} predicts something else"


def run_model(name, threads, options):
    path = ROOT / "build" / "models" / name
    models.prepare(name, path)
    with ExitStack() as stack:
        workers = {
            each: Worker(each, path, threads, stack) for each in CONTENDERS if f"{name}:{each}" not in options.skip
        }
        workers = {each: worker for each, worker in workers.items() if worker.takes_part}
        for form in options.forms if threads == options.threads[0] else options.forms[:1]:
            racing = workers
            for batch in options.batches:
                truth = workers["own library"].measure(form, min(batch, 1000))["values"]
                seconds = race(racing, form, batch, options.rounds, truth)
                yield {"model": name, "threads": threads, "form": form, "batch": batch, "seconds": seconds}
                if batch == 1000:
                    limit = HOPELESS * report.fastest_peer(seconds)[1]
                    racing = {each: workers[each] for each in workers if seconds[each] < limit or each == "treekiln"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(models.MODELS), choices=models.MODELS)
    parser.add_argument("--forms", nargs="+", default=FORMS, choices=FORMS)
    parser.add_argument("--batches", nargs="+", type=int, default=BATCHES)
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, os.cpu_count()}))
    parser.add_argument("--skip", nargs="+", default=[], metavar="MODEL:PEER")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cells", type=Path, default=ROOT / "build" / "predict.json", help="gets every time")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    options = parser.parse_args()
    print_machine()
    cells = []
    for model, n_threads in itertools.product(options.models, options.threads):
        cells += run_model(model, n_threads, options)
        options.cells.write_text(json.dumps(cells))
    report.print_tables(cells)
    if options.chart:
        report.draw_chart(cells, options.chart)

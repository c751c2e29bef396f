"""Training beside the fastest other library: from the in-memory table to the finished model, binning included."""

import argparse
import ctypes
import gc
import itertools
import json
import re
import time
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from common import make_classification, print_machine
from losses import LOSSES
from public_tables import Part
from training import report
from training.contenders import Setting, peers_for, train_ours
from training.tables import TABLES

HEAT_ROUNDS = (1, 7)
OUT_OF_RACE = 1.15  # A peer whose heats promise this many times the best time does not run in full.
SHORT_S, MAX_REPEATS = 4.0, 5  # Short runs are repeated to fill about this time.
SMALL_ROWS = 25_000  # A smaller table's losses are averaged over seeds.


class Run(NamedTuple):
    seconds: float
    megabytes: float  # the peak beyond what the process held before
    predict: object


def kilobytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def run(train, *arguments):
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
    before, start = kilobytes("VmRSS"), time.perf_counter()
    predict = train(*arguments)
    return Run(time.perf_counter() - start, (kilobytes("VmHWM") - before) / 1000, predict)


def finalists(peers, part, setting, rounds):
    """Two short runs tell a peer's time before its rounds from its time for each."""
    if len(peers) == 1:
        return peers
    expected, (few, more) = {}, HEAT_ROUNDS
    for name, train in peers.items():
        first, second = (run(train, part, setting, each).seconds for each in HEAT_ROUNDS)
        expected[name] = max(first + (second - first) * (rounds - few) / (more - few), second)
    if min(expected.values()) < SHORT_S / 4:  # Too short to tell, and cheap to run.
        return peers
    return {name: peers[name] for name in peers if expected[name] < OUT_OF_RACE * min(expected.values())}


def race(contenders, part, setting, rounds):
    """The contenders take turns, so that drift in the machine's speed hits all alike. Each keeps its best run."""
    best = {name: run(train, part, setting, rounds) for name, train in contenders.items()}
    for _ in range(min(MAX_REPEATS - 1, int(SHORT_S / sum(each.seconds for each in best.values())))):
        for name, train in contenders.items():
            best[name] = min(best[name], run(train, part, setting, rounds), key=lambda each: each.seconds)
    return best


def measure(name, parts, setting, options):
    (part, test), loss_of = parts[0], next(iter(LOSSES[setting.objective].values()))
    peers = {each: train for each, train in peers_for(part, setting).items() if re.search(options.peers, each)}
    contenders = {"treekiln": train_ours} | finalists(peers, part, setting, options.rounds)
    runs = race(contenders, part, setting, options.rounds)
    peer = min(list(runs)[1:], key=lambda each: runs[each].seconds)
    cell = {"table": name, **setting._asdict(), "peer": peer}
    cell |= {"seconds": {each: run.seconds for each, run in runs.items()}}
    cell |= {"megabytes": {each: run.megabytes for each, run in runs.items()}, "losses": {}}
    for each in ("treekiln", peer):
        losses = [loss_of(test, runs[each].predict(test.X))]
        if setting.threads == options.threads[0]:
            losses += [loss_of(held, contenders[each](own, setting, options.rounds)(held.X)) for own, held in parts[1:]]
        cell["losses"][each] = 1 - mean(losses) if setting.objective == "lambdarank" else mean(losses)
    return cell


def measure_table(name, options):
    make, objective = TABLES[name]
    parts = [make(0)]
    if part_size(parts[0][0]) < SMALL_ROWS * 50 and len(parts[0][0].y) < SMALL_ROWS:
        parts += map(make, range(1, options.seeds))
    for setting in itertools.product([objective], options.growths, options.leaves, options.threads):
        yield measure(name, parts, Setting(*setting), options)


def part_size(part):
    return part.X.shape[0] * part.X.shape[1]


def warm_up():
    """Compile and import outside the timing."""
    part = Part(*make_classification(1000, 4, seed=0), None, None)
    for setting in (Setting("binary", growth, 31, 2) for growth in ("leafwise", "oblivious")):
        for train in (train_ours, *peers_for(part, setting).values()):
            train(part, setting, 1)
    gc.freeze()


if __name__ == "__main__":
    growths = ["leafwise", "depthwise", "oblivious"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=TABLES)
    parser.add_argument("--growths", nargs="+", default=growths, choices=growths)
    parser.add_argument("--leaves", nargs="+", type=int, default=[31, 255])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--peers", default="", help="a pattern for the names of those to run")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5, choices=range(1, 6))
    parser.add_argument("--cells", type=Path, default=Path("build/train.jsonl"), help="keeps each cell for the report")
    parser.add_argument("--report", action="store_true", help="only report the cells kept so far")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    options = parser.parse_args()
    print_machine()
    options.cells.parent.mkdir(exist_ok=True)
    if not options.report:
        warm_up()
        for cell in itertools.chain.from_iterable(measure_table(name, options) for name in options.tables):
            with options.cells.open("a") as file:
                print(json.dumps(cell), file=file)
    cells = report.latest(map(json.loads, options.cells.read_text().splitlines()))
    report.print_tables(cells)
    if options.chart:
        report.draw_chart(cells, options.chart)

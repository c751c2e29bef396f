"""Held-out loss and training time on public tables, beside LightGBM with the same settings. One thread."""

import argparse
from functools import partial

import numpy as np
from common import best_times, print_header, print_machine, print_row
from losses import AUC, LOSSES
from public_tables import catalog, split
from training.contenders import Setting, train_lightgbm, train_ours

ROUNDS, LEAVES = 100, 31
SMALL_ROWS = 15_000  # A smaller table's losses are averaged over all five folds.
# Besides each table's own task: the table, the objective, our parameter and LightGBM's.
MORE = [
    ("fremtpl2_freq", "tweedie", {"tweedie_power": 1.5}, {"tweedie_variance_power": 1.5}),
    ("diamonds", "gamma", {}, {}),
    ("california_housing", "mae", {}, {}),
    ("california_housing", "huber", {"huber_delta": 1e5}, {"alpha": 1e5}),
    ("california_housing", "quantile", {"quantile": 0.9}, {"alpha": 0.9}),
]


def compare(name, objective, ours, theirs):
    losses, scores = LOSSES[objective] | (AUC if name == "amazon_access" else {}), []
    setting = Setting(objective, "leafwise", LEAVES, threads=1)
    for fold in range(5) if catalog()[name]["rows"] < SMALL_ROWS else [4]:
        train, test = split(name, fold)
        contenders = {
            "ours": partial(train_ours, train, setting, ROUNDS, **ours),
            "peer": partial(train_lightgbm, train, setting, ROUNDS, **theirs),
        }
        seconds, predictors = best_times(contenders, repeats=2 if fold == 4 else 1)
        scores.append([[loss(test, predict(test.X)) for predict in predictors.values()] for loss in losses.values()])
    speed = f"{seconds['ours']:.2f} s", f"{seconds['peer'] / seconds['ours']:.1f}x"
    for title, (own, peer) in zip(losses, np.mean(scores, axis=0), strict=True):
        print_row(name, objective, title, f"{own:.5g}", f"{peer:.5g}", f"{own / peer - 1:+.1%}", *speed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(catalog()))
    tables = parser.parse_args().tables
    print_machine()
    print_header("table", "objective", "metric", "treekiln", "LightGBM", "difference", "our time", "speed ratio")
    tasks = [(name, entry["task"].replace("ranking", "lambdarank"), {}, {}) for name, entry in catalog().items()]
    for case in tasks + MORE:
        if case[0] in tables:
            compare(*case)

"""Held-out loss and training time on public tables, beside LightGBM with the same settings. One thread."""

import json
import sys
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
from common import DATA, best_times, print_header, print_machine, print_row
from sklearn.metrics import log_loss, root_mean_squared_error

import treekiln as tk

ROUNDS = 100
SETTINGS = {"max_leaves": 31, "max_bin": 255, "learning_rate": 0.1, "min_samples_leaf": 20, "reg_lambda": 1.0}


def compare(entry):
    X = pd.read_parquet(DATA / entry["file"])
    y, task = X.pop(entry["target"]), entry["task"]
    X = X.astype(
        dict.fromkeys([*entry["categorical_columns"], *X.select_dtypes(exclude=["number", "bool"])], "category")
    )
    y = y.to_numpy() if task == "regression" else pd.factorize(y, sort=True)[0]
    test = np.arange(len(X)) % 5 == 4
    X_train, y_train = X[~test], y[~test]
    params = {"objective": task, "num_class": y.max() + 1 if task == "multiclass" else 1, **SETTINGS}
    contenders = {
        "ours": partial(tk.train, X_train, y_train, objective=task, n_estimators=ROUNDS, threads=1, **SETTINGS),
        "peer": lambda: lightgbm.train(
            {**params, "num_threads": 1, "verbose": -1}, lightgbm.Dataset(X_train, y_train), ROUNDS
        ),
    }
    seconds, models = best_times(contenders, repeats=2)
    metric = root_mean_squared_error if task == "regression" else log_loss
    ours, peer = (metric(y[test], model.predict(X[test])) for model in models.values())
    speed = f"{seconds['peer'] / seconds['ours']:.1f}x"
    print_row(entry["name"], f"{ours:.5g}", f"{peer:.5g}", f"{ours / peer - 1:+.1%}", f"{seconds['ours']:.2f} s", speed)


if __name__ == "__main__":
    if not DATA.exists():
        sys.exit("The public tables are absent. Point TREEKILN_DATA at them; see docs/benchmarks.md.")
    print_machine()
    print_header("table", "treekiln", "LightGBM", "difference", "our time", "speed ratio")
    for entry in json.loads((DATA / "catalog.json").read_text()):
        if entry["task"] in ("binary", "multiclass", "regression") and entry["name"] in (sys.argv[1:] or entry["name"]):
            compare(entry)

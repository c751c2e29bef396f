"""Prediction time beside LightGBM, on one thread. Every cell checks its predictions."""

import argparse
from functools import partial

import lightgbm
import numpy as np
from common import best_times, make_classification, print_header, print_machine, print_row

import treekiln as tk


def predict_all(predict, batches):
    return np.concatenate([predict(batch) for batch in batches])


def compare(n_trees, n_leaves, batch_sizes, repeats):
    X, y = make_classification(100_000, 28, seed=1)
    rows = make_classification(100_000, 28, seed=2)[0].astype(np.float64)
    params = {"objective": "binary", "max_leaves": n_leaves, "learning_rate": 0.1}
    booster = lightgbm.train({**params, "verbose": -1}, lightgbm.Dataset(X, y), n_trees)
    model = tk.load(booster)
    for size in batch_sizes:
        n_rows = min(len(rows), 2000 * size)
        batches = np.split(rows[:n_rows], n_rows // size)
        contenders = {
            "ours": partial(predict_all, partial(model.predict, threads=1), batches),
            "peer": partial(predict_all, partial(booster.predict, num_threads=1), batches),
        }
        seconds, predictions = best_times(contenders, repeats)
        np.testing.assert_allclose(*predictions.values(), rtol=1e-12)
        ours, peer = (f"{seconds[name] / n_rows * 1e6:.2f}" for name in contenders)
        print_row(f"{n_trees} x {n_leaves}", f"{size:,}", ours, peer, f"{seconds['peer'] / seconds['ours']:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["500x63"], help="trees x leaves")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 100, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_machine()
    print_header("trees x leaves", "batch", "treekiln, us per row", "LightGBM", "ratio")
    for shape in options.models:
        compare(*map(int, shape.split("x")), options.batches, options.repeats)

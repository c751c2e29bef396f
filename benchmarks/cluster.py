"""Training on Dask: one worker against two, and against XGBoost and LightGBM on two. Each worker has one thread.

    python benchmarks/cluster.py [--rows 10000000] [--rounds 100] [--leaves 63] [--repeats 2]

The clock runs from a frame that is in the workers' memory, evenly spread, to the finished model. Every contender
first trains on a small frame, so that imports and compilation are not counted.
"""

# ruff: noqa: E402
import argparse
import logging
import sys
from functools import partial

sys.modules["sparse"] = None  # Dask would take the benchmark of that name for a library that it supports.

import dask.dataframe as dd
import lightgbm
import numpy as np
import pandas as pd
import xgboost.dask
from common import best_times, make_classification, print_header, print_machine, print_row
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss

import treekiln as tk

N_FEATURES, N_PARTITIONS, TEST_ROWS, WARM_ROWS = 28, 20, 200_000, 60_000
RATE, BINS, LAMBDA, MIN_ROWS = 0.1, 255, 1.0, 20
EQUAL_LOSS = 0.002  # Losses within this share of each other count as equal.
NAMES = [f"f{at}" for at in range(N_FEATURES)]


def make_partition(n_rows, seed):
    X, y = make_classification(n_rows, N_FEATURES, seed)
    return pd.DataFrame(X, columns=NAMES), pd.Series(y, name="y")


def make_table(client, n_rows):
    """Features and labels as two collections, which every contender takes without a copy."""
    workers = sorted(client.nthreads())
    n_workers = len(workers)
    parts = [
        client.submit(make_partition, n_rows // N_PARTITIONS, seed + 1, workers=[workers[seed % n_workers]], pure=False)
        for seed in range(N_PARTITIONS)
    ]
    table = []
    for side, meta in enumerate(make_partition(0, 0)):
        pieces = [
            client.submit(tuple.__getitem__, part, side, workers=[workers[seed % n_workers]])
            for seed, part in enumerate(parts)
        ]
        wait(pieces)
        table.append(dd.from_delayed(pieces, meta=meta, verify_meta=False))
    return table


def train_ours(client, X, y, rounds, leaves):
    params = {"learning_rate": RATE, "max_bin": BINS, "reg_lambda": LAMBDA, "min_samples_leaf": MIN_ROWS}
    return tk.train(X, y, cluster=client, objective="binary", n_estimators=rounds, max_leaves=leaves, **params).predict


def train_xgboost(client, X, y, rounds, leaves, by_depth):
    params = {"objective": "binary:logistic", "eta": RATE, "lambda": LAMBDA, "max_bin": BINS, "nthread": 1}
    by_leaves = {"grow_policy": "lossguide", "max_leaves": leaves, "max_depth": 0}
    params |= {"max_depth": leaves.bit_length()} if by_depth else by_leaves
    on_loopback = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    table = xgboost.dask.DaskQuantileDMatrix(client, X, y, max_bin=BINS)
    return xgboost.dask.train(client, params, table, rounds, coll_cfg=on_loopback)["booster"].inplace_predict


def train_lightgbm(client, X, y, rounds, leaves, **mode):
    params = {"learning_rate": RATE, "max_bin": BINS, "reg_lambda": LAMBDA, "min_child_samples": MIN_ROWS}
    model = lightgbm.DaskLGBMClassifier(
        client=client, n_estimators=rounds, num_leaves=leaves, verbose=-1, **params, **mode
    )
    return model.fit(X, y).booster_.predict


PEERS = {
    "xgboost.dask, leaf-wise": partial(train_xgboost, by_depth=False),
    "xgboost.dask, by depth": partial(train_xgboost, by_depth=True),
    **{
        f"lightgbm.dask{', quantized' * quantized}, by {layout}": partial(
            train_lightgbm, tree_learner="data", use_quantized_grad=quantized, **{f"force_{layout}_wise": True}
        )
        for quantized in (False, True)
        for layout in ("row", "col")
    },
}


class LastTraffic(logging.Handler):
    """Training logs what its busiest worker has sent."""

    def emit(self, record):
        if hasattr(record, "fields"):
            self.figures = np.array([record.fields["n_bytes"], record.fields["n_round_trips"]])


def measure(client, train, options):
    """The table, the best time and the test loss."""
    table, small = (make_table(client, n_rows) for n_rows in (options.rows, WARM_ROWS))
    train(client, *small, 2, options.leaves)
    seconds, results = best_times({"": partial(train, client, *table, options.rounds, options.leaves)}, options.repeats)
    X_test, y_test = make_partition(TEST_ROWS, 0)
    return table, seconds[""], log_loss(y_test, results[""](X_test))


def measure_traffic(client, table, traffic, options):
    """For each tree, and once. Training a single round tells them apart."""
    whole = traffic.figures
    train_ours(client, *table, 1, options.leaves)
    per_tree = (whole - traffic.figures) / (options.rounds - 1)
    return per_tree, traffic.figures - per_tree


def local_cluster(n_workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None, "silence_logs": logging.ERROR}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"rows": 10_000_000, "rounds": 100, "leaves": 63, "repeats": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    options, traffic = parser.parse_args(), LastTraffic()
    logging.getLogger("treekiln").addHandler(traffic)
    logging.getLogger("treekiln").setLevel(logging.INFO)

    print_machine()
    print(f"{options.rows:,} x {N_FEATURES}, {options.rounds} rounds of {options.leaves} leaves\n")
    with local_cluster(2) as cluster, Client(cluster) as client:
        table, our_seconds, our_loss = measure(client, train_ours, options)
        per_tree, once = measure_traffic(client, table, traffic, options)
    print_header("treekiln's busier worker sends", "bytes", "round trips")
    print_row("for each tree", f"{per_tree[0]:,.0f}", f"{per_tree[1]:.1f}")
    print_row("once", f"{once[0]:,.0f}", f"{once[1]:.0f}")
    print()
    print_header("contender", "workers", "seconds", "test log loss", "treekiln on two is faster by")
    print_row("treekiln", 2, f"{our_seconds:.1f}", f"{our_loss:.5f}", "")
    others = [("treekiln", 1, train_ours), *((name, 2, PEERS[name]) for name in options.peers)]
    for name, n_workers, train in others:
        # Each has a cluster of its own, because one that fails can leave a worker waiting for ever.
        with local_cluster(n_workers) as cluster, Client(cluster) as client:
            try:
                _, seconds, loss = measure(client, train, options)
            except lightgbm.basic.LightGBMError as error:
                print_row(name, n_workers, "", "", f"it fails: {str(error).split(' at ')[0]}")
            else:
                ratio = f"{seconds / our_seconds:.2f}x{', at a lower loss' * (loss > our_loss * (1 + EQUAL_LOSS))}"
                print_row(name, n_workers, f"{seconds:.1f}", f"{loss:.5f}", ratio)


if __name__ == "__main__":
    main()

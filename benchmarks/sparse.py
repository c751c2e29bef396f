"""What GOSS and feature bundling each buy in time and cost in loss, beside LightGBM's. One thread."""

import argparse
from functools import partial

import numpy as np
import scipy.sparse
from common import best_times, print_header, print_machine, print_row
from public_tables import Part, split
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder
from training.contenders import Setting, train_lightgbm, train_ours

ROUNDS, GOSS = 100, (0.2, 0.1)
SETTING = Setting("binary", "leafwise", 31, threads=1)
LIGHTGBM_GOSS = {"data_sample_strategy": "goss", "top_rate": GOSS[0], "other_rate": GOSS[1]}


def generated(n_rows=300_000):
    """40 categorical variables of 5 to 300 unevenly frequent levels, one-hot."""
    rng = np.random.default_rng(0)
    sizes = np.geomspace(5, 300, 40).astype(int)
    levels = np.column_stack([(size * rng.random(n_rows) ** 2).astype(int) for size in sizes])
    X = OneHotEncoder(dtype=np.float32).fit_transform(levels)
    signal, other = X @ rng.standard_normal(X.shape[1]), X @ rng.standard_normal(X.shape[1])
    y = (signal - signal.mean()) / 3 + signal * other / 40 + rng.logistic(size=n_rows) > 0
    cut = n_rows * 2 // 3
    return X[:cut], y[:cut], X[cut:], y[cut:]


def one_hot(name):
    train, test = split(name)
    texts, encoder = list(train.X.select_dtypes("category")), OneHotEncoder(handle_unknown="ignore", dtype=np.float32)
    encoder.fit(train.X[texts])

    def encode(X):
        numbers = scipy.sparse.csr_matrix(X.drop(columns=texts).to_numpy(np.float32))
        return scipy.sparse.hstack([numbers, encoder.transform(X[texts])], format="csr")

    return encode(train.X), train.y, encode(test.X), test.y


TABLES = {
    "generated": generated,
    "nyc_flights": partial(one_hot, "nyc_flights"),
    "amazon_access": partial(one_hot, "amazon_access"),
}


def compare(name, repeats, with_dense):
    X, y, X_test, y_test = TABLES[name]()
    part = Part(X, y, None, None)
    ours, theirs = (partial(train, setting=SETTING, rounds=ROUNDS) for train in (train_ours, train_lightgbm))
    contenders = {
        "sparse, neither": partial(ours, part, bundle_features=False),
        "bundles": partial(ours, part),
        "GOSS": partial(ours, part, bundle_features=False, goss=GOSS),
        "both": partial(ours, part, goss=GOSS),
    }
    for layout in ("row", "col"):
        contenders[f"LightGBM bundles, {layout}"] = partial(theirs, part, **{f"force_{layout}_wise": True})
        contenders[f"LightGBM both, {layout}"] = partial(contenders[f"LightGBM bundles, {layout}"], **LIGHTGBM_GOSS)
    seconds, models = best_times(contenders, repeats)
    if with_dense:  # What the paper's "conventional" boosting does: every row and every column, zero or not.
        dense = best_times({"dense, neither": partial(ours, part._replace(X=X.toarray()), bundle_features=False)}, 1)
        seconds, models = dense[0] | seconds, dense[1] | models
    for what in ("LightGBM bundles", "LightGBM both"):
        faster = min((f"{what}, row", f"{what}, col"), key=seconds.get)
        seconds[what], models[what] = seconds[faster], models[faster]
    print(f"\n{name}: {X.shape[0]:,} x {X.shape[1]:,}\n")
    print_header("", "seconds", "held-out log loss", "time over that of both")
    for what, predict in models.items():
        if not what.endswith((", row", ", col")):
            loss = log_loss(y_test, predict(X_test))
            print_row(what, f"{seconds[what]:.2f}", f"{loss:.4f}", f"{seconds[what] / seconds['both']:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--dense", nargs="*", default=["generated"], help="tables to time as dense matrices too")
    options = parser.parse_args()
    print_machine()
    for table in options.tables:
        compare(table, options.repeats, table in options.dense)

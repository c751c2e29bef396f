"""Training time beside LightGBM: from the in-memory table to the finished model, binning included."""

import argparse
from functools import partial

import lightgbm
from common import best_times, make_classification, print_header, print_machine, print_row
from sklearn.metrics import log_loss

import treekiln as tk

ROUNDS = 100
SETTINGS = {"max_leaves": 63, "max_bin": 255, "learning_rate": 0.1, "min_samples_leaf": 20, "reg_lambda": 1.0}
LIGHTGBM_MODES = {
    f"{layout}{', quantized' * quantized}": {f"force_{layout}_wise": True, "use_quantized_grad": quantized}
    for quantized in (False, True)
    for layout in ("row", "col")
}


def train_lightgbm(X, y, threads, mode):
    # LightGBM knows all of SETTINGS' names as aliases.
    params = {"objective": "binary", "num_threads": threads, "verbose": -1, **SETTINGS, **mode}
    return lightgbm.train(params, lightgbm.Dataset(X, y), ROUNDS)


def compare(n_rows, n_features, threads, repeats):
    X, y = make_classification(n_rows, n_features, seed=1)
    X_test, y_test = make_classification(200_000, n_features, seed=2)
    contenders = {name: partial(train_lightgbm, X, y, threads, mode) for name, mode in LIGHTGBM_MODES.items()}
    contenders["ours"] = partial(tk.train, X, y, n_estimators=ROUNDS, threads=threads, **SETTINGS)
    seconds, models = best_times(contenders, repeats)
    shown = {
        name: f"{seconds[name]:.2f} s, {log_loss(y_test, model.predict(X_test)):.4f}" for name, model in models.items()
    }
    plain, quantized = (min(names, key=seconds.get) for names in (list(LIGHTGBM_MODES)[:2], list(LIGHTGBM_MODES)[2:]))
    ratio = min(seconds[plain], seconds[quantized]) / seconds["ours"]
    print_row(f"{n_rows:,} x {n_features}", threads, shown["ours"], shown[plain], shown[quantized], f"{ratio:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=["1000000x28", "100000x200", "20000x28"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    tk.train(*make_classification(1000, 4, seed=0), n_estimators=1)  # Compile outside the timing.
    print_machine()
    print_header("table", "threads", "treekiln", "LightGBM", "LightGBM quantized", "ratio to the faster")
    for shape in options.shapes:
        for threads in options.threads:
            compare(*map(int, shape.split("x")), threads, options.repeats)

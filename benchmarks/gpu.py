"""Training and batch prediction on a GPU, beside XGBoost and CatBoost there and our own CPU path.

Training goes from a NumPy table in host memory to the finished model, binning included. It needs the gpu extra, CuPy,
and the peers' GPU builds: `xgboost`, not `xgboost-cpu`.
"""

import argparse
from functools import partial
from importlib.metadata import version

import cupy
import numpy as np
from common import best_times, make_classification, print_header, print_row
from sklearn.metrics import log_loss

import treekiln as tk
from treekiln.core.threads import usable_cpus

GROWTHS = {
    "depthwise": {"max_depth": 6},
    "leafwise": {"max_leaves": 63},
    "oblivious": {"max_depth": 6},
}
RATE, BINS = 0.1, 255


def train_ours(X, y, rounds, growth, device):
    settings = {"learning_rate": RATE, "max_bin": BINS, "growth": growth, **GROWTHS[growth]}
    return tk.train(X, y, objective="binary", n_estimators=rounds, device=device, **settings)


def train_xgboost(X, y, rounds, growth, upload):
    """With `upload`, the table is copied to the GPU first, so that XGBoost also bins it there."""
    import xgboost

    size = {"grow_policy": "lossguide", "max_depth": 0} if growth == "leafwise" else {}
    settings = {
        "objective": "binary:logistic",
        "device": "cuda",
        "eta": RATE,
        "max_bin": BINS,
        **GROWTHS[growth],
        **size,
    }
    table = xgboost.QuantileDMatrix(*map(cupy.asarray if upload else np.asarray, (X, y)), max_bin=BINS)
    return xgboost.train(settings, table, rounds)


def train_catboost(X, y, rounds, growth):
    import catboost

    policy = {"oblivious": "SymmetricTree", "depthwise": "Depthwise", "leafwise": "Lossguide"}[growth]
    # Its defaults of ten Newton steps for each leaf, and of a bootstrap, would cost it time.
    settings = {"leaf_estimation_iterations": 1, "bootstrap_type": "No", "l2_leaf_reg": 1, "random_strength": 0}
    settings |= {"iterations": rounds, "learning_rate": RATE, "border_count": BINS - 1, "grow_policy": policy}
    settings |= {"max_depth": 16} | GROWTHS[growth]
    quiet = {"verbose": False, "allow_writing_files": False, "metric_period": rounds}
    return catboost.CatBoostClassifier(task_type="GPU", gpu_ram_part=0.2, **settings, **quiet).fit(X, y)


def trainers(growth, peers):
    found = {"treekiln": partial(train_ours, growth=growth, device="cuda")}
    if "xgboost" in peers and growth != "oblivious":
        found["XGBoost"] = partial(train_xgboost, growth=growth, upload=False)
        found["XGBoost through CuPy"] = partial(train_xgboost, growth=growth, upload=True)
    if "catboost" in peers:
        found["CatBoost"] = partial(train_catboost, growth=growth)
    if "cpu" in peers:
        found["treekiln on the CPU"] = partial(train_ours, growth=growth, device="cpu")
    return found


def probabilities(model, X):
    if hasattr(model, "inplace_predict"):
        return cupy.asnumpy(model.inplace_predict(cupy.asarray(X)))
    return model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)


def compare_training(X, y, options):
    X_test, y_test = make_classification(500_000, X.shape[1], seed=2)
    print_header("growth", "rounds", "trainer", "seconds", "test log loss", "over ours")
    for growth in options.growths:
        contenders = trainers(growth, options.peers)
        for train in contenders.values():  # Compile and start up outside the timing.
            train(X[:100_000], y[:100_000], 2)
        for rounds in options.rounds:
            runs = {name: partial(train, X, y, rounds) for name, train in contenders.items()}
            seconds, models = best_times(runs, options.repeats)
            for name, model in models.items():
                loss, ratio = log_loss(y_test, probabilities(model, X_test)), seconds[name] / seconds["treekiln"]
                print_row(growth, rounds, name, f"{seconds[name]:.2f}", f"{loss:.4f}", f"{ratio:.1f}x")


def finished(predict, rows):
    scores = predict(rows)
    cupy.cuda.Device().synchronize()
    return scores


def compare_prediction(X, y, options):
    """Each peer scores its own model, and we score the same one, imported."""
    sample, models = (X[:1_000_000], y[:1_000_000], 500), {}
    if "xgboost" in options.peers:
        for growth in ("depthwise", "leafwise"):
            booster = train_xgboost(*sample, growth, upload=True)
            models[f"XGBoost, 500 {growth}"] = tk.load(booster), {"XGBoost": booster.inplace_predict}
    models["treekiln, 500 oblivious"] = train_ours(*sample, "oblivious", "cuda"), {}
    print_header("model", "rows", "input", "predictor", "milliseconds", "over ours")
    for title, (model, peers) in models.items():
        for n_rows in (1000, len(X)):
            for place, rows in {"device": cupy.asarray(X[:n_rows]), "host": X[:n_rows]}.items():
                predictors = {"treekiln": partial(model.predict, device="cuda"), **peers}
                if place == "host":  # XGBoost would make a DMatrix of it, which is slower than this copy.
                    predictors |= {name: partial(through_cupy, each) for name, each in peers.items()}
                    predictors["treekiln on the CPU"] = model.predict
                runs = {name: partial(finished, each, rows) for name, each in predictors.items()}
                seconds, scores = best_times(runs, 1 + options.repeats * (1 if n_rows > 1000 else 20))
                for name in runs:
                    cupy.testing.assert_allclose(*map(cupy.asarray, (scores[name], scores["treekiln"])), atol=1e-5)
                    ratio = seconds[name] / seconds["treekiln"]
                    print_row(title, f"{n_rows:,}", place, name, f"{1e3 * seconds[name]:.2f}", f"{ratio:.1f}x")


def through_cupy(predict, rows):
    return cupy.asnumpy(predict(cupy.asarray(rows)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="10000000x28")
    parser.add_argument("--rounds", nargs="+", type=int, default=[100, 500])
    parser.add_argument("--growths", nargs="+", choices=GROWTHS, default=list(GROWTHS))
    parser.add_argument("--peers", nargs="*", choices=["xgboost", "catboost", "cpu"], default=["xgboost", "catboost"])
    parser.add_argument("--only", choices=["training", "prediction"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    packages = ["numba", "numba-cuda", *(peer for peer in options.peers if peer != "cpu")]
    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{card}, {usable_cpus()} CPUs; {', '.join(f'{name} {version(name)}' for name in packages)}")
    table = make_classification(*map(int, options.shape.split("x")), seed=1)
    for part, compare in {"training": compare_training, "prediction": compare_prediction}.items():
        if options.only in (None, part):
            print()
            compare(*table, options)

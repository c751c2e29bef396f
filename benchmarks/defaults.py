"""Every library at its defaults, on the public tables: held-out loss, calibration and time. One thread."""

import argparse
import json
import time
from functools import partial
from statistics import geometric_mean

import catboost
import lightgbm
import numpy as np
from common import DATA, best_times, print_header, print_machine, print_row
from losses import LOSSES
from public_tables import Part, catalog, split
from sklearn import datasets

import treekiln as tk

RECORDED = json.loads((DATA / "peer_defaults.json").read_text())["tables"] if DATA.exists() else {}
UNSEEN = {"breast_cancer": "binary", "diabetes": "regression", "wine": "multiclass", "digits": "multiclass"}


def calibration_error(test, values):
    """The gap between stated and observed frequency, over ten equal groups. With several classes, of the likeliest."""
    stated, happened = (values, test.y) if values.ndim == 1 else (values.max(axis=1), values.argmax(axis=1) == test.y)
    return np.mean([abs(stated[rows].mean() - happened[rows].mean()) for rows in np.array_split(stated.argsort(), 10)])


def run_catboost(train, test, task):
    texts, kind = list(train.X.select_dtypes("category")), catboost.CatBoostClassifier
    X, X_test = (each.assign(**{name: each[name].cat.codes for name in texts}) for each in (train.X, test.X))
    model = (catboost.CatBoostRegressor if task == "regression" else kind)(thread_count=1, allow_writing_files=False)
    start = time.perf_counter()
    model.fit(X, train.y, texts, verbose=0)
    seconds, values = time.perf_counter() - start, getattr(model, "predict_proba", model.predict)(X_test)
    return seconds, values[:, 1] if task == "binary" else values


def serving_ratios(model, train, test, task):
    """LightGBM's time with its own default model over ours, for all test rows and for one."""
    peer = (lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier)(verbose=-1, n_jobs=1)
    booster = peer.fit(train.X, train.y).booster_
    X = test.X if len(test.X.select_dtypes("category").columns) else test.X.to_numpy(np.float64)
    for rows, repeats in ((X, 3), (X[:1], 100)):
        contenders = {
            "ours": partial(model.predict, rows, threads=1),
            "peer": partial(booster.predict, rows, num_threads=1),
        }
        seconds = best_times(contenders, repeats)[0]
        yield seconds["peer"] / seconds["ours"]


def unseen(name):
    """One of scikit-learn's own tables, which had no part in choosing the defaults."""
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    is_test = np.arange(len(X)) % 5 == 4
    return [Part(X[rows], y[rows].to_numpy(), None, None) for rows in (~is_test, is_test)]


def compare(name, recorded_from):
    (train, test), task = (unseen(name), UNSEEN[name]) if name in UNSEEN else (split(name), catalog()[name]["task"])
    labels = np.char.mod("class %02d", train.y) if task == "multiclass" else train.y  # Numbers could be a quantity.
    start = time.perf_counter()
    model = tk.train(train.X, labels, threads=1)
    seconds, values = time.perf_counter() - start, model.predict(test.X)
    loss_of, calibration = partial(next(iter(LOSSES[task].values())), test), [values]
    peers = RECORDED.get(name, {})
    if not peers or peers["catboost"]["cpu_seconds"] < recorded_from:
        peer_seconds, peer_values = run_catboost(train, test, task)
        peers = peers | {
            "catboost": peers.get("catboost", {"loss": loss_of(peer_values)}) | {"cpu_seconds": peer_seconds}
        }
        calibration.append(peer_values)
    loss, peer_seconds = loss_of(values), peers["catboost"]["cpu_seconds"]
    ratios = loss / peers["catboost"]["loss"], loss / min(each["loss"] for each in peers.values())
    print_row(
        name,
        f"{loss:.5g}",
        *(f"{each:.3f}" for each in ratios),
        f"{seconds:.1f}",
        f"{peer_seconds / seconds:.1f}x",
        "" if task == "regression" else ", ".join(f"{calibration_error(test, each):.4f}" for each in calibration),
        f"{model.n_trees:,}",
        ", ".join(f"{each:.1f}x" for each in serving_ratios(model, train, test, task)),
    )
    return ratios[0], peer_seconds / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*RECORDED, *UNSEEN])
    parser.add_argument("--recorded-from", type=float, default=np.inf, help="seconds of CatBoost's not to spend again")
    options = parser.parse_args()
    print_machine()
    X, y, _, _ = unseen("wine")[0]
    tk.train(X.round(), y, categorical=[0, 1], max_categories=2).predict(X.round())  # Compile outside the timing.
    titles = (
        "over CatBoost's",
        "over the best",
        "seconds",
        "speed ratio",
        "calibration error",
        "trees",
        "serving ratios",
    )
    print_header("table", "loss", *titles)
    losses, speeds = zip(*(compare(name, options.recorded_from) for name in options.tables), strict=True)
    print(
        f"\nGeometric means: {geometric_mean(losses):.3f}x CatBoost's loss, at {geometric_mean(speeds):.1f}x its speed"
    )

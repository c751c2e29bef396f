"""SHAP time beside each library's own on one thread, and the time to load a large LightGBM model."""

import tempfile
from functools import partial

import catboost
import lightgbm
import numpy as np
import xgboost
from common import best_times, make_classification, print_header, print_machine, print_row

import treekiln as tk

X, Y = make_classification(30_000, 28, seed=1)
ROWS = make_classification(1000, 28, seed=2)[0]


def lightgbm_model(rounds, leaves):
    booster = lightgbm.train(
        {"objective": "binary", "num_leaves": leaves, "verbose": -1}, lightgbm.Dataset(X, Y), rounds
    )
    return booster, partial(booster.predict, pred_contrib=True, num_threads=1)


def xgboost_model(rounds, depth):
    booster = xgboost.train(
        {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1}, xgboost.DMatrix(X, Y), rounds
    )
    booster.set_param("nthread", 1)
    return booster, lambda rows: booster.predict(xgboost.DMatrix(rows, nthread=1), pred_contribs=True)


def catboost_model(rounds, depth):
    model = catboost.CatBoostClassifier(rounds, depth=depth, verbose=0, allow_writing_files=False).fit(X, Y)
    return model, lambda rows: model.get_feature_importance(catboost.Pool(rows), "ShapValues", thread_count=1)


MODELS = {
    "LightGBM 100 x 31 leaves": partial(lightgbm_model, 100, 31),
    "LightGBM 300 x 127 leaves": partial(lightgbm_model, 300, 127),
    "XGBoost 300 x depth 6": partial(xgboost_model, 300, 6),
    "XGBoost 100 x depth 10": partial(xgboost_model, 100, 10),
    "CatBoost 300 x depth 6": partial(catboost_model, 300, 6),
}


def compare(name, original, their_explain):
    model, cells = tk.load(original), []
    for rows in (ROWS[:1], ROWS):
        contenders = {"ours": partial(model.explain, rows, threads=1), "theirs": partial(their_explain, rows)}
        seconds, values = best_times(contenders, repeats=2 if len(rows) > 1 else 10)
        np.testing.assert_allclose(*values.values(), atol=1e-4)  # XGBoost computes in float32.
        cells += [f"{seconds['ours'] / len(rows) * 1e6:.0f}", f"{seconds['theirs'] / seconds['ours']:.1f}x"]
    print_row(name, *cells)


def time_loading(leaves):
    with tempfile.NamedTemporaryFile() as file:
        lightgbm_model(1000, leaves)[0].save_model(file.name)
        seconds, _ = best_times({"ours": lambda: tk.load(file.name).warm()}, repeats=3)
    print(f"Loading and compiling a LightGBM file of 1,000 trees x {leaves} leaves: {seconds['ours']:.2f} s")


if __name__ == "__main__":
    print_machine()
    print_header("model", "one row, us", "ratio", f"{len(ROWS):,} rows, us per row", "ratio")
    for name, train in MODELS.items():
        compare(name, *train())
    print()
    for leaves in (31, 255):
        time_loading(leaves)

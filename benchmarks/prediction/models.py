"""The benchmark's models. Each is trained once by its own library, and kept in a folder with rows to score."""

import json
import pickle
from functools import partial

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from common import DATA, make_classification
from sklearn.ensemble import RandomForestClassifier

N_ROWS = 100_000


def generated(n_rows=N_ROWS):
    X, y = make_classification(n_rows, 28, seed=1)
    return named(X), y, named(make_classification(N_ROWS, 28, seed=2)[0])


def named(X):
    return pd.DataFrame(X, columns=[f"x{column}" for column in range(X.shape[1])])


def public(name, extra_columns=0, without=()):
    """Every fifth row is held out, and those are repeated in random order to make up the rows to score."""
    (entry,) = (each for each in json.loads((DATA / "catalog.json").read_text()) if each["name"] == name)
    X, rng = pd.read_parquet(DATA / entry["file"]), np.random.default_rng(0)
    X = X.drop(columns=list(without))
    y = X.pop(entry["target"])
    y = y.to_numpy() if entry["task"] == "regression" else pd.factorize(y, sort=True)[0]
    texts = {*entry["categorical_columns"], *X.select_dtypes(exclude=["number", "bool"])}
    for column in X:
        if column in texts:
            X[column] = X[column].map(lambda value: f"c{value}", na_action="ignore").astype("str").astype("category")
        else:
            X[column] = X[column].astype(np.float32)
    # Indicators of rare events, most of them too rare to be split on.
    X = X.join(named((rng.random((len(X), extra_columns)) < 0.001).astype(np.float32)))
    held_out = np.arange(len(X)) % 5 == 4
    return X[~held_out], y[~held_out], X[held_out].sample(N_ROWS, replace=True, random_state=0)


def train_lightgbm(X, y, path, rounds, leaves, **params):
    n_classes = len(np.unique(y)) if y.dtype.kind == "i" else 0
    task = {"objective": "multiclass", "num_class": n_classes} if n_classes > 2 else {}
    params = {
        "objective": "binary" if n_classes else "regression",
        "num_leaves": leaves,
        "verbose": -1,
        **task,
        **params,
    }
    lightgbm.train(params, lightgbm.Dataset(X, y), rounds).save_model(path / "lightgbm.txt")


def train_xgboost(X, y, path, rounds, depth):
    params = {"objective": "binary:logistic", "max_depth": depth, "learning_rate": 0.1}
    xgboost.train(params, xgboost.DMatrix(X.to_numpy(), y), rounds).save_model(path / "xgboost.ubj")


def train_catboost(X, y, path, rounds, depth):
    model = catboost.CatBoostClassifier(iterations=rounds, depth=depth, verbose=0, allow_writing_files=False)
    model.fit(X.to_numpy(), y).save_model(path / "catboost.cbm")


def train_forest(X, y, path):
    model = RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(X.to_numpy(), y)
    (path / "sklearn.pickle").write_bytes(pickle.dumps(model))


GENERATED = {
    "lightgbm-100x31": (generated, partial(train_lightgbm, rounds=100, leaves=31)),
    "lightgbm-500x63": (generated, partial(train_lightgbm, rounds=500, leaves=63)),
    "lightgbm-500x255": (generated, partial(train_lightgbm, rounds=500, leaves=255)),
    "xgboost-1000xd6": (generated, partial(train_xgboost, rounds=1000, depth=6)),
    "xgboost-300xd10": (generated, partial(train_xgboost, rounds=300, depth=10)),
    "catboost-1000xd6": (generated, partial(train_catboost, rounds=1000, depth=6)),
    "catboost-1000xd8": (generated, partial(train_catboost, rounds=1000, depth=8)),
    "random-forest-100": (partial(generated, 50_000), train_forest),
}
PUBLIC = {
    "housing-missing": (
        partial(public, "california_housing", without=["ocean_proximity"]),
        partial(train_lightgbm, rounds=300, leaves=63),
    ),
    "flights-categories": (partial(public, "nyc_flights"), partial(train_lightgbm, rounds=300, leaves=63)),
    "covertype-7-classes": (partial(public, "covertype_100k"), partial(train_lightgbm, rounds=100, leaves=31)),
    "letter-26-classes": (partial(public, "letter"), partial(train_lightgbm, rounds=50, leaves=31)),
    "higgs-wide": (partial(public, "higgs_sample", 472), partial(train_lightgbm, rounds=100, leaves=31)),
}
MODELS = GENERATED | PUBLIC if DATA.exists() else GENERATED


def prepare(name, path):
    """Write the model, `rows.parquet` with text columns, `rows.npy` with their codes, and `categories.json`."""
    if (path / "rows.npy").exists():
        return
    path.mkdir(parents=True, exist_ok=True)
    make_data, train = MODELS[name]
    X, y, rows = make_data()
    train(X, y, path)
    categories = {column: list(rows[column].cat.categories) for column in rows.select_dtypes("category")}
    (path / "categories.json").write_text(json.dumps(categories))
    rows.astype(dict.fromkeys(categories, "str")).to_parquet(path / "rows.parquet", index=False)
    codes = {column: rows[column].cat.codes.replace(-1, np.nan) for column in categories}
    np.save(path / "rows.npy", rows.assign(**codes).to_numpy(np.float32))

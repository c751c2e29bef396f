"""Held-out loss on real tables, beside LightGBM with the same settings. The tables lie outside the repository."""

import os
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import treekiln as tk

DATA = Path(os.environ.get("TREEKILN_DATA", Path(__file__).parents[3] / "shared" / "data"))
ROUNDS = 100
SETTINGS = {"max_leaves": 31, "max_bin": 255, "learning_rate": 0.1, "min_samples_leaf": 20, "reg_lambda": 1.0}


@pytest.mark.parametrize(
    ("name", "target", "numbered_categories"),
    [("adult", "income_over_50k", []), ("nyc_flights", "arr_delayed", ["flight"])],
)
def test_held_out_loss_is_within_a_percent_of_lightgbms(name, target, numbered_categories):
    path = DATA / f"{name}.parquet"
    if not path.exists():
        pytest.skip(f"{path} is absent. Point TREEKILN_DATA at the public tables.")
    X = pd.read_parquet(path)
    y = X.pop(target).to_numpy()
    X = X.astype(dict.fromkeys([*numbered_categories, *X.select_dtypes(exclude=["number", "bool"])], "category"))
    held_out = np.arange(len(X)) % 5 == 4
    rows = X[~held_out], y[~held_out]

    ours = tk.train(*rows, n_estimators=ROUNDS, threads=1, **SETTINGS)
    peer_settings = {"objective": "binary", "num_threads": 1, "verbose": -1, **SETTINGS}
    peer = lightgbm.train(peer_settings, lightgbm.Dataset(*rows), ROUNDS)
    our_loss, peer_loss = (log_loss(y[held_out], model.predict(X[held_out])) for model in (ours, peer))
    assert our_loss <= 1.01 * peer_loss

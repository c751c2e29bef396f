"""The two models, and rows for them with LightGBM's own predictions."""

from functools import cache

import lightgbm
import numpy as np
import pandas as pd
from prediction import models
from serving.servers import BUILD

NUMBERS, TEXT = BUILD / "models" / "lightgbm-500x63", BUILD / "models" / "lightgbm-500x63-text"
FILES = {"m": NUMBERS / "lightgbm.txt", "text": TEXT / "lightgbm.txt"}
N_TEXT_COLUMNS, N_CATEGORIES = 7, 20


def with_text():
    """The same table, with a quarter of its columns cut into named ranges."""
    X, y, rows = models.generated()
    for column in X.columns[:: len(X.columns) // N_TEXT_COLUMNS]:
        edges = [-np.inf, *X[column].quantile(np.arange(1, N_CATEGORIES) / N_CATEGORIES), np.inf]
        labels = [f"range {chr(ord('a') + number)}" for number in range(N_CATEGORIES)]
        for frame in (X, rows):
            frame[column] = pd.cut(frame[column], edges, labels=labels, ordered=False)
    return X, y, rows


def prepare():
    models.MODELS[TEXT.name] = with_text, models.GENERATED[NUMBERS.name][1]
    for path in (NUMBERS, TEXT):
        models.prepare(path.name, path)


@cache
def rows_of(model):
    return pd.read_parquet(FILES[model].with_name("rows.parquet"))


@cache
def first_predictions(model):
    codes = np.load(FILES[model].with_name("rows.npy"))[:1000]
    return lightgbm.Booster(model_file=FILES[model]).predict(codes)

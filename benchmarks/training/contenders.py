"""Each library, from an in-memory table to a finished model. A trainer returns that model's predict function."""

from functools import partial
from typing import NamedTuple

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble
from threadpoolctl import threadpool_limits

import treekiln as tk

RATE, BINS, LAMBDA = 0.1, 255, 1.0


class Setting(NamedTuple):
    objective: str
    growth: str
    leaves: int  # 31 stands for depth 5, and 255 for depth 8
    threads: int

    @property
    def depth(self):
        return None if self.growth == "leafwise" else self.leaves.bit_length()

    @property
    def max_leaves(self):
        return self.leaves + (self.growth != "leafwise")

    @property
    def min_rows(self):
        """CatBoost's symmetric trees have no such limit."""
        return 1 if self.growth == "oblivious" else 20


def n_classes_of(part, setting):
    return int(part.y.max()) + 1 if setting.objective == "multiclass" else 1


def query_numbers(part):
    return None if part.group is None else pd.factorize(part.group)[0]


def train_ours(part, setting, rounds, **mode):
    sizes = {"max_leaves": setting.max_leaves, "max_depth": setting.depth, "min_samples_leaf": setting.min_rows}
    params = {"objective": setting.objective, "growth": setting.growth, "threads": setting.threads, **sizes, **mode}
    return tk.train(*part, n_estimators=rounds, learning_rate=RATE, max_bin=BINS, reg_lambda=LAMBDA, **params).predict


def train_lightgbm(part, setting, rounds, **mode):
    params = {"objective": setting.objective, "num_class": n_classes_of(part, setting), "num_threads": setting.threads}
    params |= {"num_leaves": setting.max_leaves, "max_depth": setting.depth or -1, "min_data_in_leaf": setting.min_rows}
    params |= {"learning_rate": RATE, "max_bin": BINS, "lambda_l2": LAMBDA, "verbose": -1, **mode}
    sizes = None if part.group is None else np.bincount(query_numbers(part))
    return lightgbm.train(params, lightgbm.Dataset(part.X, part.y, weight=part.weight, group=sizes), rounds).predict


def train_xgboost(part, setting, rounds):
    """It limits a leaf's hessian, not its rows. Only in regression is that the same."""
    objective = {
        "binary": {"objective": "binary:logistic"},
        "regression": {"objective": "reg:squarederror", "min_child_weight": setting.min_rows},
        "multiclass": {"objective": "multi:softprob", "num_class": n_classes_of(part, setting)},
        "poisson": {"objective": "count:poisson"},
        "lambdarank": {"objective": "rank:ndcg"},
    }[setting.objective]
    size = {"max_depth": setting.depth or 0} | (
        {} if setting.depth else {"grow_policy": "lossguide", "max_leaves": setting.leaves}
    )
    shared = {"max_bin": BINS, "nthread": setting.threads}
    table = xgboost.QuantileDMatrix(
        part.X, part.y, weight=part.weight, qid=query_numbers(part), enable_categorical=True, **shared
    )
    return xgboost.train({"eta": RATE, "lambda": LAMBDA, **objective, **size, **shared}, table, rounds).inplace_predict


def train_scikit_learn(part, setting, rounds):
    params = {"max_iter": rounds, "learning_rate": RATE, "max_bins": BINS, "l2_regularization": LAMBDA}
    params |= {"max_leaf_nodes": setting.max_leaves, "max_depth": setting.depth, "min_samples_leaf": setting.min_rows}
    loss = {"regression": "squared_error", "poisson": "poisson"}.get(setting.objective, "log_loss")
    kind = ensemble.HistGradientBoostingClassifier if loss == "log_loss" else ensemble.HistGradientBoostingRegressor
    with threadpool_limits(setting.threads):
        model = kind(loss=loss, early_stopping=False, **params).fit(part.X, part.y, part.weight)
    if setting.objective == "binary":
        return lambda X: model.predict_proba(X)[:, 1]
    return getattr(model, "predict_proba", model.predict)


def train_catboost(part, setting, rounds):
    """Without its extra Newton steps, bootstrap and category statistics, which all cost time."""
    loss, output = {
        "binary": ("Logloss", "Probability"),
        "regression": ("RMSE", "RawFormulaVal"),
        "multiclass": ("MultiClass", "Probability"),
        "poisson": ("Poisson", "Exponent"),
        "lambdarank": ("LambdaMart", "RawFormulaVal"),
    }[setting.objective]
    texts = list(part.X.select_dtypes("category")) if isinstance(part.X, pd.DataFrame) else []

    def coded(X):
        return X.assign(**{name: X[name].cat.codes for name in texts}) if texts else X

    params = {"loss_function": loss, "iterations": rounds, "learning_rate": RATE, "depth": setting.depth}
    params |= {"border_count": BINS - 1, "l2_leaf_reg": LAMBDA, "one_hot_max_size": BINS, "boosting_type": "Plain"}
    params |= {"leaf_estimation_iterations": 1, "bootstrap_type": "No", "random_strength": 0, "metric_period": rounds}
    params |= {"thread_count": setting.threads, "logging_level": "Silent", "allow_writing_files": False}
    roles = {"weight": part.weight, "group_id": query_numbers(part), "cat_features": texts}
    model = catboost.CatBoost(params).fit(catboost.Pool(coded(part.X), part.y, thread_count=setting.threads, **roles))
    return lambda X: model.predict(coded(X), output)[..., 1 if loss == "Logloss" else slice(None)]


def peers_for(part, setting):
    if setting.growth == "oblivious":
        return {"CatBoost": train_catboost}
    peers = {
        f"LightGBM{' quantized' * quantized} by {layout}": partial(
            train_lightgbm, use_quantized_grad=quantized, **{f"force_{layout}_wise": True}
        )
        for quantized in (False, True)
        for layout in ("row", "col")
    }
    peers["XGBoost"] = train_xgboost
    if part.group is None and not hasattr(part.X, "tocsr"):
        peers["scikit-learn"] = train_scikit_learn
    return peers

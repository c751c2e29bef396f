"""Held-out losses by objective, computed without treekiln."""

import numpy as np
from scipy.special import huber
from sklearn import metrics


def ndcg(test, values):
    """As in LightGBM, a query without a relevant row counts as perfect."""
    queries = (test.group == query for query in np.unique(test.group))
    return np.mean(
        [
            metrics.ndcg_score([2 ** test.y[rows] - 1], [values[rows]], k=10) if test.y[rows].any() else 1
            for rows in queries
        ]
    )


def scikit_learn(function, **options):
    return lambda test, values: function(test.y, values, sample_weight=test.weight, **options)


LOSSES = {
    "regression": {"RMSE": scikit_learn(metrics.root_mean_squared_error)},
    "binary": {"log loss": scikit_learn(metrics.log_loss)},
    "multiclass": {"log loss": scikit_learn(metrics.log_loss)},
    "poisson": {"deviance": scikit_learn(metrics.mean_poisson_deviance)},
    "gamma": {"deviance": scikit_learn(metrics.mean_gamma_deviance)},
    "tweedie": {"deviance": scikit_learn(metrics.mean_tweedie_deviance, power=1.5)},
    "mae": {"MAE": scikit_learn(metrics.mean_absolute_error)},
    "huber": {"Huber": lambda test, values: huber(1e5, test.y - values).mean()},
    "quantile": {"pinball": scikit_learn(metrics.mean_pinball_loss, alpha=0.9)},
    "lambdarank": {"NDCG@10 (higher is better)": ndcg},
}
AUC = {"AUC (higher is better)": scikit_learn(metrics.roc_auc_score)}

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from treekiln.core.metrics import evaluate, loss


@pytest.mark.parametrize(("objective", "n_outputs"), [("binary", 1), ("multiclass", 3)])
def test_classification_matches_scikit_learn(objective, n_outputs):
    rng = np.random.default_rng(0)
    raw, target, weights = rng.normal(size=(n_outputs, 50)), rng.integers(max(n_outputs, 2), size=50), rng.random(50)
    probabilities = softmax(raw.T, axis=1) if n_outputs > 1 else np.column_stack([expit(-raw[0]), expit(raw[0])])
    expected = {
        "log_loss": metrics.log_loss(target, probabilities, sample_weight=weights),
        "accuracy": metrics.accuracy_score(target, probabilities.argmax(axis=1), sample_weight=weights),
    }
    assert evaluate(objective, raw, target.astype(float), weights) == pytest.approx(expected)


def test_weighted_rmse():
    assert evaluate("regression", np.array([[1.0, 5]]), np.array([0.0, 1]), np.array([4.0, 1])) == {"rmse": 2}


def test_huge_scores_do_not_overflow():
    assert loss("binary", np.array([[1e4]]), np.zeros(1), None) == 1e4
    assert loss("multiclass", np.array([[0], [1e4]]), np.zeros(1), None) == 1e4

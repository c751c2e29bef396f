import numpy as np
import pytest
from scipy import special
from sklearn import calibration, metrics

from treekiln.core.errors import ParameterError
from treekiln.core.metrics import Truth, as_loss, measure, measure_all, measure_raw, metric_names, reliability

RNG = np.random.default_rng(0)
WEIGHTS = RNG.random(300)


@pytest.mark.parametrize(
    ("name", "theirs", "options"),
    [
        ("rmse", metrics.root_mean_squared_error, {}),
        ("mae", metrics.mean_absolute_error, {}),
        ("pinball", metrics.mean_pinball_loss, {"alpha": 0.9}),
        ("poisson_deviance", metrics.mean_poisson_deviance, {}),
        ("gamma_deviance", metrics.mean_gamma_deviance, {}),
        ("tweedie_deviance", metrics.mean_tweedie_deviance, {"power": 1.3}),
    ],
)
def test_metrics_of_numbers_match_scikit_learn(name, theirs, options):
    rng = np.random.default_rng(1)
    values, target = rng.lognormal(size=300), rng.poisson(1, 300) + 0.5 * (name == "gamma_deviance")
    ours = measure(name, values, Truth(target, WEIGHTS, quantile=0.9, tweedie_power=1.3))
    assert ours == pytest.approx(theirs(target, values, sample_weight=WEIGHTS, **options))


def test_huber_matches_scipy():
    errors = np.linspace(-3, 3, 300)
    expected = np.average(special.huber(0.8, errors), weights=WEIGHTS)
    assert measure("huber", errors, Truth(0 * errors, WEIGHTS, huber_delta=0.8)) == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_metrics_of_classes_match_scikit_learn_with_ties(n_classes):
    rng = np.random.default_rng(2)
    target = rng.integers(n_classes, size=300)
    chances = special.softmax(rng.integers(3, size=(300, n_classes)) + np.eye(n_classes)[target] / 2, axis=1)
    values, marks = (chances[:, 1], target) if n_classes == 2 else (chances, np.eye(n_classes)[target])
    expected = {
        "log_loss": metrics.log_loss(target, chances, sample_weight=WEIGHTS),
        "accuracy": metrics.accuracy_score(target, chances.argmax(axis=1), sample_weight=WEIGHTS),
        "auc": metrics.roc_auc_score(marks, values, sample_weight=WEIGHTS),
        "average_precision": metrics.average_precision_score(marks, values, sample_weight=WEIGHTS),
        "n_rows": 300,
    }
    assert measure_all(list(expected)[:-1], values, Truth(target, WEIGHTS)) == pytest.approx(expected)


def test_the_reliability_table_matches_scikit_learn():
    rng = np.random.default_rng(3)
    values = np.round(rng.random(300), 2)
    target = rng.random(300) < values**2
    table = reliability(values, Truth(target, np.ones(300)))
    observed, predicted = calibration.calibration_curve(target, values, n_bins=10)
    assert np.array([(each.observed, each.predicted) for each in table]) == pytest.approx(np.c_[observed, predicted])
    assert sum(each.n_rows for each in table) == 300


def test_calibration_error_worked_by_hand():
    # Half the weight says 0.25 and sees 1/2; the other half says 0.95 and sees 1.
    truth = Truth(np.array([0, 1, 1]), np.array([1.0, 1, 2]))
    assert measure("calibration_error", np.array([0.25, 0.25, 0.95]), truth) == pytest.approx((0.25 + 0.05) / 2)
    # The most probable class has 0.55 in both rows, and is right in the one with a quarter of the weight.
    chances = np.array([[0.55, 0.25, 0.2], [0.2, 0.55, 0.25]])
    assert measure("calibration_error", chances, Truth(np.zeros(2), np.array([1.0, 3]))) == pytest.approx(0.3)


@pytest.mark.parametrize("k", [1, 3, 10])
def test_ndcg_matches_scikit_learn_with_ties_and_scattered_queries(k):
    rng = np.random.default_rng(4)
    groups, labels, scores = rng.integers(20, size=300) * 7, rng.integers(4, size=300), rng.integers(5, size=300)
    queries = [groups == each for each in np.unique(groups)]
    expected = [metrics.ndcg_score([2 ** labels[rows] - 1], [scores[rows]], k=k) for rows in queries]
    assert measure(f"ndcg@{k}", scores, Truth(labels, np.ones(300), groups)) == pytest.approx(np.mean(expected))


def test_a_query_without_a_relevant_row_counts_as_perfect():
    truth = Truth(np.array([0, 0, 1, 0]), np.ones(4), np.array([0, 0, 1, 1]))
    assert measure("ndcg@1", np.array([1, 2, 1, 2]), truth) == 0.5
    assert measure("ndcg@1", np.array([1, 2, 1, 2]), truth._replace(weights=np.array([1, 1, 1, 0]))) == 1


def test_undefined_metrics_are_none_and_certain_mistakes_are_finite():
    truth = Truth(np.ones(2), np.ones(2))
    assert measure_all(["auc", "poisson_deviance"], -np.ones(2), truth) == {
        "auc": None,
        "poisson_deviance": None,
        "n_rows": 2,
    }
    assert measure("log_loss", np.zeros(2), truth) == pytest.approx(36.04, abs=0.01)


def test_the_chosen_metric_comes_first_and_must_fit():
    assert metric_names("binary", "AUC", False)[:2] == ["auc", "log_loss"]
    assert [as_loss(name, 1) for name in ("auc", "ndcg@5", "rmse")] == [-1, -1, 1]
    for objective, name, cause in [("regression", "auc", "Use one of 'rmse'"), ("regression", "ndcg@5", "`group`")]:
        with pytest.raises(ParameterError, match=cause):
            metric_names(objective, name, False)


def test_means_over_pieces_match_scikit_learn_for_any_thread_count():
    rng = np.random.default_rng(3)
    raw, target, weights = rng.normal(size=(1, 150_000)), rng.integers(0, 2, 150_000) * 1.0, rng.random(150_000) + 0.1
    names, values = ["log_loss", "rmse"], special.expit(raw[0])
    one, three = (measure_raw(names, "sigmoid", raw, Truth(target, weights), n_threads) for n_threads in (1, 3))
    expected = {
        "log_loss": metrics.log_loss(target, values, sample_weight=weights),
        "rmse": metrics.root_mean_squared_error(target, values, sample_weight=weights),
        "n_rows": 150_000,
    }
    assert one == three == pytest.approx(expected, rel=1e-12)


def test_ndcg_of_grades_whose_gains_would_overflow():
    truth = Truth(np.array([0.0, 2000]), np.ones(2), np.zeros(2, int))
    assert measure("ndcg@10", np.array([1.0, 0]), truth) == pytest.approx(1 / np.log2(3))

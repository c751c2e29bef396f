import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics

import treekiln as tk


def make_table(n_rows=900):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.random(n_rows), "b": rng.random(n_rows), "patient": np.arange(n_rows) // 9})
    return frame.assign(ill=np.where(rng.random(n_rows) < frame.a**2, "yes", "no"))


def test_a_file_is_evaluated_by_the_models_own_target(tmp_path):
    frame = make_table()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model = tk.train(frame[:600], target="ill", n_estimators=10)
    result = tk.evaluate(model, tmp_path / "rows.csv")
    assert result["metrics"]["auc"] == pytest.approx(metrics.roc_auc_score(frame.ill, model.predict(frame)))
    weighted = tk.evaluate(model, frame, weight="b")["metrics"]["auc"]
    assert weighted == pytest.approx(metrics.roc_auc_score(frame.ill, model.predict(frame), sample_weight=frame.b))
    assert sum(each["n_rows"] for each in result["reliability"]) == 900


def test_models_are_compared_whatever_the_order_of_their_classes():
    frame = make_table()
    good, flipped, weak = (
        tk.train(frame, target="ill", n_estimators=n, positive_class=positive)
        for n, positive in [(20, "yes"), (20, "no"), (1, "no")]
    )
    assert tk.evaluate(good, frame, against=flipped)["worse_by"] == pytest.approx(0, abs=1e-6)
    for metric in ("log_loss", "auc"):
        assert tk.evaluate(good, frame, metric=metric, against=weak)["worse_by"] < 0
        assert tk.evaluate(weak, frame, metric=metric, against=good)["worse_by"] > 0
    with pytest.raises(tk.TreekilnError, match="predict the same thing"):
        tk.evaluate(good, frame, against=tk.train(frame[["a"]], frame.b, n_estimators=1))


@pytest.mark.parametrize("how", [{}, {"group": "patient", "split": "grouped"}, {"split": "last"}], ids=str)
def test_cross_validation_equals_training_on_each_folds_rows(how):
    frame = make_table()
    result = tk.cross_validate(frame, target="ill", folds=3, n_estimators=5, **how)
    fold, losses = result["fold"], []
    for number in range(3):
        taught = fold < number if how.get("split") == "last" else fold != number
        rows = frame.drop(columns=how.get("group", []))
        model = tk.train(rows[taught], target="ill", n_estimators=5)
        assert_array_equal(result["predictions"][fold == number], model.predict(rows[fold == number]))
        losses.append(metrics.log_loss(frame.ill[fold == number], model.predict(rows[fold == number])))
    assert (result["mean"]["log_loss"], result["std"]["log_loss"]) == pytest.approx((np.mean(losses), np.std(losses)))
    if "group" in how:
        assert len(set(zip(frame.patient, fold, strict=True))) == 100
    if how.get("split") == "last":
        assert fold.tolist() == np.repeat([-1, 0, 1, 2], 225).tolist()


def test_cross_validation_needs_enough_groups():
    with pytest.raises(tk.TreekilnError, match="too few rows, groups or times"):
        tk.cross_validate(make_table(27), target="ill", group="patient", split="grouped")

import numpy as np
import pytest
from customers import customers
from sklearn.calibration import calibration_curve

import treekiln as tk


def test_a_model_keeps_its_reliability_on_the_validation_rows():
    valid = customers(seed=1)
    model = tk.load(tk.train(customers(), target="churned", valid=valid).to_bytes())
    bins = [[each[key] for each in model.describe()["diagnosis"]["reliability"]] for key in ("observed", "predicted")]
    np.testing.assert_allclose(bins, calibration_curve(valid["churned"] == "yes", model.predict(valid), n_bins=10))


@pytest.mark.parametrize("params", [{}, {"early_stopping": 5}])
def test_residuals_are_of_the_held_out_rows(params):
    described = tk.train(customers(), target="months", **params).describe()
    assert (
        sum(band["n_rows"] for band in described["diagnosis"]["residuals"]) == described["metrics"]["holdout"]["n_rows"]
    )

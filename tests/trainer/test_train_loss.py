import numpy as np
import pytest

import treekiln as tk


@pytest.mark.parametrize(("n_rows", "tolerance"), [(500, 1e-9), (30_000, 0.03)])  # The second is judged by a sample.
def test_a_callback_can_ask_for_the_loss_on_the_training_rows(n_rows, tolerance):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2))
    y = X[:, 0] + rng.normal(size=n_rows)
    losses = {}

    def note(progress):
        if progress.round:
            losses[progress.round] = progress.train_loss()

    model = tk.train(X, y, valid=(X[:50], y[:50] + 100), n_estimators=5, early_stopping=0, callback=note)
    assert losses[5] == pytest.approx(np.sqrt(np.mean((model.predict(X) - y) ** 2)), rel=tolerance)
    assert losses[1] > losses[5]

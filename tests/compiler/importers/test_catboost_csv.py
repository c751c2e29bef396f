import catboost
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import treekiln as tk


@pytest.mark.parametrize("one_hot_max_size", [0, 10])
def test_a_file_may_spell_categories_its_own_way(one_hot_max_size):
    rng = np.random.default_rng(0)
    choices = {"member": [True, False], "zone": [7, 8, 9], "city": ["Oslo", "Rome", " Lima"]}
    X = pd.DataFrame({name: rng.choice(values, 500) for name, values in choices.items()})
    y = X["member"] + X["zone"] + X["city"].map({"Oslo": 0, "Rome": 1, " Lima": 3})
    settings = {"one_hot_max_size": one_hot_max_size, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    peer = catboost.CatBoostRegressor(30, cat_features=list(X), **settings).fit(X, y)
    saved = X.astype({"zone": float}).replace({"Rome": "Rome "}).to_csv(index=False)
    assert_allclose(tk.load(peer).predict(saved.encode()), peer.predict(X), rtol=1e-13)

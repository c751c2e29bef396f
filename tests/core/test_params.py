import numpy as np
import pytest

from treekiln.core.errors import ParameterError
from treekiln.core.params import Params, parse_params


def test_text_and_numpy_values_are_converted_and_none_is_unset():
    given = {"n_estimators": "20", "learning_rate": np.float32(0.5), "seed": np.int64(3), "max_bin": None}
    assert parse_params(given) == Params(n_estimators=20, learning_rate=0.5, seed=3, max_bin=255)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("num_leaves", 31, "Ours is 'max_leaves'"),
        ("eta", 0.1, "Ours is 'learning_rate'"),
        ("l2_leaf_reg", 3, "Ours is 'reg_lambda'"),
        ("random_state", 0, "Ours is 'seed'"),
        ("cat_features", [0], "Ours is 'categorical'"),
        ("learnig_rate", 0.1, "Did you mean 'learning_rate'"),
        ("zzz", 1, "The parameters are 'objective'"),
        ("n_estimators", 0, "greater than or equal to 1"),
        ("n_estimators", 2.5, "integer"),
        ("learning_rate", np.nan, "cannot be nan"),
        ("growth", "lossguide", "'leafwise'"),
        ("early_stopping", True, "Patience in rounds"),
        ("max_depth", np.True_, "not a switch"),
        ("positive_class", [1], r"cannot be \[1\]"),
    ],
)
def test_a_bad_parameter_is_named(name, value, cause):
    with pytest.raises(ParameterError, match=cause) as error:
        parse_params({name: value})
    assert error.value.field == name


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"objective": "regression", "positive_class": True}, "applies to binary"),
        ({"growth": "oblivious", "max_depth": 15}, "at most 14"),
    ],
)
def test_parameters_that_conflict(given, cause):
    with pytest.raises(ParameterError, match=cause):
        parse_params(given)

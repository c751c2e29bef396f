import numpy as np
import pytest

from treekiln.core.errors import ParameterError
from treekiln.core.params import Params, parse_params


def test_text_and_numpy_values_are_converted_and_none_is_unset():
    given = {"n_estimators": "20", "learning_rate": np.float32(0.5), "seed": np.int64(3), "max_bin": None}
    assert parse_params(given) == Params(n_estimators=20, learning_rate=0.5, seed=3)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("num_leaves", 31, "Ours is 'max_leaves'"),
        ("eta", 0.1, "Ours is 'learning_rate'"),
        ("l2_leaf_reg", 3, "Ours is 'reg_lambda'"),
        ("random_state", 0, "Ours is 'seed'"),
        ("cat_features", [0], "Ours is 'categorical'"),
        ("learnig_rate", 0.1, "Did you mean 'learning_rate'"),
        ("top_rate", 0.2, "Ours is 'goss'"),
        ("zzz", 1, "The parameters are 'objective'"),
        ("n_estimators", 0, "greater than or equal to 1"),
        ("n_estimators", 2.5, "integer"),
        ("learning_rate", np.nan, "cannot be nan"),
        ("growth", "lossguide", "'leafwise'"),
        ("early_stopping", True, "Patience in rounds"),
        ("max_depth", np.True_, "not a switch"),
        ("goss", True, "Shares of the rows"),
        ("goss", "0.2", "0.2,0.1"),
        ("monotone", "age", "name:number"),
        ("monotone", {"age": 2}, "less than or equal to 1"),
        ("monotone", [1, 0], "area:1,age:-1"),
        ("interactions", "[" * 100_000, "nested too deeply"),
        ("class_weight", {"a": -1}, "greater than"),
        ("positive_class", [1], r"cannot be \[1\]"),
    ],
    ids=lambda value: str(value)[:20],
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
        ({"objective": "mae", "quantile": 0.9}, "applies to quantile"),
        ({"objective": "poisson", "class_weight": "balanced"}, "applies to binary and multiclass"),
        ({"objective": "quantile", "monotone": {0: 1}}, "would break `monotone`"),
        ({"objective": "multiclass", "monotone": {0: 1}}, "cannot all rise"),
        ({"goss": (0.2, 0.1), "subsample": 0.5}, "two ways to draw"),
        ({"goss": (0.8, 0.3)}, "more than all rows"),
        ({"exact": True, "max_bin": 10}, "does not apply"),
        ({"bundle_features": False, "max_conflict": 0.1}, "applies to bundles"),
    ],
)
def test_parameters_that_conflict(given, cause):
    with pytest.raises(ParameterError, match=cause):
        parse_params(given)


@pytest.mark.parametrize(
    ("name", "value", "spellings"),
    [
        ("goss", (0.2, 0.1), ["0.2,0.1", "(0.2, 0.1)", "[0.2, 0.1]", np.array([0.2, 0.1])]),
        ("monotone", {"a:b": 1, "c": -1}, ["a:b:1, c:-1", '{"a:b": 1, "c": -1}']),
        ("interactions", [["a", "b"], ["c"]], ["a,b;c", '[["a", "b"], ["c"]]', [("a", "b"), {"c"}]]),
        ("class_weight", {"yes": 5}, ["yes:5", '{"yes": 5}', {np.str_("yes"): np.float32(5)}]),
    ],
)
def test_lists_and_mappings_can_be_spelled_as_text(name, value, spellings):
    assert [getattr(parse_params({name: each}), name) for each in spellings] == [value] * len(spellings)

from numpy.testing import assert_array_equal

from treekiln.core.forest import ARRAY_TYPES


def assert_same_forest(actual, expected):
    for name in ARRAY_TYPES:
        assert_array_equal(getattr(actual, name), getattr(expected, name), err_msg=name)

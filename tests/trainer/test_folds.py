import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treekiln.trainer.folds import Partitioning

SIZES = st.lists(st.sampled_from([1, 2, 3, 50]), min_size=2, max_size=12)


def test_stratified_folds_share_each_class_evenly():
    classes = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [90, 23, 2]))
    folds = Partitioning(classes, None, None).folds(1, np.ones(115, bool), 5)
    assert [np.ptp(np.bincount(folds[classes == each], minlength=5)) for each in range(3)] == [0, 1, 1]


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(sizes=SIZES, n_folds=st.integers(2, 12), share=st.floats(0.01, 0.99), by_time=st.booleans())
def test_groups_and_times_are_never_divided_and_no_side_is_empty(sizes, n_folds, share, by_time):
    units = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    parts, n_folds = (
        Partitioning(None, None, units) if by_time else Partitioning(None, units, None),
        min(n_folds, len(sizes)),
    )
    eligible = np.ones(len(units), bool)
    held = parts.hold_out(3, eligible, share)
    assert held.mean() <= (1 + share) / 2
    assert held.any() or max(sizes) > len(units) / 2
    for marks, count in [(parts.folds(3, eligible, n_folds), n_folds), (held, 1 + held.any())]:
        assert np.unique(marks).tolist() == list(range(count))
        assert len(set(zip(units, marks, strict=True))) == len(sizes)
        assert not by_time or (np.diff(marks[np.argsort(units)].astype(int)) >= 0).all()


def test_the_last_groups_are_those_that_end_last():
    parts = Partitioning(None, np.array([0, 0, 1, 1, 2, 2]), np.array([0, 9, 5, 6, 1, 2]))
    assert parts.hold_out(0, np.ones(6, bool), 0.34).tolist() == [True] * 2 + [False] * 4


@pytest.mark.parametrize(
    "parts", [Partitioning(None, np.arange(1000) // 4, None), Partitioning(None, None, np.arange(1000))]
)
def test_the_share_is_of_the_eligible_rows(parts):
    eligible = np.arange(1000) % 2 == 0
    held = parts.hold_out(0, eligible, 0.2)
    assert (held.sum(), (held & eligible).sum()) == (100, 100)

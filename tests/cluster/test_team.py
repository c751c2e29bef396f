"""What a team computes together, against the plain answer for all rows. Threads stand in for the workers."""

import copy
import math
import queue
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treekiln.core import sums
from treekiln.core.meetings import meet_by_group, places_in_order
from treekiln.core.team import ALONE, Team
from treekiln.trainer.driver import is_near_other_units
from treekiln.trainer.folds import Partitioning
from treekiln.trainer.gradients import Magnitudes
from treekiln.trainer.quantiles import median, quantiles

N_ROWS, SIZES = 1000, [1, 2, 3, 7]


class QueueWires:
    def __init__(self, queues, rank):
        self.send = lambda to, value: queues[rank][to].put(copy.deepcopy(value))
        self.receive = lambda sender: queues[sender][rank].get(timeout=60)


def in_team(size, work):
    """Each member's rows and its `work(team, rows)`. Of three members or more, the last has no rows."""
    owners = np.random.default_rng(size).integers(0, size - (size > 2), N_ROWS)
    queues = [[queue.SimpleQueue() for _ in range(size)] for _ in range(size)]
    shares = [np.flatnonzero(owners == rank) for rank in range(size)]
    with ThreadPoolExecutor(size) as pool:
        results = pool.map(lambda rank: work(Team(rank, size, QueueWires(queues, rank)), shares[rank]), range(size))
        return list(zip(shares, results, strict=True))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("scale", [1e-250, 1, 1e250])
def test_totals_are_accurate_and_the_same_for_any_division(size, scale):
    rng = np.random.default_rng(0)
    values = rng.standard_normal(N_ROWS) * np.exp(3 * rng.standard_normal(N_ROWS)) * scale
    [alone] = sums.totals(ALONE, values)
    assert alone == pytest.approx(math.fsum(values), rel=1e-12, abs=0)
    assert [total for _, [total] in in_team(size, lambda team, rows: sums.totals(team, values[rows]))] == [alone] * size


def test_totals_of_nothing_of_repeats_and_of_what_is_not_finite():
    arrays = (
        np.empty(0),
        np.broadcast_to(0.25, 10),
        np.array([1, -np.inf]),
        np.array([np.inf, -np.inf]),
        np.array([np.nan]),
    )
    assert_array_equal(sums.totals(ALONE, *arrays), [0, 2.5, -np.inf, np.nan, np.nan])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("share", [0.001, 0.5, 0.9])
def test_quantiles_are_numpys(size, share):
    rng = np.random.default_rng(1)
    sets = [rng.standard_normal(N_ROWS), rng.integers(-3, 3, N_ROWS).astype(float), -rng.random(N_ROWS) * 1e-200]
    weights = rng.lognormal(size=N_ROWS)

    def find(team, rows):
        own, own_weights = [each[rows] for each in sets], [sums.summable(team, weights[rows])] * len(sets)
        return quantiles(team, own, None, share), quantiles(team, own, own_weights, share), median(team, own[0])

    for _, (plain, weighted, middle) in in_team(size, find):
        assert_array_equal(plain, np.quantile(sets, share, axis=1, method="inverted_cdf"))
        assert_array_equal(weighted, np.quantile(sets, share, axis=1, method="inverted_cdf", weights=weights))
        assert middle == np.median(sets[0])


@pytest.mark.parametrize("size", SIZES)
def test_places_are_those_of_a_stable_sort(size):
    keys = np.random.default_rng(2).integers(0, 40, N_ROWS)
    expected = keys.argsort(kind="stable").argsort()
    for rows, places in in_team(size, lambda team, rows: places_in_order(team, keys[rows], rows)):
        assert_array_equal(places, expected[rows])


@pytest.mark.parametrize("size", SIZES)
def test_a_group_meets_whole_at_a_member_that_has_some_of_it(size):
    groups, hosts = np.random.default_rng(3).integers(0, 400, N_ROWS), defaultdict(set)

    def meet(team, rows):
        meeting = meet_by_group(team, groups[rows], rows)
        return (hosted := meeting.bring(rows)), meeting.take_home(hosted)

    for rank, (rows, (hosted, returned)) in enumerate(in_team(size, meet)):
        assert_array_equal(returned, rows)
        assert set(groups[hosted]) <= set(groups[rows])
        for group in groups[hosted]:
            hosts[group].add(rank)
    assert [len(each) for each in hosts.values()] == [1] * len(set(groups))


@pytest.mark.parametrize("size", SIZES[1:])
@pytest.mark.parametrize("given", ["", "classes", "groups", "times", "groups times"])
def test_held_out_rows_and_folds_are_one_machines(size, given):
    rng = np.random.default_rng(4)
    columns = {
        "classes": rng.geometric(0.6, N_ROWS),
        "groups": rng.geometric(0.3, N_ROWS),
        "times": rng.geometric(0.1, N_ROWS),
    }
    eligible = rng.random(N_ROWS) < 0.9

    def divide(team, rows):
        parts = Partitioning(*(each[rows] if name in given else None for name, each in columns.items()), team, rows)
        return np.array([parts.hold_out(1, eligible[rows], 0.3), parts.folds(1, eligible[rows], 10)])

    expected = divide(ALONE, np.arange(N_ROWS))
    for rows, found in in_team(size, divide):
        assert_array_equal(found, expected[:, rows])


@pytest.mark.parametrize(("total", "is_near"), [(1024 - 1e-12, True), (1024, True), (1023.9, False)])
def test_a_sum_beside_a_power_of_two_is_not_trusted_to_choose_units(total, is_near):
    assert is_near_other_units(Magnitudes(np.array([total, 700]), np.ones(2), 1, 2000)) == is_near

import os

import pytest

from treekiln.core.errors import ParameterError
from treekiln.core.threads import run_in_pieces, run_on_threads, thread_count, usable_cpus


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "1000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "1 0\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({}, 8),
    ],
)
def test_the_cpu_quota_limits_the_default(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == cpus


def test_an_explicit_count_overrides_the_default():
    assert thread_count(200) == 200


@pytest.mark.parametrize("threads", [0, -1, 257, 1.5, "2"])
def test_bad_counts(threads):
    with pytest.raises(ParameterError, match="from 1 to 256"):
        thread_count(threads)


@pytest.mark.parametrize("size", [0, 1, 7, 8, 100])
def test_pieces_cover_the_range_once(size):
    seen = []
    run_in_pieces(lambda start, stop: seen.extend(range(start, stop)), size, 7, 4)
    assert sorted(seen) == list(range(size))


def test_an_error_on_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_on_threads(lambda thread: 1 / (thread - 2), 3)

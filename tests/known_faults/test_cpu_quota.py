"""Quotas that are not at the top of the cgroup folder. tests/core/test_threads.py has those that are."""

import os

import pytest

from treekiln.core.threads import usable_cpus


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/system.slice/ours", {"system.slice/ours/cpu.max": "200000 100000"}, 2),
        ("0::/pod/ours", {"pod/cpu.max": "300000 100000", "pod/ours/cpu.max": "max 100000"}, 3),
        ("0::/pod/ours", {"pod/cpu.max": "300000 100000", "pod/ours/cpu.max": "500000 100000"}, 3),
        ("0::/pod/ours", {"pod/theirs/cpu.max": "100000 100000"}, 8),
        ("5:cpuset:/theirs\n4:cpu,cpuacct:/ours", v1("cpu/ours", "200000") | v1("cpu/theirs", "100000"), 2),
        ("4:cpu,cpuacct:/docker/hidden", v1("cpu,cpuacct", "200000"), 2),
        ("damaged", {"cpu.max": "200000 100000"}, 2),
    ],
)
def test_the_tightest_quota_over_this_process_sets_the_default(tmp_path, monkeypatch, membership, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path, tmp_path / "membership") == cpus

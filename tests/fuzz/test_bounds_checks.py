"""The long fuzzing runs rely on NUMBA_BOUNDSCHECK=1, so it must catch each way in which kernels reach memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROBE = """
import json
from typing import NamedTuple
import numba
import numpy as np
from treekiln.core.jit import inlined, kernel
from treekiln.core.pinned import Pinned
from treekiln.core.simd import at, count_below, load, load_bytes, store

class Tables(NamedTuple):
    values: np.ndarray

@inlined
def reach(values, way, index):
    if way == 0:
        return at(values, index)[0]
    if way == 1:
        return at(at(values, 4), 0)[index - 4]
    if way == 2:
        store(values, 0, load(values, index, 4))
    if way == 3:
        store(at(values, 0), index, load(values, 0, 4))
    if way == 4:
        return count_below(values, index, 4, 0.5)
    return load_bytes(values, index, 8) if way == 5 else 0

@kernel
def probe(tables, way, index):
    return reach(tables.values, way, index)

def is_caught(way, index):
    try:
        probe.compile((pinned.type, *[numba.int64] * 2))(pinned.address, way, index)
    except IndexError:
        return True
    return False

pinned = Pinned(Tables(np.zeros(48)[16:32]))
print(json.dumps([[index for index in range(-16, 24) if not is_caught(way, index)] for way in range(6)]))
"""


def run_checked(cache, *arguments):
    variables = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache)}
    ended = subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def test_pointers_and_vectors_are_checked_to_the_last_element(tmp_path):
    (tmp_path / "probe.py").write_text(PROBE)
    passed = json.loads(run_checked(tmp_path, tmp_path / "probe.py"))
    pointer, subscript, load, store, count_below, load_bytes = passed
    assert pointer == load_bytes == list(range(16))
    assert load == store == count_below == list(range(13))
    assert subscript == list(range(-8, 16))  # A negative subscript counts from the end, as in any array.


def test_engines_stay_within_their_arrays_for_every_shape_of_forest(tmp_path):
    """A forest without a split once had the nodes engine read beyond its codes, unnoticed by any result."""
    tests = Path(__file__).parents[1] / "compiler"
    run_checked(tmp_path, "-m", "pytest", tests / "test_engines.py", tests / "test_shap.py")

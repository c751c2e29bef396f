"""The tests in `on_gpu` need a GPU or the simulator. test_simulated.py runs them under the latter, in a new process."""

import os
import pickle
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import treekiln as tk
from treekiln.core.devices import require_gpu


@pytest.fixture(scope="session")
def gpu():
    try:
        require_gpu()
    except tk.TreekilnError:
        pytest.skip("needs a GPU, or NUMBA_ENABLE_CUDASIM=1")
    from treekiln.core.cuda import kernels

    launches, bind = set(), kernels.Kernel.bind

    def recording_bind(kernel, *arguments, **options):
        launches.add((kernel.function.__module__, kernel.function.__name__, kernels.signature_of(arguments)))
        return bind(kernel, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels.Kernel, "bind", recording_bind)
        if kernels.SIMULATED:
            patch.setattr("numba.cuda.simulator.kernelapi.FakeCUDAShared.array", shared_array)
            patch.setattr("numba.cuda.simulator.kernel.BlockThread.is_alive", is_alive_after_a_pause)
        yield
    if path := os.environ.get("TREEKILN_TEST_LAUNCHES"):
        Path(path).write_bytes(pickle.dumps(launches))


def shared_array(memory, shape, dtype):
    """The simulator's own can give two threads that ask at once an array each."""
    if shape == 0:
        return memory._dynshared.view(dtype)
    caller = sys._getframe(1)
    return memory._allocations.setdefault((caller.f_code, caller.f_lineno), np.full(shape, 12345, dtype))


def is_alive_after_a_pause(thread):
    """The simulator polls this without rest, which takes most of the time from the threads that it waits for."""
    time.sleep(1e-5)
    return threading.Thread.is_alive(thread)

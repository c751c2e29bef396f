"""Without a GPU: run the real kernels under the simulator, then compile them with the types that they were given."""

import importlib
import os
import pickle
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from treekiln.core.cuda import compiling, kernels
from treekiln.core.cuda.memory import Span

pytestmark = pytest.mark.skipif(kernels.SIMULATED, reason="the simulator cannot compile")

CAPABILITY = (7, 5)


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    launches = tmp_path_factory.mktemp("simulation") / "launches"
    command = [sys.executable, "-m", "pytest", "--tb=short", Path(__file__).with_name("on_gpu")]
    variables = {"NUMBA_ENABLE_CUDASIM": "1", "TREEKILN_TEST_LAUNCHES": str(launches)}
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return run, launches


@pytest.fixture
def absent_gpu(monkeypatch):
    """Numba asks the GPU for its architecture whenever it compiles a function that a kernel calls."""
    device = SimpleNamespace(compute_capability=CAPABILITY)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)


def all_kernels():
    for package in map(importlib.import_module, ("treekiln.trainer.cuda", "treekiln.compiler.cuda")):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            members = vars(importlib.import_module(module.name)).values()
            yield from (each for each in members if isinstance(each, kernels.Kernel))


def example_of(kind):
    if isinstance(kind, numba.types.BaseTuple):
        return tuple(map(example_of, kind))
    return Span(0, (1,) * kind.ndim, np.dtype("u1"), None, None) if isinstance(kind, numba.types.Array) else 0


def test_the_simulator_gives_the_results_of_the_cpu(simulation):
    run, _ = simulation
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.usefixtures("absent_gpu")
@pytest.mark.parametrize("kernel", dict.fromkeys(all_kernels()), ids=lambda kernel: kernel.function.__name__)
def test_kernel_compiles_and_rounds_as_the_cpu_does(simulation, kernel):
    name, launches = (kernel.function.__module__, kernel.function.__name__), pickle.loads(simulation[1].read_bytes())
    signatures = sorted((launch[2] for launch in launches if launch[:2] == name), key=repr)
    assert signatures, "No test launches this kernel."
    library = compiling.compile_kernel(kernel.function, signatures[0], CAPABILITY, kernel.bounds)
    ptx = library.get_asm_str(CAPABILITY)
    assert ".target sm_75" in ptx
    # Without a rounding mode, the assembler would be free to fuse an operation with the next.
    assert not re.findall(r"\b(?:fma\.rn|mad\.rn|mul|add|sub)\.f64", ptx)
    parameters = re.findall(r"\.param \.[a-z](\d+)", ptx[ptx.index(".entry") : ptx.index(".maxntid")])
    assert parameters == ["64" for _ in kernels._words(tuple(map(example_of, signatures[0])))]


@pytest.mark.usefixtures("absent_gpu")
def test_machine_code_is_cached_until_it_is_damaged_or_stale(monkeypatch, tmp_path):
    from treekiln.trainer.cuda.partition import gather_scores

    compiled, compile_kernel = [], compiling.compile_kernel
    monkeypatch.setattr(compiling, "cache_folder", lambda _: tmp_path)
    monkeypatch.setattr(compiling, "compile_kernel", lambda *given: compiled.append(1) or compile_kernel(*given))
    signature = kernels.signature_of((np.zeros((1, 1)), np.zeros(1, int), np.zeros((1, 1))))

    def n_compiled():
        assert compiling.machine_code(gather_scores.function, signature, CAPABILITY, gather_scores.bounds).startswith(
            b"\x7fELF"
        )
        return len(compiled)

    assert [n_compiled(), n_compiled()] == [1, 1]
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert n_compiled() == 2
    monkeypatch.setattr(compiling, "_hash_sources", lambda _: b"edited")
    assert n_compiled() == 3

"""device=cuda never falls back to the CPU. These tests need neither a GPU nor the extra."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import treekiln as tk

X = np.random.default_rng(0).standard_normal((40, 3))
y = np.arange(40) % 3


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"X": scipy.sparse.csr_matrix(X)}, "a sparse matrix"),
        ({"group": np.arange(40) // 10}, "objective=lambdarank"),
        ({"objective": lambda target, scores: (scores - target, 1)}, "an objective function"),
        ({"goss": (0.2, 0.2)}, "goss"),
        ({"bundle_features": True}, "bundle_features"),
        ({"max_conflict": 0.1}, "max_conflict"),
    ],
)
def test_options_that_the_gpu_lacks(options, name):
    with pytest.raises(tk.TreekilnError, match=f"device=cuda cannot train with {name}.*device=cpu"):
        tk.train(**{"X": X, "y": y, "device": "cuda", **options})


def test_unknown_devices():
    with pytest.raises(tk.TreekilnError, match=r"device cannot be 'gpu'.*'cpu' or 'cuda'"):
        tk.train(X, y, device="gpu")
    with pytest.raises(tk.TreekilnError, match=r"device cannot be 'gpu'.*'cpu' or 'cuda'"):
        tk.train(X, y).predict(X, device="gpu")


SCRIPT = """
import sys
{setup}
import pytest, treekiln as tk
X, y = [[0.0], [1.0]], [0.5, 1.5]
model = tk.train(X, y)
model.predict(X)
assert "numba.cuda" not in sys.modules
for call in (lambda: tk.train(X, y, device="cuda"), lambda: model.predict(X, device="cuda")):
    with pytest.raises(tk.TreekilnError, match="device=cuda cannot be used.*{cause}.*device=cpu"):
        call()
"""


@pytest.mark.parametrize(
    ("setup", "cause"),
    [("sys.modules['numba_cuda'] = None", "needs the gpu extra"), ("", "(no NVIDIA GPU|needs the gpu extra)")],
    ids=["no extra", "no gpu"],
)
def test_no_usable_gpu(setup, cause):
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}
    command = [sys.executable, "-c", SCRIPT.format(setup=setup, cause=cause)]
    run = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr

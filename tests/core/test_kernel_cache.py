import os
import subprocess
import sys

CALLER = """
from pack.part.callee import step
from treekiln.core.jit import kernel

@kernel
def twice(x):
    return 2 * step(x)

print(twice(1), "cached" if twice.stats.cache_hits else "compiled")
"""
CALLEE = """
from treekiln.core.jit import helper

@helper
def step(x):
    return x + {}
"""


def test_the_cache_follows_edits_to_a_callee_and_survives_damage(tmp_path):
    def run():
        # Bytecode is stamped by the second, which is too coarse for these edits.
        command = [sys.executable, "-B", "-c", "import pack.part.caller"]
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout.strip()

    folder = tmp_path / "pack" / "part"
    folder.mkdir(parents=True)
    (folder / "caller.py").write_text(CALLER)
    (folder / "callee.py").write_text(CALLEE.format(1))
    assert run() == "4 compiled"
    (folder / "callee.py").write_text(CALLEE.format(2))
    assert run() == "6 compiled"
    [index] = (tmp_path / "cache").rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:40])
    assert run() == "6 compiled"
    assert run() == "6 cached"

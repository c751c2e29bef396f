import pickle
import subprocess
import sys
from pathlib import Path


def test_the_image_would_hold_every_kernel(tmp_path):
    script = Path(__file__).parents[2] / "deploy" / "bake_kernels.py"
    result = subprocess.run([sys.executable, script, "record", tmp_path / "list"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    portable, _ = pickle.loads((tmp_path / "list").read_bytes())
    assert {"_drive", "_score", "_list_cells"} <= {name for _, name, _ in portable}

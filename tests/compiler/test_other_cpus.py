"""The engines as other instruction sets get them. Numba fixes its target at import, so this file runs itself anew."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest


def score_and_print_ir():
    from forests import edge_rows, random_forest

    from treekiln.compiler import reference, scoring
    from treekiln.compiler.compiled import CompiledForest

    for shape in ({"n_trees": 23, "max_leaves": 200}, {"n_outputs": 4, "width": 2}):
        forest = random_forest(1, **{"n_outputs": 2, **shape})
        compiled, rows = CompiledForest(forest), edge_rows(forest, 700)
        assert "across" in compiled.describe()["unfit"]
        for engine in ("lanes", "nodes"):
            assert (compiled.predict(rows, "raw", engine=engine) == reference.raw_scores(forest, rows)).all()
    print(
        next(ir for signature, ir in scoring._score.inspect_llvm().items() if "LaneTables" in str(signature[1].dtype))
    )


def assembly(ir, triple, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine, module = llvm.Target.from_triple(triple).create_target_machine(cpu), llvm.parse_assembly(ir)
    module.triple, module.data_layout = triple, str(machine.target_data)
    return machine.emit_assembly(module)


@pytest.mark.skipif(platform.machine() != "x86_64" or not llvm.get_host_cpu_features().get("avx2"), reason="needs AVX2")
def test_avx2_gives_the_same_bits_and_the_same_code_compiles_to_neon(tmp_path):
    target = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    variables = os.environ | target | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    result = subprocess.run([sys.executable, __file__], env=variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    avx2 = assembly(result.stdout, "x86_64-unknown-linux-gnu", "x86-64-v3")
    assert re.search(r"vcmp\w+pd.*ymm", avx2)
    assert "zmm" not in avx2
    neon = assembly(result.stdout, "aarch64-unknown-linux-gnu", "generic")
    for instruction in (
        r"fcmgt\s+v\d+\.2d",
        r"(bsl|bit|bif)\s+v\d+\.16b",
        r"eor\s+v\d+\.16b",
    ):  # ranks, steps, Gray code
        assert len(re.findall(instruction, neon)) >= 16


if __name__ == "__main__":
    score_and_print_ir()

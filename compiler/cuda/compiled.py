"""A forest ready to predict on a GPU."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from treekiln.compiler.cuda.scoring import SHARED_BYTES, Scratch, number_leaves, score_rows
from treekiln.compiler.cuda.tables import Tables, pack_tables
from treekiln.compiler.engines.base import Engine, unfit_error
from treekiln.compiler.rare_links import RARE_LINKS
from treekiln.core.aliases import Array
from treekiln.core.cuda.driver import device_number, wait
from treekiln.core.cuda.memory import DeviceArray, borrow, empty, result_array
from treekiln.core.cuda.transfers import download, upload
from treekiln.core.errors import DataError, ParameterError, quote
from treekiln.core.forest import LINKS
from treekiln.core.jit import NATIVE_FLOATS, native_floats
from treekiln.core.links import IDENTITY
from treekiln.core.threads import thread_count

ENGINES = ("oblivious", "nodes")
PART_VALUES = 1 << 27  # A host matrix travels in parts, so it may be larger than the GPU's memory.
MAX_SCRATCH_VALUES = 1 << 25


class CudaForest:
    """It gives the same bits as `CompiledForest`, and any number of threads may use it at once."""

    def __init__(self, engines: Mapping[str, Engine]) -> None:
        self._engines, self._forest = engines, engines["nodes"].forest
        self._unfit = {name: engines[name].why_unfit() for name in ENGINES}
        self._tables: dict[tuple[int, str], Tables] = {}

    def predict(self, rows: Array, output: str, threads: int | None = None, engine: str | None = None) -> Array:
        """As `CompiledForest.predict`, but leaves are int32."""
        tables, (shape, dtype) = self._tables_for(engine), self._result_of(len(rows), output)
        out: Array = np.empty(shape, dtype)
        part_rows, n_threads = max(1, PART_VALUES // max(rows.shape[1], *shape[1:], 1)), thread_count(threads)
        for start in range(0, len(rows), part_rows):
            part, target = native_floats(rows[start : start + part_rows]), out[start : start + part_rows]
            scores = empty((target.size,), dtype)
            self._run(tables, upload(part, n_threads), output, scores)
            download(scores, target, n_threads)
        if output == "value" and self._forest.link in RARE_LINKS:
            return RARE_LINKS[self._forest.link](out.reshape(len(rows), self._forest.n_outputs)).reshape(shape)
        return out

    def predict_in_place(self, array: Any, output: str, engine: str | None = None) -> Any:
        """Read a device array where it lies, and leave the result on the GPU too."""
        rows, forest, tables = borrow(array), self._forest, self._tables_for(engine)
        if rows.shape[1:] != (forest.n_features,) or rows.dtype not in NATIVE_FLOATS:
            wanted = f"Give float32 or float64 of shape (n_rows, {forest.n_features})."
            raise DataError(f"The device array is {rows.dtype} of shape {rows.shape}. {wanted}")
        if output == "value" and forest.link in RARE_LINKS:
            problem = f"This model's output transform, {forest.link}, runs on the host."
            raise ParameterError(f"{problem} Use output='raw', or give a host array.", "output")
        out = result_array(*self._result_of(rows.shape[0], output))
        self._run(tables, rows, output, borrow(out.reshape(out.size) if out.size else out))
        wait()
        return out

    def _result_of(self, n_rows: int, output: str) -> tuple[tuple[int, ...], type]:
        if output == "leaf":
            return (n_rows, self._forest.n_trees), np.int32
        return (n_rows, self._forest.n_outputs) if self._forest.n_outputs > 1 else (n_rows,), np.float64

    def _tables_for(self, engine: str | None) -> Tables:
        if engine is None or engine == "auto":
            engine = next(name for name in ENGINES if not self._unfit[name])
        if engine not in ENGINES:
            raise ParameterError(f"device=cuda has no engine {quote(engine)}. Use 'nodes' or 'oblivious'.", "engine")
        if reason := self._unfit[engine]:
            raise unfit_error(engine, reason)
        key = device_number(), engine
        if key not in self._tables:
            self._tables[key] = upload(pack_tables(self._engines[engine]))
        return self._tables[key]

    def _run(self, tables: Tables, rows: DeviceArray, output: str, out: DeviceArray) -> None:
        if not out.nbytes:
            return
        forest, kernel = self._forest, number_leaves if output == "leaf" else score_rows
        # An odd number of words apart, the threads' codes of one plane all lie in different banks.
        n_codes = 2 * (-(-tables.planes.recipes.shape[0] // 2) | 1)
        n_blocks = kernel.blocks_for(min(rows.shape[0], MAX_SCRATCH_VALUES // max(n_codes, forest.n_outputs)))
        n_threads, shared_bytes = n_blocks * kernel.n_threads, 2 * n_codes * kernel.n_threads
        fits = shared_bytes <= SHARED_BYTES
        codes = empty((0 if fits else n_threads * n_codes,), np.uint16)
        arguments = [tables, rows, Scratch(n_codes, codes, empty((forest.n_outputs + 1, n_threads), np.float64)), out]
        if output != "leaf":
            link = IDENTITY if output == "raw" or forest.link in RARE_LINKS else LINKS.index(forest.link)
            arguments += [link, float(forest.divisor), 1.0 if output == "raw" else float(forest.link_scale)]
        kernel.bind(*arguments, shared_bytes=shared_bytes * fits)(n_blocks)

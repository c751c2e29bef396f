"""A forest ready to predict: picks an engine for each batch and spreads large batches over threads."""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from treekiln.compiler.cuts import find_cuts
from treekiln.compiler.engines.across import AcrossEngine
from treekiln.compiler.engines.base import Engine, unfit_error
from treekiln.compiler.engines.bit_index import BitIndex
from treekiln.compiler.engines.lanes import LanesEngine
from treekiln.compiler.engines.nodes import NodesEngine
from treekiln.compiler.engines.oblivious import ObliviousEngine
from treekiln.compiler.engines.slices import BLOCK
from treekiln.compiler.rare_links import RARE_LINKS
from treekiln.compiler.scoring import LEAF_NUMBERS, RAW, Program
from treekiln.compiler.shap import Explainer
from treekiln.core.aliases import Array
from treekiln.core.devices import require_gpu
from treekiln.core.errors import ParameterError, listing, quote
from treekiln.core.forest import LINKS, Forest
from treekiln.core.jit import NATIVE_FLOATS, native_floats
from treekiln.core.links import IDENTITY
from treekiln.core.threads import run_in_pieces, thread_count

if TYPE_CHECKING:
    from treekiln.compiler.cuda.compiled import CudaForest

ENGINES: tuple[type[Engine], ...] = (ObliviousEngine, LanesEngine, AcrossEngine, NodesEngine)

QUANTISE_NS = 1.2  # per value
MIN_PIECE_NS = 150e3  # Handing less work to another thread costs more than it saves.
MAX_PIECE_NS = 20e6  # Ctrl-C waits for a piece.


class CompiledForest:
    """Every engine gives the same bits, so a row's score depends on neither its batch nor the thread count."""

    def __init__(self, forest: Forest) -> None:
        self.forest, self._cuts = forest, find_cuts(forest)
        index = BitIndex(forest, self._cuts)
        self._engines = {kind.name: kind(forest, self._cuts, index) for kind in ENGINES}
        self._unfit = {name: engine.why_unfit() for name, engine in self._engines.items()}
        self._programs: dict[str, Program] = {}
        self._explainers: dict[bytes, Explainer] = {}
        self._rare_link = RARE_LINKS.get(forest.link)
        link = IDENTITY if self._rare_link else LINKS.index(forest.link)
        self._outputs = {
            "value": (link, forest.n_outputs),
            "raw": (RAW, forest.n_outputs),
            "leaf": (LEAF_NUMBERS, forest.n_trees),
        }
        names = [name for name, reason in self._unfit.items() if not reason]
        sizes = np.arange(BLOCK + 1)
        costs = np.array([self._engines[name].cost_ns(sizes) for name in names])
        self._n_features = forest.n_features
        self._fastest = [names[best] for best in costs.argmin(axis=0)]
        self._ns = (costs.min(axis=0) + sizes * QUANTISE_NS * (len(self._cuts.sources) + 1)).tolist()
        self._few_rows = max(0, np.searchsorted(self._ns, 2 * MIN_PIECE_NS).item() - 1)

    def predict(self, rows: Array, output: str, threads: int | None = 1, engine: str | None = None) -> Array:
        """Score a (n_rows, n_features) matrix: a column per output for "value" and "raw", per tree for "leaf".

        The scores of a forest with one output have the shape (n_rows,).
        """
        n_rows, n_features = rows.shape
        if n_features != self._n_features:
            raise ValueError(f"The forest has {self._n_features} features, the matrix {n_features}.")
        if rows.dtype not in NATIVE_FLOATS:
            rows = native_floats(rows)
        n_threads, fastest = thread_count(threads), self._fastest[n_rows if n_rows < BLOCK else BLOCK]
        program = (engine is None and self._programs.get(fastest)) or self._program(engine, fastest)
        link, width = self._outputs[output]
        out = np.empty(n_rows * width)
        if n_rows <= self._few_rows:
            program.run(rows, link, out, 0, n_rows)
        else:
            piece = self._piece(n_rows, program, n_threads)
            run_in_pieces(functools.partial(program.run, rows, link, out), n_rows, piece, n_threads)
        if self._rare_link and output == "value":
            with np.errstate(over="ignore"):  # to infinity, as in the kernels
                out = self._rare_link(out.reshape(n_rows, width)).ravel()
        return out if width == 1 and link != LEAF_NUMBERS else out.reshape(n_rows, width)

    @functools.cached_property
    def on_gpu(self) -> "CudaForest":
        require_gpu()
        from treekiln.compiler.cuda.compiled import CudaForest

        return CudaForest(self._engines)

    def explain(self, rows: Array, player_of: Array, n_threads: int = 1) -> Array:
        """SHAP values of the raw scores: (n_rows, n_outputs, n_players + 1), the bias last.

        `player_of` numbers the features; those that share a number are explained as one.
        """
        if rows.shape[1:] != (self.forest.n_features,) or player_of.shape != rows.shape[1:]:
            raise ValueError(f"The forest has {self.forest.n_features} features, the matrix {rows.shape[1]}.")
        key = player_of.tobytes()
        if key not in self._explainers:
            self._explainers[key] = Explainer(self.forest, self._cuts, player_of)
        return self._explainers[key].explain(native_floats(rows), n_threads)

    def estimate_ns(self, n_rows: int) -> float:
        """Roughly how long one thread takes to score this many rows."""
        return float(self._ns[n_rows] if n_rows <= BLOCK else self._ns[BLOCK] * n_rows / BLOCK)

    def warm(self) -> None:
        """Pack the tables and load the kernels that float64 batches of any size will use."""
        for name in set(self._fastest[1:]):
            self.predict(np.zeros((1, self.forest.n_features)), "value", engine=name)

    def describe(self) -> dict[str, Any]:
        return {
            "one_row": self._fastest[1],
            "batch": self._fastest[BLOCK],
            "batch_from_rows": self._fastest.index(self._fastest[BLOCK], 1),
            "table_bytes": {name: self._program(name, name).n_bytes for name in dict.fromkeys(self._fastest[1:])},
            "unfit": {name: reason for name, reason in self._unfit.items() if reason},
        }

    def _piece(self, n_rows: int, program: Program, n_threads: int) -> int:
        """Rows per task: many tasks to a thread so that all end together, but none too small to pay its way."""
        total_ns = self.estimate_ns(n_rows)
        piece_ns = min(max(total_ns / (16 * n_threads), MIN_PIECE_NS), MAX_PIECE_NS) if n_threads > 1 else MAX_PIECE_NS
        unit = BLOCK if program.block == BLOCK else min(program.block, -(-n_rows // n_threads))
        return unit * math.ceil(n_rows * piece_ns / total_ns / unit)

    def _program(self, asked: str | None, fastest: str) -> Program:
        name = fastest if asked is None or asked == "auto" else asked
        if not isinstance(name, str) or name not in self._engines:
            raise ParameterError(f"There is no engine {quote(name)}. Use one of {listing(self._engines)}.", "engine")
        if name not in self._programs:
            if reason := self._unfit[name]:
                raise unfit_error(name, reason)
            self._programs[name] = Program(self._engines[name])
        return self._programs[name]

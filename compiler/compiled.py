"""A forest ready to predict: picks an engine for each batch and spreads large batches over threads."""

import functools
from typing import Any, Literal

import numpy as np

from treekiln.compiler.engines.base import BLOCK, Engine
from treekiln.compiler.engines.lanes import LanesEngine
from treekiln.compiler.engines.nodes import NodesEngine
from treekiln.compiler.engines.oblivious import ObliviousEngine
from treekiln.compiler.planes import lay_planes
from treekiln.compiler.rare_links import RARE_LINKS
from treekiln.compiler.scoring import LEAF_NUMBERS, RAW, Program
from treekiln.compiler.shap import Explainer
from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError, listing, quote
from treekiln.core.forest import LINKS, Forest
from treekiln.core.jit import native_floats
from treekiln.core.links import IDENTITY
from treekiln.core.threads import run_in_pieces

ENGINES: tuple[type[Engine], ...] = (ObliviousEngine, LanesEngine, NodesEngine)

QUANTISE_NS = 2.0  # per value
MIN_PIECE_NS = 150e3  # Handing less work to another thread costs more than it saves.
MAX_PIECE_NS = 20e6  # Ctrl-C waits for a piece.


class CompiledForest:
    """Every engine gives the same bits, so a row's score depends on neither its batch nor the thread count."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest
        self._planes, self._tests = lay_planes(forest)
        self._engines = {kind.name: kind(forest, self._tests) for kind in ENGINES}
        self._unfit = {name: engine.why_unfit() for name, engine in self._engines.items()}
        self._costs = {name: engine.cost_ns() for name, engine in self._engines.items() if not self._unfit[name]}
        self._programs: dict[str, Program] = {}
        self._explainers: dict[bytes, Explainer] = {}
        self._rare_link = RARE_LINKS.get(forest.link)
        self._links = {
            "value": IDENTITY if self._rare_link else LINKS.index(forest.link),
            "raw": RAW,
            "leaf": LEAF_NUMBERS,
        }
        self._fastest = [min(self._costs, key=functools.partial(self._block_ns, n_rows=n)) for n in range(BLOCK + 1)]
        self.row_ns = self._block_ns(self._fastest[BLOCK], BLOCK) / BLOCK

    def predict(
        self, rows: Array, output: Literal["value", "raw", "leaf"], n_threads: int = 1, engine: str | None = None
    ) -> Array:
        """Score a numeric (n_rows, n_features) matrix: a float64 column per output, or per tree for "leaf"."""
        n_rows, n_features = rows.shape
        if n_features != self.forest.n_features:
            raise ValueError(f"The forest has {self.forest.n_features} features, the matrix {n_features}.")
        rows = native_floats(rows)
        program = self._program(self._fastest[min(n_rows, BLOCK)] if engine is None or engine == "auto" else engine)
        out = np.empty((n_rows, self.forest.n_trees if output == "leaf" else self.forest.n_outputs))
        if n_rows <= BLOCK:
            program.run(rows, self._links[output], out, 0, n_rows)
        else:
            piece_ns = min(max(n_rows * self.row_ns / (4 * n_threads), MIN_PIECE_NS), MAX_PIECE_NS)
            piece = BLOCK * max(1, round(piece_ns / self.row_ns / BLOCK))
            run_in_pieces(functools.partial(program.run, rows, self._links[output], out), n_rows, piece, n_threads)
        return self._rare_link(out) if self._rare_link and output == "value" else out

    def explain(self, rows: Array, player_of: Array, n_threads: int = 1) -> Array:
        """SHAP values of the raw scores: (n_rows, n_outputs, n_players + 1), the bias last.

        `player_of` numbers the features; those that share a number are explained as one.
        """
        if rows.shape[1:] != (self.forest.n_features,) or player_of.shape != rows.shape[1:]:
            raise ValueError(f"The forest has {self.forest.n_features} features, the matrix {rows.shape[1]}.")
        key = player_of.tobytes()
        if key not in self._explainers:
            self._explainers[key] = Explainer(self.forest, self._planes, self._tests, player_of)
        return self._explainers[key].explain(native_floats(rows), n_threads)

    def estimate_ns(self, n_rows: int) -> float:
        """Roughly how long one thread takes to score this many rows."""
        return n_rows * self.row_ns if n_rows > BLOCK else self._block_ns(self._fastest[n_rows], n_rows)

    def warm(self) -> None:
        """Pack the tables and load the kernels that float64 batches of any size will use."""
        for name in set(self._fastest[1:]):
            self.predict(np.zeros((1, self.forest.n_features)), "value", engine=name)

    def describe(self) -> dict[str, Any]:
        return {
            "one_row": self._fastest[1],
            "batch": self._fastest[BLOCK],
            "batch_from_rows": self._fastest.index(self._fastest[BLOCK], 1),
            "table_bytes": {name: self._program(name).n_bytes for name in dict.fromkeys(self._fastest[1:])},
            "unfit": {name: reason for name, reason in self._unfit.items() if reason},
        }

    def _block_ns(self, name: str, n_rows: int) -> float:
        per_block, per_row = self._costs[name]
        return per_block + n_rows * (per_row + QUANTISE_NS * (len(self._planes.sources) + 1))

    def _program(self, name: str) -> Program:
        if not isinstance(name, str) or name not in self._engines:
            raise ParameterError(f"There is no engine {quote(name)}. Use one of {listing(self._engines)}.", "engine")
        if name not in self._programs:
            if reason := self._unfit[name]:
                message = f"Engine {name!r} cannot run this model: {reason}. Leave `engine` unset to get one that can."
                raise ParameterError(message, "engine")
            self._programs[name] = Program(self._engines[name], self._planes)
        return self._programs[name]

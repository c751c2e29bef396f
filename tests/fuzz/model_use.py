"""Do with a model file all that a user or the server would."""

import random
from contextlib import suppress

import numpy as np
import orjson
import pyarrow as pa
from forests import AWKWARD
from numpy.testing import assert_array_equal

import treekiln as tk
from treekiln.compiler import reference
from treekiln.compiler.compiled import ENGINES, CompiledForest

N_DISTINCT_ROWS, MAX_CELLS = 5, 1 << 20
MAX_TABLE_COLUMNS = 1000  # Reading a wider table would use up the time that is allowed for the model.


def load_and_use(content):
    try:
        model = tk.load(content)
    except tk.TreekilnError:
        return "refused"
    rng = random.Random(content)
    _compare_engines(rng, model.forest)
    described = orjson.dumps(model.describe())
    assert orjson.dumps(tk.load(model.to_bytes()).describe()) == described
    with suppress(tk.TreekilnError):
        model.warm()
    rows = [[_cell(rng, column) for column in model.schema.columns] for _ in range(3)]
    tables = [_table(model.feature_names, rows)] if len(rows[0]) <= MAX_TABLE_COLUMNS else []
    X, categories = (
        rng.choice([rows, np.resize(AWKWARD, np.shape(rows)), *tables]),
        rng.choice([None, "codes", "values"]),
    )
    for output in ("value", rng.choice(["raw", "label", "leaf"])):
        with suppress(tk.TreekilnError):
            assert len(model.predict(X, output, categories=categories)) == len(rows)
    with suppress(tk.TreekilnError):
        assert len(model.explain(X, categories=categories)) == len(rows)
    return "loaded"


def _compare_engines(rng, forest):
    """A wrong place within an array passes the bounds checks, but not this."""
    values = [*AWKWARD, *forest.threshold[:50], *forest.members[:50]]
    with np.errstate(all="ignore"):
        rows = np.random.default_rng(rng.getrandbits(32)).choice(values, (N_DISTINCT_ROWS, forest.n_features))
        rows = rows.astype(rng.choice([np.float32, np.float64]))
        leaves, scores = reference.find_leaves(forest, rows), reference.raw_scores(forest, rows)
    if len(forest.leaf_id):
        leaves = forest.leaf_id[leaves + forest.leaf_start[:-1]]
    n_rows = min(rng.choice([1, 5, 5, 65, 257, 600]), 1 + MAX_CELLS // forest.n_features)
    picked, compiled = np.arange(n_rows) % N_DISTINCT_ROWS, CompiledForest(forest)
    for engine in {kind.name for kind in ENGINES} - compiled.describe()["unfit"].keys():
        assert_array_equal(compiled.predict(rows[picked], "leaf", engine=engine), leaves[picked])
        assert_array_equal(compiled.predict(rows[picked], "raw", engine=engine).reshape(n_rows, -1), scores[picked])


def _cell(rng, column):
    if rng.random() < 0.1:
        return None
    if column.kind == "date":
        return rng.choice(["2024-01-31", "1969-07-20T20:17:00"])
    return rng.choice([*column.categories, "7"]) if column.kind == "category" else rng.choice([0.5, 1.0, 30.0, 1e300])


def _table(names, rows):
    return pa.Table.from_arrays(list(map(pa.array, zip(*rows, strict=True))), names)

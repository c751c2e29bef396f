"""Each engine's measured time beside its own estimate, by which the compiler chooses among them."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from common import best_times, print_header, print_machine, print_row
from prediction import models
from prediction.contenders import load_original

import treekiln as tk

SIZES = [1, 16, 64, 512]


def score_all(model, engine, batches):
    for batch in batches:
        model.predict(batch, threads=1, engine=engine)


if __name__ == "__main__":
    print_machine()
    print_header("model", "engine", *(f"{size} rows, us (estimate)" for size in SIZES))
    for name in sys.argv[1:] or models.MODELS:
        path = Path(__file__).parents[1] / "build" / "models" / name
        models.prepare(name, path)
        model, rows = tk.load(load_original(path)), np.load(path / "rows.npy").astype(np.float64)
        for engine in model._compiled._engines.values():
            if not engine.why_unfit():
                runs = {size: partial(score_all, model, engine.name, np.split(rows[: 20 * size], 20)) for size in SIZES}
                seconds, estimates = best_times(runs, repeats=4)[0].values(), engine.cost_ns(np.array(SIZES))
                print_row(
                    name,
                    engine.name,
                    *(f"{each / 20e-6:.0f} ({ns / 1e3:.0f})" for each, ns in zip(seconds, estimates, strict=True)),
                )

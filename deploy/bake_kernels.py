"""`record` runs every kernel and lists their signatures. `compile` compiles those, without running anything."""

import importlib
import itertools
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse
from numba.core.dispatcher import Dispatcher

import treekiln as tk
from treekiln.compiler import scoring
from treekiln.core.byte_tables import has_byte_permutes
from treekiln.core.city_hash import category_hash
from treekiln.core.derived import KeyPart, Lookup
from treekiln.core.lookups import Lookups
from treekiln.service import json_rows
from treekiln.trainer import journal

NEED_DASK = {journal._add_values}  # The image has none.


def exercise():
    """Return a model with small trees."""
    X = np.random.default_rng(0).normal(size=(3000, 4))
    for dtype, size in itertools.product((np.float32, np.float64), (300, 8)):
        rows = X.astype(dtype)
        model = tk.train(
            rows,
            X.sum(axis=1),
            n_estimators=1,
            max_bin=size,
            max_leaves=size,
            min_samples_leaf=1,
            subsample=0.9,
            colsample=0.9,
        )
        model.warm()
        model.explain(rows[:1])
        for engine in ("nodes", "lanes"):
            model.predict(rows, engine=engine)
    levels = np.arange(len(X)) % 300
    for size in (300, 8):  # numbers, many categories, and columns so sparse that they are listed
        rows = np.column_stack([X[:, 0], levels, np.random.default_rng(0).random((len(X), 40)) < 0.05])
        options = {"n_estimators": 1, "max_bin": size, "min_samples_leaf": 1, "categorical": [1], "goss": (0.2, 0.1)}
        tk.train(rows, levels % 3, group=levels // 10, **options)
        tk.train(scipy.sparse.csr_matrix(rows), levels % 3, group=levels // 10, **options)
    tk.train(rows[:, 1:3], X[:, 0], categorical=[0, 1], max_categories=1, category_pairs=1, n_estimators=1)
    category_hash("")
    json_rows.warm()
    Lookups({1: Lookup.of([KeyPart(column=0, test="value")], np.zeros(1), np.zeros((2, 1)))})
    return model


def signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("treekiln.")]
    kernels = {each for module in modules for each in vars(module).values() if isinstance(each, Dispatcher)}
    if missed := sorted(kernel.__name__ for kernel in kernels - NEED_DASK if not kernel.signatures):
        sys.exit(f"These kernels would be missing from the image: {', '.join(missed)}. Call them in `exercise`.")
    return [(kernel.py_func.__module__, kernel.__name__, each) for kernel in kernels for each in kernel.signatures]


def record():
    """Return the signatures for any CPU, and those that need byte permutes, which are packed for but not run."""
    model = exercise()
    with mock.patch("treekiln.compiler.leaf_sums.has_byte_permutes", return_value=True):
        jobs = [scoring.Program(model._compiled._engines[name])._new_job().type for name in ("lanes", "across")]
    permuting = {(each[0], job, *each[2:]) for each in scoring._score.signatures for job in jobs}
    return signatures(), [(scoring.__name__, "_score", each) for each in permuting]


if __name__ == "__main__":
    action, file = sys.argv[1], Path(sys.argv[2])
    if action == "record":
        file.write_bytes(pickle.dumps(record()))
    else:
        portable, permuting = pickle.loads(file.read_bytes())
        for module, name, signature in portable + permuting * has_byte_permutes():
            getattr(importlib.import_module(module), name).compile(signature)

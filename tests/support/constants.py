"""Models whose answer tells which of them gave it."""

import functools

import treekiln as tk


@functools.cache
def constant(value, columns="ab"):
    """A model file that always predicts `value`."""
    rows = [dict.fromkeys(columns, 0.0)] * 2
    return tk.train(rows, [value, value], objective="regression", n_estimators=1).to_bytes()


def ask(http, reference):
    reply = http.post("/predict", json={"model": reference, "rows": [[0, 0]]}).raise_for_status().json()
    return reply["version"], reply["predictions"][0]

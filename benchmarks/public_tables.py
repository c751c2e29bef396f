"""The public tables, each with a fifth of its rows or queries held out."""

import json
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import DATA


class Part(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    weight: np.ndarray | None
    group: np.ndarray | None


def catalog():
    if not DATA.exists():
        sys.exit("The public tables are absent. Point TREEKILN_DATA at them; see docs/benchmarks.md.")
    return {entry["name"]: entry for entry in json.loads((DATA / "catalog.json").read_text())}


def split(name, fold=4):
    """The training part and the test part. Every fifth row or query, from number `fold`, is for testing."""
    entry = catalog()[name]
    X = pd.read_parquet(DATA / entry["file"])
    y, weight, group = (
        X.pop(entry[role]).to_numpy() if entry[role] else None for role in ("target", "weight", "group")
    )
    X = X.astype(
        dict.fromkeys([*entry["categorical_columns"], *X.select_dtypes(exclude=["number", "bool"])], "category")
    )
    y = pd.factorize(y, sort=True)[0] if entry["task"] in ("binary", "multiclass") else y
    is_test = (np.arange(len(X)) if group is None else pd.factorize(group)[0]) % 5 == fold
    return [
        Part(*(each if each is None else each[rows] for each in (X, y, weight, group))) for rows in (~is_test, is_test)
    ]

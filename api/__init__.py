"""Train, compile and serve gradient-boosted trees.

import treekiln as tk

model = tk.train("churn.csv", target="Churn")
model.predict("new_customers.csv")
"""

import importlib
from typing import TYPE_CHECKING, Any

from treekiln.core.errors import TreekilnError

if TYPE_CHECKING:
    from treekiln.estimators import Classifier, Ranker, Regressor  # noqa: F401 (`import *` must not need scikit-learn)
    from treekiln.evaluation import cross_validate, evaluate
    from treekiln.model import Model, load
    from treekiln.training import train

__all__ = ["Model", "TreekilnError", "cross_validate", "evaluate", "load", "train"]
_MODULES = {
    **dict.fromkeys(["Model", "load"], "model"),
    **dict.fromkeys(["cross_validate", "evaluate"], "evaluation"),
    **dict.fromkeys(["Classifier", "Ranker", "Regressor"], "estimators"),
    "train": "training",
}


def __getattr__(name: str) -> Any:
    """Import on first use: Numba takes most of a second, and `treekiln --help` has no need of it."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("treekiln")
    if name not in _MODULES:
        raise AttributeError(f"module 'treekiln' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"treekiln.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

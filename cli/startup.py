"""Shorten the start and end of a command that reads files and exits."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from typing import Any

_BRIEF_COMMANDS = ("train", "predict", "evaluate", "inspect", "convert")


class _WithoutPandas(MetaPathFinder):
    """Arrow imports pandas, where it is installed, only to ask whether a value is one of its types."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def hurry(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] not in _BRIEF_COMMANDS or any(each.startswith("--cluster") for each in arguments):
        return
    sys.meta_path.insert(0, _WithoutPandas())
    gc.set_threshold(200_000)  # Importing makes many objects and no garbage.
    atexit.register(gc.freeze)

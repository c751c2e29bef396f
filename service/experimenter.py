"""The playground's process: it reads an experiment's name and knobs per line, and answers with a line of JSON."""

import gc
import os
import select
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from treekiln.playground import messages
from treekiln.playground.binning import compare_binning
from treekiln.playground.boosting import boost
from treekiln.playground.bundles import bundle
from treekiln.playground.goss import compare_sampling
from treekiln.playground.growth import compare_growth
from treekiln.service.background import enter_background

IDLE_S = 900  # Then it gives its memory back.
_EXPERIMENTS: dict[type[messages.Knobs], Callable[[Any], BaseModel]] = {
    messages.BoostingKnobs: boost,
    messages.GrowthKnobs: compare_growth,
    messages.BinningKnobs: compare_binning,
    messages.GossKnobs: compare_sampling,
    messages.BundleKnobs: bundle,
}


def main() -> None:
    enter_background()
    for knobs, run in _EXPERIMENTS.items():  # Loading a kernel, or a full collection, would make a slider stutter.
        run(knobs())
    gc.freeze()
    by_name = {knobs.__name__: knobs for knobs in _EXPERIMENTS}
    with suppress(ConnectionError), os.fdopen(sys.stdin.fileno(), "wb", closefd=False, buffering=0) as answers:
        while select.select([sys.stdin], [], [], IDLE_S)[0] and (line := sys.stdin.readline()):  # It is a socket.
            name, _, values = line.partition(" ")
            knobs = by_name[name]
            answers.write(_EXPERIMENTS[knobs](knobs.model_validate_json(values)).model_dump_json().encode() + b"\n")


if __name__ == "__main__":
    main()

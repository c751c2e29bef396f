"""The grower's memory on the GPU. Fields that the CPU's workspace also has are named alike, for the shared helpers."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.core.cuda.memory import DeviceArray, empty
from treekiln.core.cuda.transfers import upload
from treekiln.trainer.workspace import MAX_SET_SIZE, Constraints, Workspace

MAX_SCAN_BLOCKS = 1024
MAX_SCRATCH_VALUES = 1 << 22  # of one kind, for all blocks


class Features(NamedTuple):
    features: DeviceArray


class DeviceWork(NamedTuple):
    """As in `Workspace`, but a numeric feature's cells hold running totals, up to the missing bin."""

    tree: DeviceArray
    table: Features
    constraints: Constraints
    features: DeviceArray
    nodes: DeviceArray
    node_sets: DeviceArray
    goes_left: DeviceArray
    builds: DeviceArray
    open_nodes: DeviceArray
    choices: DeviceArray
    histograms: DeviceArray
    int_scratch: DeviceArray  # A row for each block, not for each thread.
    float_scratch: DeviceArray


SharedWork = Any  # A `DeviceWork` that is handed to helpers which were written for a `Workspace`.
MIRRORED = ("goes_left", "nodes", "tree", "features", "node_sets", "builds", "open_nodes", "splits", "leaves")


def allocate_on_device(work: Workspace, mirrored: dict[str, DeviceArray]) -> DeviceWork:
    features = work.table.features
    size = max(2 * MAX_SET_SIZE, int((features["n_bins"] * features["is_category"]).max()))
    n_blocks = min(MAX_SCAN_BLOCKS, MAX_SCRATCH_VALUES // size, work.choices.size)
    return DeviceWork(
        table=Features(upload(features)),
        constraints=upload(work.constraints),
        choices=empty(work.choices.shape, work.choices.dtype),
        histograms=empty(work.histograms.shape, np.int64),
        int_scratch=empty((n_blocks, work.int_scratch.shape[1], size), np.int64),
        float_scratch=empty((n_blocks, work.float_scratch.shape[1], size), np.float64),
        **{name: mirrored[name] for name in MIRRORED if name in DeviceWork._fields},
    )

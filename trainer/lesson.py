"""What a back end is given to grow trees from."""

from typing import NamedTuple

from treekiln.core.aliases import Array
from treekiln.core.metrics import Truth
from treekiln.core.params import Params
from treekiln.trainer.objectives import CustomGradient, Loss
from treekiln.trainer.table import BinnedTable
from treekiln.trainer.workspace import Constraints, TreeRules


class Lesson(NamedTuple):
    params: Params
    loss: Loss
    custom: CustomGradient | None
    truth: Truth  # Rows that are not taught have no weight.
    taught: Array  # (n_rows,) flags. The other rows are only scored.
    scores: Array  # (n_outputs, n_rows) before the first tree. The back end may write to it.
    table: BinnedTable
    rules: TreeRules
    constraints: Constraints

"""What training on a GPU cannot do. This needs no GPU to tell."""

from treekiln.core.errors import ParameterError
from treekiln.core.params import Params
from treekiln.trainer.edges import is_sparse
from treekiln.trainer.training_set import TrainingSet


def check_options(data: TrainingSet, params: Params) -> None:
    lacking = {
        "a sparse matrix": (is_sparse(data.inputs.features), "Make it dense"),
        "objective=lambdarank": (data.objective == "lambdarank", "Choose another objective"),
        "an objective function": (data.custom is not None, "Choose a built-in objective"),
        "goss": (params.goss, "Use subsample instead"),
        "bundle_features": (params.bundle_features, "Remove it"),
        "max_conflict": (params.max_conflict, "Remove it"),
    }
    for name, (is_asked_for, cure) in lacking.items():
        if is_asked_for:
            raise ParameterError(f"device=cuda cannot train with {name}. {cure}, or use device=cpu.", "device")

"""What training on a cluster cannot do. This needs no cluster to tell."""

from treekiln.core.errors import ParameterError
from treekiln.core.params import Params


def check_options(params: Params, has_custom_objective: bool) -> None:
    lacking = {
        "objective": (has_custom_objective, "an objective function. Choose a built-in objective"),
        "device": (params.device == "cuda", "device=cuda. Remove it"),
        "goss": (params.goss, "goss. Use subsample instead"),
        "exact": (params.exact, "exact. Raise max_bin instead"),
        "bundle_features": (params.bundle_features, "bundle_features. Remove it"),
        "max_conflict": (params.max_conflict, "max_conflict. Remove it"),
    }
    for name, (is_asked_for, what_and_cure) in lacking.items():
        if is_asked_for:
            raise ParameterError(f"A cluster cannot train with {what_and_cure}, or use no cluster.", name)

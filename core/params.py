"""The training parameters, shared by Python, the command line and HTTP."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from treekiln.core.aliases import Label
from treekiln.core.errors import ParameterError, listing, quote, suggestion
from treekiln.core.threads import MAX_THREADS

Objective = Literal["auto", "regression", "binary", "multiclass"]
Growth = Literal["leafwise", "depthwise", "oblivious"]

MAX_LEAVES = 1 << 14
MAX_BIN = 8191

_PEER_SPELLINGS = {
    "objective": "loss loss_function application",
    "n_estimators": "num_iterations num_boost_round num_round num_rounds num_trees n_trees iterations max_iter rounds",
    "learning_rate": "eta shrinkage shrinkage_rate lr",
    "early_stopping": "early_stopping_rounds early_stopping_round n_iter_no_change od_wait",
    "growth": "grow_policy",
    "max_leaves": "num_leaves max_leaf_nodes",
    "max_depth": "depth",
    "max_bin": "max_bins border_count n_bins",
    "min_samples_leaf": "min_data_in_leaf min_child_samples min_data",
    "min_child_weight": "min_sum_hessian_in_leaf min_hessian",
    "min_split_gain": "gamma min_gain_to_split min_split_loss",
    "reg_lambda": "lambda lambda_l2 l2_leaf_reg l2_regularization",
    "subsample": "bagging_fraction",
    "colsample": "feature_fraction colsample_bytree rsm max_features",
    "threads": "num_threads n_jobs nthread thread_count",
    "seed": "random_state random_seed",
    "categorical": "categorical_feature categorical_features cat_features",
    "weight": "sample_weight",
    "valid": "eval_set valid_sets",
}
_OURS = {theirs: ours for ours, spellings in _PEER_SPELLINGS.items() for theirs in spellings.split()}


class Params(BaseModel):
    """What is left unset is chosen from the data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    objective: Objective = Field("auto", description="The loss. `auto` picks it from the target's values.")
    n_estimators: int | None = Field(None, ge=1, le=100_000, description="Boosting rounds, at most.")
    learning_rate: float | None = Field(None, gt=0, le=2, description="Shrinkage of each tree.")
    early_stopping: int | None = Field(
        None, ge=0, le=100_000, description="Patience in rounds. 0 trains exactly n_estimators rounds on every row."
    )
    growth: Growth = Field("leafwise", description="How trees grow.")
    max_leaves: int | None = Field(None, ge=2, le=MAX_LEAVES, description="Leaves in a tree, at most.")
    max_depth: int | None = Field(None, ge=1, le=MAX_LEAVES, description="Splits from root to leaf, at most.")
    max_bin: int = Field(255, ge=2, le=MAX_BIN, description="Bins per numeric feature, besides the missing bin.")
    min_samples_leaf: int | None = Field(None, ge=1, le=1 << 31, description="Rows in a leaf, at least.")
    min_child_weight: float = Field(1e-3, ge=0, description="Sum of hessians in a leaf, at least.")
    min_split_gain: float = Field(0.0, ge=0, description="The gain that a split must exceed.")
    reg_lambda: float = Field(1.0, ge=0, description="L2 penalty on leaf values.")
    subsample: float = Field(1.0, gt=0, le=1, description="Share of the rows drawn for each round.")
    colsample: float = Field(1.0, gt=0, le=1, description="Share of the features drawn for each tree.")
    positive_class: Label | None = Field(None, description="The label whose probability a binary model predicts.")
    threads: int | None = Field(None, ge=1, le=MAX_THREADS, description="Threads to use. The model is the same.")
    seed: int = Field(0, ge=0, lt=1 << 63, description="Seed for sampling and for the validation split.")


def parse_params(given: Mapping[str, Any]) -> Params:
    """None leaves a parameter unset."""
    for name in given:
        if name not in Params.model_fields:
            hint = f" Ours is {_OURS[name]!r}." if name in _OURS else suggestion(name, Params.model_fields)
            hint = hint or f" The parameters are {listing(Params.model_fields, 99)}."
            raise ParameterError(f"There is no parameter {quote(name)}.{hint}", name)
    plain = {name: value.item() if getattr(value, "shape", None) == () else value for name, value in given.items()}
    for name, value in plain.items():
        if value is True and name != "positive_class":  # It would pass for the number 1.
            meaning = Params.model_fields[name].description
            raise ParameterError(f"Parameter {name} is not a switch, so it cannot be True. It means: {meaning}", name)
    try:
        params = Params.model_validate({name: value for name, value in plain.items() if value is not None})
    except ValidationError as error:
        name, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
        raise ParameterError(f"Parameter {name} cannot be {quote(given[name])}. {problem}.", name) from None
    if params.positive_class is not None and params.objective not in ("auto", "binary"):
        message = f"positive_class applies to binary models, not to {params.objective}. Remove one of the two."
        raise ParameterError(message, "positive_class")
    if params.growth == "oblivious" and 1 << (params.max_depth or 0) > MAX_LEAVES:
        limit = MAX_LEAVES.bit_length() - 1
        raise ParameterError(f"An oblivious tree's max_depth is at most {limit}. Lower it.", "max_depth")
    return params

"""The training parameters, shared by Python, the command line and HTTP."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from treekiln.core.aliases import Label
from treekiln.core.devices import Device
from treekiln.core.errors import ParameterError, listing, quote, suggestion
from treekiln.core.peer_spellings import OURS
from treekiln.core.threads import MAX_THREADS

Objective = Literal[
    "auto",
    "regression",
    "binary",
    "multiclass",
    "poisson",
    "gamma",
    "tweedie",
    "mae",
    "huber",
    "quantile",
    "lambdarank",
]
Growth = Literal["leafwise", "depthwise", "oblivious"]
Split = Literal["stratified", "grouped", "last"]
Feature = str | int  # a column's name or number
Share = Annotated[float, Field(gt=0, lt=1)]

MAX_LEAVES, MAX_MEMBERS = 1 << 14, 20
MAX_BIN = (1 << 16) - 1
CLASSIFYING, REFITTING = ("binary", "multiclass"), ("mae", "huber", "quantile")
LOSS_PARAMETERS = ("quantile", "huber_delta", "tweedie_power")
_SWITCHES = ("exact", "bundle_features", "positive_class")
_ONLY_FOR = {
    "positive_class": ("binary",),
    "class_weight": CLASSIFYING,
    "quantile": ("quantile",),
    "huber_delta": ("huber",),
    "tweedie_power": ("tweedie",),
}


def _from_text(read: Callable[[str], Any]) -> BeforeValidator:
    """A command line or a query spells a list or a mapping in JSON, or in the shorter way that `read` takes."""

    def convert(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return json.loads(value) if value.lstrip().startswith(("[", "{")) else read(value)
        except RecursionError:
            raise ValueError("It is nested too deeply") from None

    return BeforeValidator(convert)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.strip("() ").split(",")]


def _pairs(text: str) -> dict[str, str]:
    if not all(":" in item for item in _items(text)):
        raise ValueError("Write it as name:number,name:number")
    return {key.strip(): value for key, _, value in (item.rpartition(":") for item in _items(text))}


class Params(BaseModel):
    """What is left unset is chosen from the data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    objective: Objective = Field("auto", description="The loss. `auto` picks it from the target's values.")
    quantile: Share | None = Field(None, description="The quantile to predict, for that objective. Else the median.")
    huber_delta: float | None = Field(None, gt=0, description="The error at which the Huber loss turns linear.")
    tweedie_power: float | None = Field(None, gt=1, lt=2, description="The Tweedie loss's variance power. Else 1.5.")
    positive_class: Label | None = Field(None, description="The label whose probability a binary model predicts.")
    class_weight: Annotated[
        Literal["balanced"] | dict[Label, Annotated[float, Field(ge=1e-12, le=1e12)]] | None,
        _from_text(lambda text: text if text == "balanced" else _pairs(text)),
    ] = Field(None, description="`balanced`, or a weight by label: `fraud:20,honest:1`.")

    n_estimators: int | None = Field(None, ge=1, le=100_000, description="Boosting rounds, at most.")
    learning_rate: float | None = Field(None, gt=0, le=2, description="Shrinkage of each tree.")
    early_stopping: int | None = Field(
        None, ge=0, le=100_000, description="Patience in rounds. 0 trains exactly n_estimators rounds on every row."
    )
    metric: str | None = Field(None, description="What early stopping watches, such as `auc`. Else the loss.")
    split: Split | None = Field(None, description="How rows are held out for early stopping.")
    valid_share: Share | None = Field(None, description="Share of the rows to hold out.")

    members: int | None = Field(
        None, ge=1, le=MAX_MEMBERS, description="Models to average, each stopped early on a fold of its own."
    )
    time_limit: float | None = Field(None, gt=0, description="Seconds after which the best model so far is returned.")

    growth: Growth = Field("leafwise", description="How trees grow.")
    max_leaves: int | None = Field(None, ge=2, le=MAX_LEAVES, description="Leaves in a tree, at most.")
    max_depth: int | None = Field(None, ge=1, le=MAX_LEAVES, description="Splits from root to leaf, at most.")
    max_bin: int | None = Field(
        None, ge=2, le=MAX_BIN, description="Bins per numeric feature, besides the missing bin."
    )
    exact: bool = Field(False, description="Try a split between every two distinct values.")
    max_categories: int | None = Field(
        None, ge=0, le=MAX_BIN, description="A column with more categories is read through target statistics."
    )
    category_pairs: int | None = Field(
        None, ge=0, le=1000, description="Pairs of such columns that get target statistics too, at most."
    )

    min_samples_leaf: int | None = Field(None, ge=1, le=1 << 31, description="Rows in a leaf, at least.")
    min_child_weight: float = Field(1e-3, ge=0, description="Sum of hessians in a leaf, at least.")
    min_split_gain: float = Field(0.0, ge=0, description="The gain that a split must exceed.")
    reg_lambda: float = Field(1.0, ge=0, description="L2 penalty on leaf values.")
    reg_alpha: float = Field(0.0, ge=0, description="L1 penalty on leaf values.")
    monotone: Annotated[dict[Feature, Annotated[int, Field(ge=-1, le=1)]] | None, _from_text(_pairs)] = Field(
        None, description="Features that may only raise (1) or lower (-1) the prediction: `area:1,age:-1`."
    )
    interactions: Annotated[
        list[list[Feature]] | None, _from_text(lambda text: [_items(each) for each in text.split(";")])
    ] = Field(None, description="Sets of features that may share a branch: `lat,lon;age,income`.")

    subsample: float = Field(1.0, gt=0, le=1, description="Share of the rows drawn for each round.")
    colsample: float = Field(1.0, gt=0, le=1, description="Share of the features drawn for each tree.")
    colsample_node: float = Field(1.0, gt=0, le=1, description="Share of a tree's features drawn for each split.")
    goss: Annotated[tuple[Share, Share] | None, _from_text(_items)] = Field(
        None, description="Shares of the rows kept for their large gradients, and drawn from the rest: `0.2,0.1`."
    )
    bundle_features: bool | None = Field(None, description="`false` keeps exclusive sparse features apart.")
    max_conflict: float = Field(0.0, ge=0, lt=1, description="Share of the rows in which a bundle may lose a value.")

    threads: int | None = Field(None, ge=1, le=MAX_THREADS, description="Threads to use. The model is the same.")
    device: Device = Field("cpu", description="`cuda` trains on an NVIDIA GPU. The model is the same.")
    seed: int = Field(0, ge=0, lt=1 << 63, description="Seed for sampling and for the validation split.")


def parse_params(given: Mapping[str, Any]) -> Params:
    """None leaves a parameter unset."""
    for name in given:
        if name not in Params.model_fields:
            hint = f" Ours is {OURS[name]!r}." if name in OURS else suggestion(name, Params.model_fields)
            hint = hint or f" The parameters are {listing(Params.model_fields, 99)}."
            raise ParameterError(f"There is no parameter {quote(name)}.{hint}", name)
    plain = {name: _plain(value) for name, value in given.items() if value is not None}
    for name, value in plain.items():
        if value is True and name not in _SWITCHES:  # It would pass for the number 1.
            raise ParameterError(f"Parameter {name} is not a switch, so it cannot be True. {_meaning(name)}", name)
    try:
        params = Params.model_validate(plain)
    except ValidationError as error:
        name, problem = str(error.errors()[-1]["loc"][0]), error.errors()[-1]["msg"].removeprefix("Value error, ")
        raise ParameterError(
            f"Parameter {name} cannot be {quote(given[name])}. {problem}. {_meaning(name)}", name
        ) from None
    if params.objective != "auto":
        check_objective(params, params.objective)
    for name, problem in _contradictions(params):
        raise ParameterError(problem, name)
    return params


def check_objective(params: Params, objective: str) -> None:
    """Refuse the parameters that this objective would ignore."""
    for name, objectives in _ONLY_FOR.items():
        if getattr(params, name) is not None and objective not in objectives:
            applies = f"{name} applies to {' and '.join(objectives)} models, not to {objective}."
            raise ParameterError(f"{applies} Remove it, or set objective={objectives[0]}.", name)
    if params.monotone and objective in REFITTING:
        problem = f"{objective} refits each leaf after the tree is grown, which would break `monotone`."
        raise ParameterError(f"{problem} Remove it, or use another objective.", "monotone")
    if params.monotone and objective == "multiclass":
        problem = "The probabilities of several classes cannot all rise together, so `monotone` does not apply."
        raise ParameterError(f"{problem} Remove it.", "monotone")


def _contradictions(params: Params) -> Iterator[tuple[str, str]]:
    if params.growth == "oblivious" and 1 << (params.max_depth or 0) > MAX_LEAVES:
        yield "max_depth", f"An oblivious tree's max_depth is at most {MAX_LEAVES.bit_length() - 1}. Lower it."
    if params.goss and params.subsample < 1:
        yield "goss", "goss and subsample are two ways to draw rows. Set one of them."
    if params.goss and sum(params.goss) > 1:
        yield "goss", "The two shares of goss add up to more than all rows. Lower them, as in (0.2, 0.1)."
    if (params.members or 1) > 1 and (params.early_stopping == 0 or params.valid_share or params.split == "last"):
        problem = (
            "Each of the members stops early on a fold, which rules out early_stopping=0, valid_share and split=last."
        )
        yield "members", f"{problem} Remove one or the other."
    if params.category_pairs and params.interactions:
        yield "category_pairs", "A pair's statistics would get around `interactions`. Set one of them."
    if params.exact and params.max_bin is not None:
        yield "max_bin", "exact gives every value a bin, so max_bin does not apply. Set one of them."
    if params.max_conflict and params.bundle_features is False:
        yield "max_conflict", "max_conflict applies to bundles, but bundle_features is false. Remove one of the two."


def _meaning(name: str) -> str:
    return f"It means: {Params.model_fields[name].description}"


def _plain(value: Any) -> Any:
    """Python's own values in place of NumPy's."""
    if isinstance(value, Mapping):
        return {key.item() if hasattr(key, "item") else key: each for key, each in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value

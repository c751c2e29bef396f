"""Each experiment's knobs and results. A server imports these without the trainer."""

from pydantic import BaseModel, ConfigDict, Field

from treekiln.tree_view import TreeView


class Knobs(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class NoiseKnob(Knobs):
    noise: float = Field(0.2, ge=0, le=1, description="The standard deviation of the noise in the target.")


class BinningKnobs(NoiseKnob):
    bins: int = Field(24, ge=2, le=255, description="Bins for the feature, at most.")


class BoostingKnobs(BinningKnobs):
    trees: int = Field(0, ge=0, le=60, description="Trees grown so far.")
    learning_rate: float = Field(0.3, ge=0.01, le=1, description="Shrinkage of each tree.")
    depth: int = Field(2, ge=1, le=5, description="Splits from root to leaf, at most.")


class GrowthKnobs(NoiseKnob):
    leaves: int = Field(8, ge=2, le=32, description="The leaf budget of both trees.")
    max_depth: int = Field(12, ge=1, le=12, description="The depth guard of both trees.")


class GossKnobs(Knobs):
    top_share: float = Field(0.1, ge=0.01, le=0.5, description="Share of the rows kept for their large gradients.")
    other_share: float = Field(0.1, ge=0.01, le=0.5, description="Share of the rows drawn from the rest.")
    seed: int = Field(0, ge=0, lt=1 << 31, description="Another seed draws other rows.")


class BundleKnobs(Knobs):
    max_conflict: float = Field(0, ge=0, le=0.5, description="Share of the rows in which a bundle may lose a value.")


class Points(BaseModel):
    x: list[float]
    y: list[float]


class Staircase(BaseModel):
    edges: list[float] = Field(description="Ascending, between 0 and 1. A value on an edge belongs below it.")
    levels: list[float] = Field(description="One more than there are edges.")


class RootSplit(BaseModel):
    threshold: float
    gain: float


class SplitSearch(BaseModel):
    edges: list[float] = Field(description="The candidate thresholds.")
    gradients: list[float] = Field(description="The sum in each bin.")
    gains: list[float] = Field(description="Of a split at each edge.")
    winner: RootSplit | None = Field(description="The split that the trainer took, unless none gains anything.")


class BoostingResult(BaseModel):
    """The ensemble after some trees, its residuals, and how the next tree chooses its root."""

    points: Points
    ensemble: Staircase = Field(description="The prediction in each bin.")
    residuals: list[float]
    next_tree: Staircase = Field(description="What the next tree will add.")
    next_root: SplitSearch
    train_loss: list[float] = Field(description="The RMSE before the first tree and after each.")
    valid_loss: list[float] = Field(description="The same on fresh points.")


class GrownTree(BaseModel):
    tree: TreeView
    fit: Staircase
    depth: int
    train_loss: float
    valid_loss: float


class GrowthResult(BaseModel):
    """A leaf-wise and a level-wise tree with the same leaf budget."""

    points: Points
    leafwise: GrownTree
    depthwise: GrownTree


class BinningResult(BaseModel):
    """The gains that a histogram finds, and those between every two values."""

    histogram: SplitSearch
    exact: SplitSearch


class SampledGains(BaseModel):
    gains: list[float] = Field(description="At each edge, in the draw that is shown.")
    error: float = Field(description="The mean absolute error of the gains over all draws, as a share of the best.")


class GossResult(BaseModel):
    """The rows that GOSS keeps, and the error of its gains beside that of uniform sampling."""

    gradients: Points
    weights: list[float] = Field(description="In that draw: 1 if kept for its gradient, 0 if left out, else more.")
    edges: list[float]
    gains: list[float] = Field(description="On all rows.")
    goss: SampledGains
    uniform: SampledGains = Field(description="With as many rows, on average.")
    n_draws: int


class Conflict(BaseModel):
    features: tuple[int, int]
    n_rows: int = Field(description="in which both are set.")


class Bundle(BaseModel):
    features: list[int]
    n_lost: int = Field(description="Values that give way to another feature's.")


class BundleResult(BaseModel):
    """The conflicts between sparse features, and the bundles that EFB makes of them."""

    n_rows: int
    names: list[str]
    n_set: list[int] = Field(description="For each feature, the rows in which it is not zero.")
    conflicts: list[Conflict]
    bundles: list[Bundle]

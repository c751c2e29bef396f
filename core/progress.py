"""What training tells its caller while it runs."""

from typing import NamedTuple


class Progress(NamedTuple):
    stage: str  # "binning", "training", or "refitting" on all rows once early stopping has found the round count
    round: int = 0  # rounds finished in this stage
    max_rounds: int = 0
    valid_loss: float | None = None

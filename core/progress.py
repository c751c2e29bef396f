"""What training tells its callback while it runs."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    stage: str  # "binning", "training", "training 2 of 5" in a committee, or "refitting" on all rows
    round: int = 0  # rounds finished in this stage
    max_rounds: int = 0
    valid_loss: float | None = None  # the metric that early stopping watches
    # Call it within the callback for that metric on a sample of the training rows. Rounds do not pay for it otherwise.
    train_loss: Callable[[], float] | None = None


Callback = Callable[[Progress], object]  # A true result after a round ends training with the trees so far.

"""A job's loss curves, thinned so that measuring and storing them costs little however many rounds there are."""

from typing import Any

from treekiln.core.progress import Progress

SPACING = 0.05  # between two points, as a share of the rounds so far


class Curves:
    """`stages` is JSON: each stage's name, and its rounds with their two losses."""

    def __init__(self) -> None:
        self.stages: list[dict[str, Any]] = []

    def note(self, progress: Progress) -> None:
        if progress.train_loss is None:
            return
        if not self.stages or self.stages[-1]["stage"] != progress.stage:
            self.stages.append({"stage": progress.stage, "rounds": [], "train_loss": [], "valid_loss": []})
        curve = self.stages[-1]
        if progress.round >= min(progress.max_rounds, (1 + SPACING) * max(curve["rounds"], default=0)):
            curve["rounds"].append(progress.round)
            curve["train_loss"].append(progress.train_loss())
            curve["valid_loss"].append(progress.valid_loss)

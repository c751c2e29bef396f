"""Choose the rows to hold out: at random within each class, by whole groups, or the last in time."""

from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.meetings import Meeting, meet_by_key, meet_by_range, places_in_order
from treekiln.core.team import ALONE, Team
from treekiln.trainer.sampling import uniform_of


class Partitioning(NamedTuple):
    """The arrays are None or have a value per row. Groups are never divided, nor are the rows of one time."""

    classes: Array | None
    groups: Array | None
    times: Array | None
    team: Team = ALONE
    row_numbers: Array | None = None

    def hold_out(self, key: int, eligible: Array, share: float) -> Array:
        """Mark a share of the eligible rows. Of each class it is rounded down, so rare ones stay in training."""
        held, rows, team = np.zeros(len(eligible), bool), np.flatnonzero(eligible), self.team
        if self.groups is None and self.times is None:
            classes, places = self._shuffled_by_class(key, rows)
            sizes = team.add(np.bincount(classes, minlength=int(team.span(classes)[1]) + 1))
            held[rows] = places < (sizes.cumsum() - sizes + (sizes * share).astype(np.int64))[classes]
        else:
            meeting, units, shares = self._units(key, rows)
            held[rows] = meeting.take_home(((shares >= min(1 - share, team.span(shares)[1])) & (shares > 0))[units])
            if team.count(held) / team.add(len(rows)) > (1 + share) / 2:
                held[:] = False  # One large group or time would leave too little to train on.
        return held

    def folds(self, key: int, eligible: Array, n_folds: int) -> Array:
        """Each eligible row's fold, and -1 for the others. With times, later rows are in later folds."""
        folds, rows, team = np.full(len(eligible), -1), np.flatnonzero(eligible), self.team
        if self.groups is None and self.times is None:
            folds[rows] = self._shuffled_by_class(key, rows)[1] % n_folds
        else:
            meeting, units, shares = self._units(key, rows)
            n_units = team.gather(len(shares))
            number = sum(n_units[: team.rank]) + np.arange(len(shares))
            # Beside large groups, a fold would otherwise stay empty.
            leads = np.floor(shares * n_folds + 1e-9).astype(np.int64) - number
            earlier_lead = min(team.gather(leads.min(initial=0))[: team.rank], default=0)
            unbroken = number + np.minimum(np.minimum.accumulate(leads), earlier_lead)
            folds[rows] = meeting.take_home(np.maximum(unbroken, number + min(0, n_folds - sum(n_units)))[units])
        return folds

    def _numbers_of(self, rows: Array) -> Array:
        return rows if self.row_numbers is None else self.row_numbers[rows]

    def _shuffled_by_class(self, key: int, rows: Array) -> tuple[Array, Array]:
        """Each row's class, and its place when all stand class by class, in a random order within each."""
        classes = np.zeros(len(rows), np.int64) if self.classes is None else self.classes[rows].astype(np.int64)
        numbers = self._numbers_of(rows)
        return classes, places_in_order(self.team, classes + uniform_of(key, numbers) / 2, numbers)

    def _units(self, key: int, rows: Array) -> tuple[Meeting, Array, Array]:
        """Put the groups or times in order. Return each hosted row's, and for each the share of the rows before it."""
        team, numbers = self.team, self._numbers_of(rows)
        if self.groups is None:
            keys = np.asarray(self.times)[rows]
        elif self.times is None:
            keys = uniform_of(key, self.groups[rows])
        else:
            meeting = meet_by_key(team, self.groups[rows], numbers)
            groups = meeting.bring(self.groups[rows]) // team.size
            latest = np.full(groups.max(initial=0) + 1, -np.inf)
            np.maximum.at(latest, groups, meeting.bring(self.times[rows]))
            keys = meeting.take_home(latest[groups])
        meeting = meet_by_range(team, keys, numbers)
        _, units, sizes = np.unique(meeting.bring(keys), return_inverse=True, return_counts=True)
        n_hosted = team.gather(len(units))
        return meeting, units, (sum(n_hosted[: team.rank]) + np.cumsum(sizes) - sizes) / sum(n_hosted)

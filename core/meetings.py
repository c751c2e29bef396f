"""Bring together, at one member of a team, a few values of rows that belong together. The rows stay where they are.

`row_numbers` are the rows' places in the whole table. A team of one needs none, and moves nothing.
"""

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.team import ALONE, Team

PROBES = 1024  # of each member's keys, to cut them into ranges


class Meeting:
    """Each row has a host. A host sees its rows in the order of their numbers, as one machine would."""

    def __init__(self, team: Team = ALONE, hosts: Array | None = None, row_numbers: Array | None = None) -> None:
        self._team = team
        if team.size > 1:
            hosts = np.asarray(hosts, np.uint16)
            self._leaving = hosts.argsort(kind="stable")
            self._leaving_cuts = np.bincount(hosts, minlength=team.size).cumsum()[:-1]
            arrived = team.exchange(np.split(np.asarray(row_numbers)[self._leaving], self._leaving_cuts))
            self._arriving = np.concatenate(arrived).argsort(kind="stable")
            self._arriving_cuts = np.cumsum([len(each) for each in arrived])[:-1]

    def bring(self, values: Array) -> Array:
        """From a value for each own row, one for each hosted row."""
        if self._team.size == 1:
            return values
        parcels = np.split(values.take(self._leaving, axis=0), self._leaving_cuts)
        return np.concatenate(self._team.exchange(parcels)).take(self._arriving, axis=0)

    def take_home(self, values: Array) -> Array:
        """The reverse of `bring`."""
        if self._team.size == 1:
            return values
        parcels = np.split(_placed(values, self._arriving), self._arriving_cuts)
        return _placed(np.concatenate(self._team.exchange(parcels)), self._leaving)


def meet_by_key(team: Team, keys: Array, row_numbers: Array | None) -> Meeting:
    """Rows with equal whole keys meet."""
    return Meeting(team, keys % team.size, row_numbers) if team.size > 1 else Meeting()


def meet_by_group(team: Team, groups: Array, row_numbers: Array | None) -> Meeting:
    """Likewise, but at a member that has some of them, so that a group that is whole moves nothing."""
    if team.size == 1:
        return Meeting()
    own, places = np.unique(groups, return_inverse=True)
    claims = meet_by_key(team, own, np.full(len(own), team.rank))
    _, first_claims, claimed = np.unique(claims.bring(own), return_index=True, return_inverse=True)
    hosts = claims.take_home(claims.bring(np.full(len(own), team.rank))[first_claims][claimed])
    return Meeting(team, hosts[places], row_numbers)


def meet_by_range(team: Team, keys: Array, row_numbers: Array | None) -> Meeting:
    """Equal keys meet, and a later member hosts larger keys."""
    if team.size == 1:
        return Meeting()
    probes = np.sort(np.concatenate(team.gather(keys[:: len(keys) // PROBES + 1])))
    cuts = probes[len(probes) * np.arange(1, team.size) // team.size] if len(probes) else probes
    return Meeting(team, cuts.searchsorted(keys), row_numbers)


def places_in_order(team: Team, keys: Array, row_numbers: Array | None) -> Array:
    """Where a stable sort of all members' keys would put each."""
    meeting = meet_by_range(team, keys, row_numbers)
    order = meeting.bring(keys).argsort(kind="stable")
    first = sum(team.gather(len(order))[: team.rank])
    return meeting.take_home(_placed(np.arange(first, first + len(order)), order))


def _placed(values: Array, places: Array) -> Array:
    placed = np.empty_like(values)
    placed[places] = values
    return placed

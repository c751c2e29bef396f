"""Part `train`'s arguments into what is divided by rows and what every member gets, and join them on the workers."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from treekiln.cluster.connection import connected
from treekiln.cluster.shared_table import Partition, join_partitions
from treekiln.core.dialect import Dialect
from treekiln.core.progress import Callback
from treekiln.core.tables.csv_layout import Wanted
from treekiln.core.team import Team
from treekiln.trainer.journal import Journal

ROLES = ("y", "weight", "group", "offset", "exposure", "time")
Roles = dict[str, Any]


def train_on(
    cluster: Any,
    job_type: Callable[..., Any],
    arguments: Mapping[str, Any],
    dialect: Dialect,
    callback: Callback | None,
) -> Any:
    """`arguments` are `job_type`'s, by name. A `valid` that is not a column's name is a mapping like them."""
    tables = [arguments, *([arguments["valid"]] if isinstance(arguments["valid"], Mapping) else [])]
    vectors = [{role: each[role] for role in ROLES if not isinstance(each.get(role), str | None)} for each in tables]
    shared = [
        {
            name: value
            for name, value in each.items()
            if name not in own and name != "X" and not (name == "valid" and len(tables) > 1)
        }
        for each, own in zip(tables, vectors, strict=True)
    ]
    expected = [name for role in ("target", *ROLES) if isinstance(name := arguments[role], str)]
    with connected(cluster) as client:
        from treekiln.cluster.training import Given, Training  # It needs the dask extra.

        given = [Given(each["X"], own) for each, own in zip(tables, vectors, strict=True)]
        return Training(client, partial(_train_share, job_type, shared, dialect), callback).run(
            given, Wanted(expected, True, dialect)
        )


def _train_share(
    job_type: Callable[..., Any],
    shared: Sequence[Roles],
    dialect: Dialect,
    team: Team,
    partitions: Sequence[Sequence[Partition]],
    journal: Journal,
    callback: Callback,
    usable_threads: int,
    seconds_spent: float,
) -> Any:
    tables = [join_partitions(team, each, dialect) for each in partitions]
    arguments, *valid = [{**each, "X": table, **own} for each, (table, own) in zip(shared, tables, strict=True)]
    job = job_type(**arguments | ({"valid": valid[0]} if valid else {}))
    limit = job.params.time_limit and max(job.params.time_limit - seconds_spent, sys.float_info.min)
    params = job.params.model_copy(update={"threads": job.params.threads or usable_threads, "time_limit": limit})
    return job.fit_and_report(job.rows._replace(journal=journal), params, callback)

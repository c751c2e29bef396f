"""Prometheus metrics. A request only adds to plain numbers; they are summed over the processes when scraped."""

import os
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import orjson
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from treekiln.service.bulletin import Bulletin
from treekiln.service.catalog import Catalog, Version

REPORT_NOTICE = "report metrics"
BUCKETS_S = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
_MODEL = ["model", "version"]
_COUNTERS = {
    "requests": ("Prediction requests.", [*_MODEL, "status"]),
    "rows": ("Rows scored.", _MODEL),
    "missing_values": ("Missing values in those rows.", [*_MODEL, "feature"]),
    "unseen_values": ("Categories in those rows that training never saw.", [*_MODEL, "feature"]),
}


class Tally:
    """One version's traffic in this process. Only the event loop's thread adds to it."""

    def __init__(self, feature_names: list[str]) -> None:
        self.statuses: Counter[int] = Counter()
        self.buckets, self.seconds, self.n_rows = [0] * (len(BUCKETS_S) + 1), 0.0, 0
        self.feature_names, self.gaps = feature_names, np.zeros((2, len(feature_names)), np.int64)

    def count(self, status: int, seconds: float, n_requests: int) -> None:
        self.statuses[status] += n_requests
        self.buckets[bisect_left(BUCKETS_S, seconds)] += n_requests
        self.seconds += seconds * n_requests

    def samples(self) -> Iterator[tuple[str, str | None, float]]:
        """Each with its metric, and its label beyond the model's."""
        yield from (("requests", str(status), count) for status, count in dict(self.statuses).items())
        yield from (("bucket", str(index), count) for index, count in enumerate(self.buckets))
        yield from (("rows", None, self.n_rows), ("seconds", None, self.seconds))
        for metric, counts in zip(("missing_values", "unseen_values"), self.gaps.tolist(), strict=True):
            yield from ((metric, name, count) for name, count in zip(self.feature_names, counts, strict=True) if count)


class Metrics:
    def __init__(self, bulletin: Bulletin) -> None:
        self._bulletin = bulletin
        self.unresolved = Tally([])  # Requests that named no stored model: their names must not become labels.
        self._tallies = {("", 0): self.unresolved}

    def tally_of(self, version: Version, feature_names: list[str]) -> Tally:
        key = version[:2]
        return self._tallies.get(key) or self._tallies.setdefault(key, Tally(feature_names))

    def report(self) -> None:
        """A process's last report outlives it, so that the sums never fall."""
        assert self._bulletin.folder is not None
        draft = self._bulletin.folder / f"{os.getpid()}.draft"
        draft.write_bytes(orjson.dumps(self._samples()))
        draft.replace(draft.with_suffix(".metrics"))

    def scrape(self, catalog: Catalog) -> bytes:
        return generate_latest(_Snapshot(_families(self._totals(), catalog)))

    def traffic(self, catalog: Catalog) -> dict[str, Any]:
        """Deleted versions still count, so that a model's numbers never fall."""
        models: dict[str, dict[str, Any]] = {
            name: {"name": name or None, "statuses": Counter(), "n_rows": 0, "buckets": [0] * (len(BUCKETS_S) + 1)}
            for name in (*catalog, "")
        }
        for (name, _, metric, label), value in self._totals().items():
            if name not in models:
                continue
            if metric == "requests":
                models[name]["statuses"][label] += value
            elif metric == "bucket":
                models[name]["buckets"][int(label)] += value
            elif metric == "rows":
                models[name]["n_rows"] += value
        return {"clock_s": time.monotonic(), "bounds_s": BUCKETS_S, "models": list(models.values())}

    def _totals(self) -> Counter[Any]:
        self._bulletin.post(REPORT_NOTICE)
        folder, totals = self._bulletin.folder, Counter[Any]()
        for report in (
            [self._samples()]
            if folder is None
            else (orjson.loads(each.read_bytes()) for each in folder.glob("*.metrics"))
        ):
            for *key, value in report:
                totals[tuple(key)] += value
        return totals

    def _samples(self) -> list[tuple[Any, ...]]:
        tallies = dict(self._tallies).items()
        return [(name, str(number or ""), *sample) for (name, number), tally in tallies for sample in tally.samples()]


class _Snapshot:
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def _families(totals: Counter[Any], catalog: Catalog) -> list[Metric]:
    counters = {
        name: CounterMetricFamily(f"treekiln_{name}", text, labels=labels) for name, (text, labels) in _COUNTERS.items()
    }
    durations = HistogramMetricFamily("treekiln_request_seconds", "Time to answer a prediction request.", labels=_MODEL)
    for (name, number, metric, label), value in totals.items():
        if name and (name not in catalog or int(number) not in catalog[name].versions):
            continue
        if metric in counters:
            counters[metric].add_metric([name, number] if label is None else [name, number, label], value)
        elif metric == "seconds":
            counts = accumulate(totals[name, number, "bucket", str(index)] for index in range(len(BUCKETS_S) + 1))
            durations.add_metric([name, number], list(zip([*map(str, BUCKETS_S), "+Inf"], counts, strict=True)), value)
    aliases = GaugeMetricFamily(
        "treekiln_alias_version", "The version that an alias points to.", labels=["model", "alias"]
    )
    for name, entry in catalog.items():
        for alias, number in entry.aliases.items():
            aliases.add_metric([name, alias], number)
    return [*counters.values(), durations, aliases]

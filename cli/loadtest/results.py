"""What a run has measured, and what that says."""

import math
from collections import Counter, defaultdict
from typing import Any

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
BUSY_SHARE, WAITING_SHARE = 0.9, 0.2
_STEPS = 200  # of a histogram, for each factor of e


class Histogram:
    """Durations to within a quarter of a percent, in memory that does not grow with their number."""

    def __init__(self) -> None:
        self._counts: defaultdict[int, int] = defaultdict(int)

    def add(self, seconds: float, count: int = 1) -> None:
        self._counts[round(math.log(seconds + 1e-9) * _STEPS)] += count

    def percentiles_ms(self) -> dict[str, float]:
        """For each percentile, the shortest duration that so many do not exceed. Empty if there are none."""
        total, n_seen, found = sum(self._counts.values()), 0, dict[str, float]()
        for step, count in sorted(self._counts.items()):
            n_seen += count
            for name, percent in PERCENTILES.items():
                if n_seen * 1000 >= round(10 * percent) * total:
                    found.setdefault(name, round(1e3 * math.exp(step / _STEPS), 4))
        return found


class Results:
    def __init__(self, rate: float | None) -> None:
        self.rate, self.seconds, self.busy_seconds, self.waited_seconds = rate, 0.0, 0.0, 0.0
        self.n_answered = self.n_queued = 0
        self.errors: Counter[str] = Counter()
        self.latencies, self.own_delays = Histogram(), Histogram()
        self.slowest_by_second: list[float] = []

    def as_json(self, n_rows: int) -> dict[str, Any]:
        n_requests = self.n_answered + self.errors.total()
        return {
            "rate": self.rate,
            "seconds": round(self.seconds, 3),
            "requests": n_requests,
            "requests_per_s": round(self.n_answered / self.seconds, 1),
            "rows_per_s": round(n_rows * self.n_answered / self.seconds, 1),
            "latency_ms": self.latencies.percentiles_ms(),
            "errors": dict(self.errors.most_common()),
            "slowest_ms_by_second": [round(1e3 * seconds, 3) for seconds in self.slowest_by_second],
            "waited_for_connection": self.n_queued,
            "own_delay_ms": self.own_delays.percentiles_ms(),
            "bottleneck": self._bottleneck(n_requests),
        }

    def _bottleneck(self, n_requests: int) -> str | None:
        """Why the figures are the load test's own and not the server's, if they are."""
        if self.waited_seconds >= WAITING_SHARE * self.seconds:
            return f"it waited for a core {min(1, self.waited_seconds / self.seconds):.0%} of the time"
        is_flat_out = self.rate is None or self.n_queued > n_requests / 2  # Keeping to a schedule spends idle time too.
        if is_flat_out and self.busy_seconds >= BUSY_SHARE * self.seconds:
            return f"it was busy {min(1, self.busy_seconds / self.seconds):.0%} of the time"
        delays, latencies = self.own_delays.percentiles_ms(), self.latencies.percentiles_ms()
        for name in ("p50", "p99") if delays and latencies else ():
            if delays[name] > latencies[name] / 2:
                return f"at {name} it sent {delays[name]:.2g} ms late"
        return None


def title_of(run: dict[str, Any]) -> str:
    return "closed loop" if run["rate"] is None else f"{number(run['rate'])} requests/s offered"


def notes_on(run: dict[str, Any]) -> list[str]:
    notes = []
    if run["bottleneck"]:
        cure = "Give it a core of its own, or run several."
        notes.append(f"The load test was itself the bottleneck: {run['bottleneck']}. {cure}")
    elif run["waited_for_connection"] > run["requests"] / 100:
        cure = "Either the server fell behind, or the test needs more --connections."
        notes.append(f"{run['waited_for_connection']:,} requests waited for a free connection. {cure}")
    return notes


def errors_of(run: dict[str, Any]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in run["errors"].items()) or "none"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

"""One HTML page that needs no script and no network: latency against load, the figures, and each run over time."""

import math
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

from treekiln.cli.loadtest.results import PERCENTILES, errors_of, notes_on, number, title_of

Points = list[tuple[float, float]]

_COLOURS = ("#1f6fb2", "#2e8b57", "#b4532a", "#7b4fa3", "#a08400", "#555555")
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 600, 12, 280
_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#222;background:#fff;max-width:56em;margin:2em auto;padding:0 1em}
h1,p{overflow-wrap:anywhere}table{border-collapse:collapse;width:100%}svg{width:100%;font-size:12px}
td,th{padding:.3em .5em;border-bottom:1px solid #ddd;text-align:right}td:first-child,th:first-child{text-align:left}"""


def write_report(test: dict[str, Any]) -> str:
    runs, title = test["runs"], escape(f"Load test of {test['model']}")
    timed = sorted((run for run in runs if run["latency_ms"]), key=lambda run: run["requests_per_s"])
    by_load = {
        name: [(run["requests_per_s"], run["latency_ms"][name]) for run in timed]
        for name in ("p50", "p90", "p99", "p99.9")
    }
    by_time = {title_of(run): list(enumerate(run["slowest_ms_by_second"], 1)) for run in runs}
    setting = (
        f"{test['url']}: {test['rows']:,} row(s) a request as {test['format']}, {test['connections']} connections."
    )
    notes = [f"<p>{escape(f'{title_of(run).capitalize()}: {note}')}</p>" for run in runs for note in notes_on(run)]
    heading = ["run", "requests/s", *(f"{name}, ms" for name in PERCENTILES), "errors"]
    return f"""<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1><p>{escape(setting)}</p>
<h2>Latency against load</h2>{_chart(by_load, "requests answered per second")}
<table>{_row("th", heading)}{"".join(_row("td", _figures(run)) for run in runs)}</table>{"".join(notes)}
<h2>The slowest request of each second</h2>{_chart(by_time, "second of the run")}
</html>
"""


def _figures(run: dict[str, Any]) -> list[str]:
    latencies = (number(run["latency_ms"][name]) if run["latency_ms"] else "" for name in PERCENTILES)
    return [title_of(run), number(run["requests_per_s"]), *latencies, errors_of(run)]


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"


def _chart(lines: dict[str, Any], x_title: str) -> str:
    """Milliseconds on a logarithmic scale, against a quantity that starts at zero."""
    lines = {name: [(x, ms) for x, ms in points if ms > 0] for name, points in lines.items()}
    xs, durations = ([point[axis] for points in lines.values() for point in points] for axis in (0, 1))
    if not xs:
        return "<p>No request was answered.</p>"
    x_step = _round_step(max(max(xs) / 6, 1))
    n_steps = max(1, math.ceil(max(xs) / x_step))
    lowest, highest = math.floor(math.log10(min(durations))), math.floor(math.log10(max(durations))) + 1

    def place(x: float, ms: float) -> tuple[float, float]:
        across, up = x / (n_steps * x_step), (math.log10(ms) - lowest) / (highest - lowest)
        return round(_LEFT + across * (_RIGHT - _LEFT), 1), round(_BOTTOM - up * (_BOTTOM - _TOP), 1)

    shapes = [_text((_LEFT + _RIGHT) / 2, _BOTTOM + 38, x_title)]
    for power in range(lowest, highest + 1):
        y = place(0, 10**power)[1]
        shapes.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>')
        shapes.append(_text(_LEFT - 6, y + 4, f"{number(10**power)} ms", "end"))
    for step in range(n_steps + 1):
        shapes.append(_text(place(step * x_step, 1)[0], _BOTTOM + 18, number(step * x_step)))
    for index, (name, points) in enumerate(lines.items()):
        shapes.append(_line(index, name, points, place))
    return f'<svg viewBox="0 0 780 {_BOTTOM + 46}" role="img">{"".join(shapes)}</svg>'


def _line(index: int, name: str, points: Points, place: Callable[[float, float], tuple[float, float]]) -> str:
    colour, placed = _COLOURS[index % len(_COLOURS)], [place(*point) for point in points]
    corners = " ".join(f"{x},{y}" for x, y in placed)
    dots = "".join(f'<circle cx="{x}" cy="{y}" r="2.5"/>' for x, y in placed)
    label = _text(_RIGHT + 16, _TOP + 12 + 18 * index, name, "start")
    return f'<g fill="{colour}"><polyline points="{corners}" fill="none" stroke="{colour}"/>{dots}{label}</g>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _round_step(least: float) -> float:
    unit = 10.0 ** math.floor(math.log10(least))
    return next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= least)

"""The command's options, its output and its verdict."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import typer

from treekiln.cli.loadtest.results import errors_of, notes_on, number, title_of
from treekiln.cli.options import check_output
from treekiln.cli.remote import Url, api_key, with_scheme
from treekiln.core.errors import ParameterError, TreekilnError, quote
from treekiln.core.files import replacing

Format = Literal["arrays", "objects", "csv", "npy", "arrow", "v2", "v2-binary"]

SWEEP = (0.1, 0.25, 0.5, 0.75, 0.9)  # shares of the closed loop's rate
MAX_RATE, MAX_SECONDS = 1e6, 86_400


def loadtest(
    url: Url,
    model: Annotated[str, typer.Option(help="The model's name, NAME:VERSION or NAME@ALIAS.")],
    data: Annotated[Path | None, typer.Option(help="A table of rows to send.", show_default="made-up rows")] = None,
    rows: Annotated[int, typer.Option(min=1, help="Rows in each request.")] = 1,
    body_format: Annotated[Format, typer.Option("--format", help="The form of the bodies.")] = "arrays",
    connections: Annotated[int, typer.Option(min=1, max=10_000, help="Connections to keep open.")] = 32,
    duration: Annotated[float, typer.Option(help="Seconds for each run.")] = 10,
    rate: Annotated[
        str | None,
        typer.Option(help="Requests per second to offer; 500,1000 makes two runs.", show_default="a closed loop"),
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds after which a request has failed.")] = 10,
    key: Annotated[str | None, typer.Option(help="The key to send.", show_default="TREEKILN_API_KEY")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    html: Annotated[Path | None, typer.Option(help="Write a report. Without --rate, adds runs at five rates.")] = None,
    max_p99: Annotated[float | None, typer.Option(help="Fail if p99 is over so many ms, or on any error.")] = None,
) -> None:
    """Measure a running server's throughput and latency for one model."""
    rates = [None] if rate is None else [_bounded("--rate", each, MAX_RATE) for each in rate.split(",")]
    for option, value in (("--duration", duration), ("--timeout", timeout)):
        _bounded(option, value, MAX_SECONDS)
    if max_p99 is not None:
        _bounded("--max-p99", max_p99, 1e3 * MAX_SECONDS)
    if html is not None:
        check_output(html, data, option="--html")
    from treekiln.cli.loadtest.driver import Load, measure
    from treekiln.cli.loadtest.preparation import prepare
    from treekiln.cli.loadtest.report import write_report

    target = prepare(url, api_key(key), model, data, rows, body_format)

    def run_at(rate: float | None) -> dict[str, Any]:
        run = measure(target, Load(connections, duration, timeout, rate)).as_json(rows)
        if not as_json:
            print(*_lines(run), sep="\n", flush=True)
        return run

    runs = list(map(run_at, rates))
    failures = [failure for run in runs if (failure := _failure(run, max_p99))]
    if html is not None and rate is None and (peak := runs[0]["requests_per_s"]):
        runs += [run_at(float(f"{share * peak:.3g}")) for share in SWEEP]
    address = urlsplit(with_scheme(url))
    shown_url = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()  # without a password
    test = {"url": shown_url, "model": model, "format": body_format, "rows": rows, "connections": connections}
    test["runs"] = runs
    if as_json:
        print(json.dumps(test, indent=2))
    if html is not None:
        with replacing(html) as file:
            file.write(write_report(test).encode())
    if failures:
        raise TreekilnError(" ".join(failures))


def _bounded(option: str, given: str | float, most: float) -> float:
    try:
        value = float(given)
    except ValueError:
        value = math.nan
    if not 1e-3 <= value <= most:
        raise ParameterError(f"{option} cannot be {quote(given)}. Give a number from 0.001 to {most:,.0f}.")
    return value


def _lines(run: dict[str, Any]) -> list[str]:
    latencies = "   ".join(f"{name} {number(ms)}" for name, ms in run["latency_ms"].items())
    return [
        f"{title_of(run).capitalize()}: {run['requests']:,} requests in {run['seconds']:.1f} s",
        f"  throughput   {number(run['requests_per_s'])} requests/s, {number(run['rows_per_s'])} rows/s",
        f"  latency, ms  {latencies or 'unknown'}",
        f"  errors       {errors_of(run)}",
        *(f"  {note}" for note in notes_on(run)),
    ]


def _failure(run: dict[str, Any], max_p99: float | None) -> str | None:
    if run["requests"] == sum(run["errors"].values()) or (run["errors"] and max_p99 is not None):
        return f"Requests failed ({title_of(run)}): {errors_of(run)}."
    if max_p99 is not None and run["latency_ms"]["p99"] > max_p99:
        return f"p99 is {run['latency_ms']['p99']:g} ms ({title_of(run)}), which is over --max-p99 {max_p99:g}."
    return None

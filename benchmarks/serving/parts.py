"""The serving benchmark's parts. Each prints its table."""

import os
import threading
import timeit
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import httpx
from common import print_header, print_row
from serving import workloads
from serving.clients import check, loadtest, requests_for, wrk_on
from serving.servers import COMMANDS, running

import treekiln as tk

CORES = sorted(os.sched_getaffinity(0))[:2]
SERVER_CORE, CLIENT_CORE = CORES
ONLY_NUMBERS, CEILING = {"m": workloads.FILES["m"]}, "empty ASGI app"
N_CONNECTIONS, FEW_CONNECTIONS = 32, 2
KEY = "a key of a usual length, to be compared"


def in_turns(runs, options):
    """The median of each run's figures. They take turns, so that drift in the machine's speed hits all alike."""
    rounds = [{name: run(options.seconds) for name, run in runs.items()} for _ in range(options.rounds)]
    return {name: {key: median(each[name][key] for each in rounds) for key in rounds[0][name]} for name in runs}


def checked_run(stack, server, n_connections, model, body_format, n_rows, headers_of=lambda number: {}, checks=True):
    requests = requests_for(model, body_format, n_rows)
    if checks:
        check(server.url, requests[0], model, headers_of(0))
    run = stack.enter_context(wrk_on(server.url, requests, CLIENT_CORE, headers_of))
    return lambda seconds: run(n_connections, seconds * (1 if n_rows < 100_000 else 3))


def peers(options):
    cells = {"latency": (1, 1), "one row": (N_CONNECTIONS, 1), "1,000 rows": (FEW_CONNECTIONS, 1000)}
    with ExitStack() as stack:
        runs = {}
        for name in COMMANDS:
            server = stack.enter_context(running(name, ONLY_NUMBERS, [SERVER_CORE]))
            body_format = "v2" if name.startswith("MLServer") else "arrays"
            for cell, (n_connections, n_rows) in cells.items():
                runs[name, cell] = checked_run(
                    stack, server, n_connections, "m", body_format, n_rows, checks=name != CEILING
                )
        figures = in_turns(runs, options)
    table = {
        name: [1e3 * figures[name, "latency"]["p50_ms"], *(figures[name, cell]["rate"] for cell in list(cells)[1:])]
        for name in COMMANDS
    }
    titles = ["p50 on one connection, µs", "one-row requests/s", "1,000-row JSON requests/s"]
    print_header("server", *titles)
    for name, row in table.items():
        print_row(name, *(f"{value:,.0f}" for value in row))
    ours, others = table["treekiln"], [row for name, row in table.items() if name not in ("treekiln", CEILING)]
    latencies, *rates = zip(*others, strict=True)
    gains = [min(latencies) / ours[0], *(own / max(each) for own, each in zip(ours[1:], rates, strict=True))]
    print_row("treekiln against the fastest peer", *(f"{gain:.1f}x" for gain in gains))
    if options.chart:
        draw_chart(table, titles, options.chart)


def draw_chart(table, titles, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "treekiln", "font.size": 9})
    figure, panels = plt.subplots(1, len(titles), figsize=(10, 2.2), sharey=True, layout="constrained")
    names = list(table)[::-1]
    colours = [{"treekiln": "#b4532a", CEILING: "#cccccc"}.get(name, "#777777") for name in names]
    for index, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        panel.bar_label(panel.barh(names, [table[name][index] for name in names], color=colours), fmt=" {:,.0f}")
        panel.set(title=title, xticks=[])
        panel.margins(x=0.25)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def forms(options):
    """One row in each form that a request can take."""
    with ExitStack() as stack:
        server = stack.enter_context(running("treekiln", workloads.FILES, [SERVER_CORE]))
        locked = stack.enter_context(running("treekiln", workloads.FILES, [SERVER_CORE], TREEKILN_API_KEY=KEY))
        cases = {
            "arrays": (server, "m", "arrays", lambda _: {}),
            "arrays, with a key": (locked, "m", "arrays", lambda _: {"authorization": f"Bearer {KEY}"}),
            "arrays, with a request id in each head": (server, "m", "arrays", lambda at: {"x-request-id": str(at)}),
            "objects with text categories": (server, "text", "objects", lambda _: {}),
            "v2, one JSON tensor": (server, "m", "v2", lambda _: {}),
            "v2, one binary tensor": (server, "m", "v2-binary", lambda _: {}),
            "v2, a JSON tensor for each column": (server, "text", "v2", lambda _: {}),
            "CSV": (server, "m", "csv", lambda _: {}),
        }
        runs = {
            name: checked_run(stack, each, N_CONNECTIONS, model, body_format, 1, headers_of)
            for name, (each, model, body_format, headers_of) in cases.items()
        }
        figures = in_turns(runs, options)
    print_header("one row as", "requests/s", "against arrays")
    for name, each in figures.items():
        print_row(name, f"{each['rate']:,.0f}", f"{each['rate'] / figures['arrays']['rate']:.0%}")


def batches(options):
    """Against `Model.predict` on a float64 matrix, on the server's core."""
    model, matrix = tk.load(workloads.FILES["m"]), workloads.rows_of("m").to_numpy(float).copy("C")
    sizes, formats = (1000, 100_000), {".npy": "npy", "Arrow": "arrow", "v2 binary": "v2-binary", "JSON": "arrays"}

    def in_process(n_rows):
        os.sched_setaffinity(0, [SERVER_CORE])
        seconds = timeit.repeat(lambda: model.predict(matrix[:n_rows], threads=1), number=1, repeat=500_000 // n_rows)
        os.sched_setaffinity(0, CORES)
        return {"rate": 1 / median(seconds)}

    with ExitStack() as stack:
        server = stack.enter_context(running("treekiln", ONLY_NUMBERS, [SERVER_CORE]))
        runs = {}
        for n_rows in sizes:
            runs["in process", n_rows] = lambda _, n_rows=n_rows: in_process(n_rows)
            for name, body_format in formats.items():
                runs[name, n_rows] = checked_run(stack, server, FEW_CONNECTIONS, "m", body_format, n_rows)
        rates = {key: key[1] * each["rate"] for key, each in in_turns(runs, options).items()}
    print_header("rows/s", *(f"{n_rows:,} rows a request" for n_rows in sizes))
    for name in ("in process", *formats):
        print_row(name, *(f"{rates[name, n]:,.0f} ({rates[name, n] / rates['in process', n]:.0%})" for n in sizes))


def print_latency(title, run):
    cells = (f"{run['latency_ms'][name]:.2f}" for name in ("p50", "p99", "p99.9", "max"))
    print_row(title, *cells, run["bottleneck"] or "")


LATENCY_TITLES = ("p50, ms", "p99", "p99.9", "slowest", "the load test's own limit")


def steadiness(options):
    """Memory over a million requests, then latency at half of their rate."""
    with running("treekiln", ONLY_NUMBERS, [SERVER_CORE]) as server, ExitStack() as stack:
        run, n_requests, rates = checked_run(stack, server, N_CONNECTIONS, "m", "arrays", 1), 0, []
        print_header("requests", "resident MB")
        while n_requests < 1_000_000:
            figures = run(10 if rates else 1)
            n_requests += figures["requests"]
            rates.append(figures["rate"])
            print_row(f"{n_requests:,}", f"{server.process.memory_info().rss / 1e6:.1f}")
        rate = round(median(rates) / 2, -2)
        waited = seconds_without_a_core(server)
        at_half = loadtest(server.url, [CLIENT_CORE], 5 * options.seconds, "--rate", rate)
        waited = seconds_without_a_core(server) - waited
    print()
    print_header("offered", *LATENCY_TITLES)
    print_latency(f"{rate:,.0f} requests/s", at_half)
    print("\nThe slowest of each second, ms:", *(f"{ms:.1f}" for ms in at_half["slowest_ms_by_second"]))
    print(f"Other processes kept the server from its core {waited / at_half['seconds']:.1%} of the time.")


def seconds_without_a_core(server):
    return int(Path(f"/proc/{server.process.pid}/schedstat").read_text().split()[1]) / 1e9


@contextmanager
def repeating(action):
    """Meanwhile, and without a pause. Gives a list that grows by one each time."""
    stopping, done = threading.Event(), []

    def repeat():
        while not stopping.is_set():
            done.append(action().raise_for_status().status_code)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield done
        assert thread.is_alive(), "the other client failed"
    finally:
        stopping.set()
        thread.join()


def neighbours(options):
    """One-row latency at 500 requests/s, with the server, its other client and the load test sharing two cores."""
    table = workloads.rows_of("m").assign(y=lambda rows: rows["x1"] * rows["x2"] > 0).to_parquet()
    training = {"name": "other", "target": "y", "wait": True, "n_estimators": 300, "early_stopping": 0}
    with (
        running("treekiln", workloads.FILES, CORES) as server,
        httpx.Client(base_url=server.url, timeout=None, trust_env=False) as http,
    ):

        def sending(model, body_format):
            (request,) = requests_for(model, body_format, 100_000)
            return lambda: http.post(request.path, headers=request.headers, content=pieces(request.body))

        def swapping(file):
            return lambda: http.post("/models/m?promote=true", content=file)

        others = {
            "training jobs": lambda: http.post("/train", params=training, content=table),
            "swaps, each with an uploaded .tkm file": swapping(tk.load(workloads.FILES["m"]).to_bytes()),
            "swaps, each with an uploaded LightGBM file": swapping(workloads.FILES["m"].read_bytes()),
            "100,000 rows as .npy": sending("m", "npy"),
            "100,000 rows as JSON arrays": sending("m", "arrays"),
            "100,000 rows as JSON objects with text": sending("text", "objects"),
        }
        print_header("meanwhile, back to back", *LATENCY_TITLES)
        print_latency("nothing", loadtest(server.url, CORES, 2 * options.seconds, "--rate", 500))
        for title, action in others.items():
            action().raise_for_status()
            with repeating(action) as done:
                run = loadtest(server.url, CORES, 5 * options.seconds, "--rate", 500)
            print_latency(f"{title} ({len(done)})", run)


def pieces(body):
    """httpx would copy what is left of a large body after every write."""
    return (body[start : start + (1 << 20)] for start in range(0, len(body), 1 << 20))


def load_test(options):
    """`treekiln loadtest` beside wrk, each on one core."""
    print_header("connections", "wrk, requests/s", "loadtest", "wrk p50, ms", "loadtest", LATENCY_TITLES[-1])
    with running("treekiln", ONLY_NUMBERS, [SERVER_CORE]) as server, ExitStack() as stack:
        for n_connections in (1, 2, 4, N_CONNECTIONS):
            theirs = checked_run(stack, server, n_connections, "m", "arrays", 1)(2 * options.seconds)
            ours = loadtest(server.url, [CLIENT_CORE], 2 * options.seconds, "--connections", n_connections)
            rates = (f"{rate:,.0f}" for rate in (theirs["rate"], ours["requests_per_s"]))
            latencies = (f"{ms:.3f}" for ms in (theirs["p50_ms"], ours["latency_ms"]["p50"]))
            print_row(n_connections, *rates, *latencies, ours["bottleneck"] or "")

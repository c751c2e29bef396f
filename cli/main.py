"""The `treekiln` command. Each command imports what it needs, so that `--help` and mistakes answer at once."""

import glob
import json
import logging
import os
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import treekiln as tk
from treekiln.cli import remote, reports
from treekiln.cli.loadtest.command import loadtest
from treekiln.cli.options import COLLECTS_UNKNOWN, check_output, unknown_options, with_options
from treekiln.cli.startup import hurry
from treekiln.core.aliases import CategoryNumbers, Output, Rounds
from treekiln.core.dialect import Dialect, described, parse_dialect
from treekiln.core.errors import ParameterError, quote
from treekiln.core.files import read_file, replacing
from treekiln.core.params import Params, parse_params
from treekiln.service.references import check_name
from treekiln.service.settings import Settings, read_settings

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .tkm, LightGBM, XGBoost, CatBoost or ONNX file.")]
DataFile = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV, Parquet, Arrow, JSON Lines, .xlsx or LIBSVM file.")
]
DataFiles = Annotated[
    str, typer.Argument(metavar="DATA", help="A table's file. With --cluster, also a pattern or a folder.")
]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers do the work.")]
WORSE_STATUS = 3  # 1 and 2 are errors.
READING_PANEL = "Reading (needed only where a message asks for one)"
SERVER_PANEL = "Server (each is also a TREEKILN_* variable)"


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"treekiln {tk.__version__}")
        raise typer.Exit


@app.callback()
def overview(version: Annotated[bool, typer.Option("--version", callback=_show_version)] = False) -> None:
    """Train, compile and serve gradient-boosted trees."""


@app.command(context_settings=COLLECTS_UNKNOWN)
@with_options(Dialect, READING_PANEL)
@with_options(Params, "Parameters (what is left unset is chosen from the data)")
def train(
    context: typer.Context,
    data: DataFiles,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    target: Annotated[str | None, typer.Option(help="The column to predict. Only a LIBSVM file needs none.")] = None,
    weight: Annotated[str | None, typer.Option(help="A column of row weights.")] = None,
    group: Annotated[str | None, typer.Option(help="A column of queries to rank in, or groups to keep whole.")] = None,
    offset: Annotated[str | None, typer.Option(help="A column that is added to the raw score.")] = None,
    exposure: Annotated[str | None, typer.Option(help="A column that multiplies a predicted count or amount.")] = None,
    time: Annotated[str | None, typer.Option(help="A column of times; the last rows are held out.")] = None,
    init_model: Annotated[Path | None, typer.Option(help="A model file to add trees to.")] = None,
    valid: Annotated[str | None, typer.Option(help="A file of validation rows, or a column that flags them.")] = None,
    categorical: Annotated[list[str] | None, typer.Option(help="Further columns to read as categories: a,b.")] = None,
    cluster: Cluster = None,
    **params: Any,
) -> None:
    """Train a model on a table."""
    from treekiln.cli.progress import progress_bar

    params |= unknown_options([data, *context.args])
    parse_params({name: value for name, value in params.items() if name not in Dialect.model_fields})
    valid_file = Path(valid) if valid is not None and _names_files(valid, cluster) else None
    check_output(out, Path(data), valid_file)
    params |= {"target": target, "offset": offset, "exposure": exposure, "time": time, "init_model": init_model}
    params |= {"cluster": cluster}
    with progress_bar() as show:
        model = tk.train(data, None, weight, group, valid_file or valid, _names(categorical), callback=show, **params)
    _save(model, out)


@app.command()
@with_options(Dialect, READING_PANEL)
def predict(
    model_file: ModelFile,
    data: DataFiles,
    out: Annotated[
        str | None,
        typer.Option(help="A CSV or .parquet file; with --cluster, a folder.", show_default="standard output"),
    ] = None,
    output: Annotated[Output, typer.Option(help="What to give for each row.")] = "value",
    explain: Annotated[bool, typer.Option("--explain", help="Add each feature's SHAP value, and the bias.")] = False,
    categories: Annotated[CategoryNumbers | None, typer.Option(help="What numbers among text categories are.")] = None,
    threads: Annotated[int | None, typer.Option(help="Threads to use.", show_default="all")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="Input columns to pass through to the output: id,name.")
    ] = None,
    cluster: Cluster = None,
    **reading: Any,
) -> None:
    """Score a table, and write a line for each of its rows."""
    from treekiln.cli.predictions import prediction_tables, write_csv, write_parquet, write_partition

    dialect, path = parse_dialect(reading), None if out is None else Path(out)
    options: dict[str, Any] = {"output": output, "explain": explain, "keep": _names(keep), "categories": categories}
    if cluster is not None:
        from treekiln.cluster.prediction import write_parts

        write = partial(write_partition, **options, threads=threads or 1)  # Dask runs a task on each of its threads.
        write_parts(cluster, tk.load(model_file), data, dialect, out, write)
        return
    if path is not None:
        check_output(path, Path(data), model_file)
    tables = prediction_tables(tk.load(model_file), described(Path(data), dialect), **options, threads=threads)
    with nullcontext(sys.stdout.buffer) if path is None else replacing(path) as file:
        (write_parquet if path and path.suffix.lower() == ".parquet" else write_csv)(tables, file)


@app.command()
@with_options(Dialect, READING_PANEL)
def evaluate(
    model_file: ModelFile,
    data: DataFile,
    target: Annotated[str | None, typer.Option(help="The column of labels.", show_default="the model's")] = None,
    weight: Annotated[str | None, typer.Option(help="A column of row weights.")] = None,
    group: Annotated[str | None, typer.Option(help="A column of queries, for NDCG.")] = None,
    metric: Annotated[str | None, typer.Option(help="The metric that decides.", show_default="the loss")] = None,
    against: Annotated[Path | None, typer.Option(help="Exit with status 3 if MODEL is worse than this one.")] = None,
    tolerance: Annotated[float, typer.Option(min=0, help="How much worse it may be: 0.01 is 1%.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    **reading: Any,
) -> None:
    """Show a model's metrics on labelled rows, and how reliable its probabilities are."""
    result = tk.evaluate(
        model_file, data, None, weight, group, target=target, metric=metric, against=against, **reading
    )
    print(json.dumps(result, indent=2) if as_json else "\n".join(reports.evaluation(result)))
    if against and not result["worse_by"] <= tolerance:
        raise typer.Exit(WORSE_STATUS)


@app.command()
def inspect(
    model_file: ModelFile, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show a model's features, their importance, its metrics and its engine."""
    description = tk.load(model_file).describe()
    if as_json:
        print(json.dumps(description, indent=2))
    else:
        print(*reports.overview(description), *reports.details(description), sep="\n")


@app.command()
def convert(
    model_file: ModelFile,
    out: Annotated[Path, typer.Option(help="The .tkm file to write.")],
    rounds: Annotated[Rounds, typer.Option(help="Where an early-stopped XGBoost model stops.")] = "best",
) -> None:
    """Save another library's model as a .tkm file."""
    check_output(out, model_file)
    _save(tk.load(model_file, rounds), out)


@app.command()
@with_options(Settings, SERVER_PANEL)
def serve(
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=]MODEL...", envvar="TREEKILN_MODELS", help="Files to add.")
    ] = None,
    **options: Any,
) -> None:
    """Serve the stored models over HTTP, and train new ones."""
    settings, files = read_settings(options), _named_files(models or [])
    from treekiln.service import server

    server.serve(settings, files)


@app.command()
@with_options(Settings, SERVER_PANEL)
def demo(**options: Any) -> None:
    """Train on generated customers, serve the model, and show a first request."""
    settings = read_settings(options)
    from treekiln.cli.demo import NAME, TARGET, first_request, make_customers
    from treekiln.cli.progress import progress_bar
    from treekiln.service import server

    with progress_bar() as show:
        model = tk.train(make_customers(), target=TARGET, callback=show)
    print(*reports.overview(model.describe()), sep="\n", flush=True)
    server.serve(settings, {NAME: model.to_bytes()}, lambda *address: print(first_request(*address), flush=True))


for command in (remote.push, remote.promote, remote.rollback, loadtest):
    app.command()(command)


def _names(lists: list[str] | None) -> list[str]:
    return [name for names in lists or () for name in names.split(",") if name]


def _names_files(word: str, cluster: str | None) -> bool:
    return os.path.isfile(word) or bool(cluster and glob.glob(word))  # noqa: PTH113, PTH207 (These never raise.)


def _save(model: "tk.Model", out: Path) -> None:
    model.save(out)
    print(*reports.overview(model.describe()), f"Saved to {out}.", sep="\n")


def _named_files(arguments: list[str]) -> dict[str, bytes]:
    files = {}
    for argument in arguments:
        name, has_name, path = argument.partition("=")
        if not has_name or "/" in name:  # Folders such as date=2027-01-05 are common.
            name, path = Path(argument).stem, argument
        try:
            check_name(name)
        except ParameterError as error:
            raise ParameterError(f"{error} Name the model with NAME={path}.") from None
        if name in files:
            raise ParameterError(f"Two models would be called {quote(name)}. Name one of them with NAME={path}.")
        files[name] = read_file(path)
    return files


def main() -> None:
    hurry(sys.argv[1:])
    log = logging.getLogger("treekiln")
    log.setLevel(logging.INFO)
    log.addHandler(_CurrentStderr())
    try:
        app()
    except tk.TreekilnError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:  # Such as a full disk behind standard output.
        sys.exit(f"Error: {error}.")


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, because a progress bar replaces it to keep its own line intact."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)

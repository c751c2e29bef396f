"""Show training's progress on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from treekiln.core.progress import Progress


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """The bar appears only on a terminal, and is gone afterwards."""
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[detail]}"),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, stage = bar.add_task("reading", total=None, detail=""), "reading"

        def show(progress: Progress) -> None:
            nonlocal stage
            if progress.stage != stage:
                stage = progress.stage
                bar.reset(task, total=progress.max_rounds or None, description=stage, detail="")
            if progress.round:
                loss = "" if progress.valid_loss is None else f", validation loss {progress.valid_loss:.5g}"
                bar.update(task, completed=progress.round, detail=f"round {progress.round}/{progress.max_rounds}{loss}")

        yield show

"""Tables and a chart of the prediction benchmark's cells."""

from statistics import geometric_mean

from common import distinct, draw_ratios, having, print_header, print_row

LARGE = 1000


def fastest_peer(seconds):
    return min(((name, each) for name, each in seconds.items() if name != "treekiln"), key=lambda pair: pair[1])


def ratio(cell):
    return fastest_peer(cell["seconds"])[1] / cell["seconds"]["treekiln"]


def spread(cells):
    return f"{geometric_mean(map(ratio, cells)):.1f}x ({min(map(ratio, cells)):.1f}x)"


def shown(cell):
    microseconds = cell["seconds"]["treekiln"] / cell["batch"] * 1e6
    return f"{microseconds:.2g}, **{ratio(cell):.1f}x** {fastest_peer(cell['seconds'])[0]}"


def print_tables(cells):
    batches, first = distinct(cells, "batch"), having(cells, form=cells[0]["form"], threads=cells[0]["threads"])
    print(
        f"Microseconds per row, and the ratio to the fastest peer: {cells[0]['form']}, {cells[0]['threads']} thread\n"
    )
    print_header("model", *(f"batch of {batch:,}" for batch in batches))
    for model in distinct(cells, "model"):
        print_row(model, *map(shown, having(first, model=model)))

    print("\nThe ratios' geometric mean over the models, and in brackets the lowest\n")
    print_header("input", "threads", *(f"batch of {batch:,}" for batch in batches))
    for form in distinct(cells, "form"):
        for threads in distinct(having(cells, form=form), "threads"):
            print_row(
                form, threads, *(spread(having(cells, form=form, threads=threads, batch=each)) for each in batches)
            )
    print_row("all", "all", *(spread(having(cells, batch=batch)) for batch in batches))
    if len(threads := distinct(cells, "threads")) > 1:
        print(f"\nOur own speed with {threads[-1]} threads over that with {threads[0]}: geometric mean (lowest)\n")
        for batch in batches:
            one, many = (
                having(cells, form=cells[0]["form"], batch=batch, threads=each) for each in (threads[0], threads[-1])
            )
            gains = [
                slow["seconds"]["treekiln"] / fast["seconds"]["treekiln"] for slow, fast in zip(one, many, strict=True)
            ]
            print(f"- batch of {batch:,}: {geometric_mean(gains):.2f}x ({min(gains):.2f}x)")
    if large := [cell for cell in cells if cell["batch"] >= LARGE]:
        print(f"\nBatches of {LARGE:,} rows and more: {spread(large)}")


def draw_chart(cells, path):
    cells = having(cells, form=cells[0]["form"], threads=cells[0]["threads"])
    panels = {
        f"Batch of {batch:,}": {
            cell["model"]: (ratio(cell), fastest_peer(cell["seconds"])[0]) for cell in having(cells, batch=batch)
        }
        for batch in (cells[0]["batch"], cells[-1]["batch"])
    }
    draw_ratios(panels, path)

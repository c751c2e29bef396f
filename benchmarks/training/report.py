"""Tables and a chart of the training benchmark's cells."""

from statistics import geometric_mean

from common import distinct, draw_ratios, having, print_header, print_row

KEYS = ("table", "growth", "leaves", "threads")


def latest(cells):
    return list({tuple(cell[key] for key in KEYS): cell for cell in cells}.values())


def ratio(cell):
    return cell["seconds"][cell["peer"]] / cell["seconds"]["treekiln"]


def excess_loss(cell):
    return cell["losses"]["treekiln"] / cell["losses"][cell["peer"]] - 1


def spread(cells):
    return f"{geometric_mean(map(ratio, cells)):.1f}x ({min(map(ratio, cells)):.1f}x) over {len(cells)} cells"


def print_tables(cells):
    basic = having(cells, growth="leafwise", leaves=31, threads=1)
    print_header("table", "seconds", "fastest peer", "its seconds", "ratio", "our loss against its", "MB", "its MB")
    for cell in basic:
        ours, theirs = (
            (f"{cell['seconds'][name]:.3g}", f"{round(cell['megabytes'][name]):,}") for name in names_in(cell)
        )
        shown = f"**{ratio(cell):.1f}x**", f"{excess_loss(cell):+.1%}"
        print_row(cell["table"], ours[0], cell["peer"], theirs[0], *shown, ours[1], theirs[1])

    print("\nRatios with one thread and with two, and our loss against that of the fastest peer with one\n")
    columns = list(dict.fromkeys((cell["growth"], cell["leaves"]) for cell in cells))
    print_header("table", *(f"{growth}, {leaves}" for growth, leaves in columns))
    for table in distinct(cells, "table"):
        groups = [having(cells, table=table, growth=growth, leaves=leaves) for growth, leaves in columns]
        print_row(table, *(summary(sorted(group, key=lambda cell: cell["threads"])) for group in groups))
    print(f"\nGeometric mean (lowest): {spread(cells)}")
    for growth in distinct(cells, "growth"):
        print(f"- {growth}: {spread(having(cells, growth=growth))}")

    print("\nOur own speed with two threads over that with one\n")
    for table in distinct(cells, "table"):
        groups = [having(cells, table=table, growth=growth, leaves=leaves) for growth, leaves in columns]
        times = [{cell["threads"]: cell["seconds"]["treekiln"] for cell in group} for group in groups]
        print(f"- {table}:", *(f"{each[1] / each[2]:.2f}" for each in times if each.keys() >= {1, 2}))


def names_in(cell):
    return "treekiln", cell["peer"]


def summary(group):
    return f"{', '.join(f'{ratio(cell):.1f}x' for cell in group)} ({excess_loss(group[0]):+.1%})" if group else ""


def draw_chart(cells, path):
    cells = having(cells, growth="leafwise", leaves=31)
    panels = {
        f"Leaf-wise, 31 leaves, {count} thread{'s' * (count > 1)}": {
            cell["table"]: (ratio(cell), cell["peer"]) for cell in having(cells, threads=count)
        }
        for count in distinct(cells, "threads")
    }
    draw_ratios(panels, path)

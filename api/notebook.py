"""A model's summary as HTML, which notebooks show. It takes the notebook's own colours and needs no script."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from treekiln.core.errors import listing

MAX_FEATURES = 10


def summary_html(description: dict[str, Any]) -> str:
    """`description` is from `Model.describe`."""
    engine, features, target = description["engine"], description["features"], description["target"]
    title = f"treekiln {description['task']} model" + (f" of {target}" if target else "")
    facts = [
        ("size", f"{description['n_trees']:,} trees, {description['n_leaves']:,} leaves, {len(features):,} features"),
        ("engine", f"{engine['one_row']} for one row, {engine['batch']} for batches"),
        ("tables", f"{sum(engine['table_bytes'].values()):,} bytes"),
        *([("classes", listing(description["classes"]))] if description["classes"] else []),
    ]
    tables = [
        _table([], (map(escape, fact) for fact in facts)),
        _metrics(description["metrics"]),
        _importance(features),
    ]
    layout = "display:flex;flex-wrap:wrap;gap:0 2em;align-items:start"
    return f'<div><strong>{escape(title)}</strong><div style="{layout}">{"".join(tables)}</div></div>'


def _metrics(by_split: dict[str, dict[str, float | None]] | None) -> str:
    if not by_split:
        return ""
    names = dict.fromkeys(name for scores in by_split.values() for name in scores)
    rows = ([escape(name), *(_number(scores.get(name)) for scores in by_split.values())] for name in names)
    return _table(["metric", *by_split], rows)


def _importance(features: list[dict[str, Any]]) -> str:
    measure = "gain" if any(each["gain"] > 0 for each in features) else "splits"  # Some formats keep no gains.
    total, rows = sum(each[measure] for each in features) or 1, []
    for each in sorted(features, key=lambda each: -each[measure])[:MAX_FEATURES]:
        share = each[measure] / total
        bar = f'<span style="display:inline-block;height:.7em;width:{8 * share:.2f}em;background:#d2622a"></span>'
        rows.append([escape(each["name"]), each["kind"], f"{bar} {share:.1%}"])
    return _table(["feature", "kind", f"share of {measure}"], rows)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def _table(headings: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """The rows' cells are HTML already."""
    head = "".join(f'<th style="text-align:left">{escape(heading)}</th>' for heading in headings)
    lines = ("".join(f'<td style="text-align:left">{cell}</td>' for cell in row) for row in rows)
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in (head, *lines) if line) + "</table>"

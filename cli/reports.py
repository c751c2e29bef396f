"""Describe a model in words. Names from users' data are shown with their control characters escaped."""

from typing import Any

from treekiln.core.errors import listing, quote

_SPLITS = {"train": "training rows", "valid": "validation rows", "holdout": "rows held out to find the round count"}


def overview(description: dict[str, Any]) -> list[str]:
    target = f" for {quote(description['target'])}" if description["target"] else ""
    sizes = f"{len(description['features'])} features, {description['n_trees']} trees, {description['n_leaves']} leaves"
    source = "" if description["source"] == "treekiln" else f" from {quote(description['source'])[1:-1]}"
    lines = [f"A {description['task']} model{source}{target}: {sizes}."]
    if description["report"]:
        lines += (repr(line)[1:-1] if not line.isprintable() else line for line in description["report"])
    elif description["classes"]:
        lines.append(f"Classes: {listing(description['classes'])}.")
    for split, metrics in (description["metrics"] or {}).items():
        scores = ", ".join(
            f"{name} {value:.5g}" for name, value in metrics.items() if name != "n_rows" and value is not None
        )
        lines.append(f"On {metrics.get('n_rows') or 0:,} {_SPLITS.get(split, split)}: {scores}.")
    return lines


def details(description: dict[str, Any]) -> list[str]:
    engine, features = description["engine"], description["features"]
    lines = [f"Engine: {engine['one_row']} for one row, {engine['batch']} from {engine['batch_from_rows']} rows."]
    if description["params"]:
        settings = (f"{name}={value}" for name, value in description["params"].items() if value is not None)
        lines.append(f"Parameters: {' '.join(settings)}")
    for number, own in enumerate(description["members"] or (), 1):
        lines.append(
            f"Member {number}: {' '.join(f'{name}={value}' for name, value in own.items() if value is not None)}"
        )
    names = [repr(feature["name"])[1:-1] for feature in features]
    width, total_gain = max(len("feature"), *map(len, names)), sum(feature["gain"] for feature in features)
    lines += ["", f"{'feature':<{width}}  {'kind':<8}  {'gain':>6}  {'splits':>7}"]
    for name, feature in zip(names, features, strict=True):
        gain = f"{feature['gain'] / total_gain:.1%}" if total_gain else "-"
        row = f"{name:<{width}}  {feature['kind']:<8}  {gain:>6}  {feature['splits']:>7}"
        lines.append(f"{row}  {listing(feature.get('categories', ()), 4)}".rstrip())
    return lines


def evaluation(result: dict[str, Any]) -> list[str]:
    columns = {title: result[key] for title, key in (("model", "metrics"), ("other", "against")) if key in result}
    lines = [f"On {result['metrics']['n_rows']:,} rows".ljust(20) + "".join(f"{title:>12}" for title in columns)]
    for name in [name for name in result["metrics"] if name != "n_rows"]:
        scores = ("-" if each[name] is None else f"{each[name]:.6g}" for each in columns.values())
        lines.append(f"{name:<20}" + "".join(f"{score:>12}" for score in scores))
    if "reliability" in result:
        lines += ["", f"{'probability':<12}{'rows':>8}{'predicted':>12}{'observed':>12}"]
        row = "{low:.1f} to {high:.1f}  {n_rows:>8,}{predicted:>12.3f}{observed:>12.3f}"
        lines += [row.format(**each) for each in result["reliability"]]
    if (worse_by := result.get("worse_by")) is not None:
        verdict = (
            f"{100 * abs(worse_by):.3g}% {'worse' if worse_by > 0 else 'better'} than" if worse_by else "as good as"
        )
        lines += ["", f"By {result['metric']}, the model is {verdict} the other."]
    return lines

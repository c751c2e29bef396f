"""Say what training inferred, and warn of a column that gives the target away."""

import logging

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.errors import listing, quote
from treekiln.core.tables.encoding import FeatureBatches
from treekiln.model import Model
from treekiln.trainer.training_set import TrainingSet

POOL_ROWS, SAMPLE_ROWS, MIN_ROWS = 100_000, 2000, 40
MAX_COLUMNS = 100  # Those with most gain are checked for leaks.
MAX_NAMES = 8
# Of the target's variance, the share that one column explains. For two classes, 0.8 is about 95% accuracy.
SUSPECT_SHARES = {"classes": 0.8, "numbers": 0.95}
SUSPICIOUS = "Suspicious:"
_DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

log = logging.getLogger("treekiln")


def write_report(model: Model, rows: TrainingSet, features: FeatureBatches) -> list[str]:
    """`features` are the first of the `rows`: those of the training table."""
    gains = np.array([feature["gain"] for feature in model.importance()])
    warnings = _leak_warnings(model, rows, features, gains)
    return [_task(model), *describe_columns(model, gains), _validation(model, rows), *warnings]


def log_warnings(model: Model) -> None:
    for line in model.training["report"] if model.schema.named else ():
        if line.startswith(SUSPICIOUS):
            log.warning("%s", line)


def _task(model: Model) -> str:
    target, classes = quote(model.schema.target) if model.schema.target else "the labels", model.classes
    if classes is None:
        loss = "" if model.objective == model.task else f", with the {model.objective} objective"
        return f"Task: {model.task} of {target}{loss}."
    positive = f" It predicts the probability of {quote(classes[1])}." if model.task == "binary" else ""
    return f"Task: {model.task} classification of {target} into {listing(classes, MAX_NAMES)}.{positive}"


def describe_columns(model: Model, gains: Array) -> list[str]:
    schema, groups = model.schema, dict[str, list[str]]()
    for at, column in enumerate(schema.columns):
        if schema.offset and at == schema.offset.column:
            titles = [schema.offset.role.capitalize()]
        elif column.is_dropped:
            titles = ["Dropped, being empty or an id"]
        else:
            kind = {"number": "Numbers", "category": "Categories", "date": "Dates"}[column.kind]
            way = _DATE_ORDERS[column.date_order] if column.date_order else None
            way = way or (column.number_style and f"written like {column.number_style}")
            titles = ["Booleans" if column.boolean else f"{kind}, {way}" if way else kind]
            titles += [] if gains[at] else ["Unused, being constant or of no help"]
        for title in titles:
            groups.setdefault(title, []).append(column.name)
    in_order = sorted(groups, key=lambda title: title.startswith(("Dropped", "Unused")))
    return [f"{title}: {listing(groups[title], MAX_NAMES)}." for title in in_order]


def _validation(model: Model, rows: TrainingSet) -> str:
    metrics, members = model.training["metrics"], model.training.get("members")
    if "valid" in metrics:
        return f"Validation: the {metrics['valid']['n_rows']:,} rows that `valid` gives."
    if "holdout" not in metrics:
        return "Validation: none. Every row was trained on, so the metrics flatter the model."
    if rows.times is not None:
        how = "the latest ones"
    elif rows.groups is not None:
        how = "whole groups drawn at random"
    else:
        how = "drawn at random from each class" if rows.n_classes else "drawn at random"
    use = (
        f"Each of {len(members)} averaged models stopped early on its share of them"
        if members
        else "They chose the number of rounds"
    )
    dates = [column.name for column in model.schema.columns if column.kind == "date"] if rows.times is None else []
    advice = f" To forecast, hold out the latest rows instead with time={quote(dates[0])}." if dates else ""
    return f"Validation: {metrics['holdout']['n_rows']:,} rows, {how}. {use}.{advice}"


def _leak_warnings(model: Model, rows: TrainingSet, features: FeatureBatches, gains: Array) -> list[str]:
    schema, sample = model.schema, _sample(rows, features.n_rows)
    columns = [
        at
        for at in np.argsort(-gains, kind="stable")[:MAX_COLUMNS].tolist()
        if not (schema.offset and schema.offset.column == at)
    ]
    if len(sample) < MIN_ROWS or len(schema.columns) < 2 or not np.ptp(rows.target[sample]):
        return []
    shuffled = np.random.default_rng(0).permutation(len(sample))  # Ties must not keep the file's order.
    values, target = features.take(sample, columns)[shuffled], rows.target[sample][shuffled]
    shares = _explained_shares(values, target, bool(rows.n_classes))
    limit = SUSPECT_SHARES["classes" if rows.n_classes else "numbers"]
    return [
        f"{SUSPICIOUS} {quote(schema.names[column])} alone explains {share:.0%} of the target. If it is known only "
        "after the outcome, remove it and train again."
        for column, share in zip(columns, shares, strict=True)
        if share >= limit
    ][:MAX_NAMES]


def _sample(rows: TrainingSet, n_rows: int) -> Array:
    """Ascending row numbers, with like shares of each class as far as there are enough."""
    rng = np.random.default_rng(0)
    pool = rng.choice(n_rows, min(n_rows, POOL_ROWS if rows.n_classes else 2 * SAMPLE_ROWS), replace=False)
    pool = pool[rows.weights[pool] > 0]
    if not rows.n_classes:
        return np.sort(pool[:SAMPLE_ROWS])
    classes = rows.target[pool].astype(np.int32)
    counts, order = np.bincount(classes), np.argsort(classes.astype(np.int16), kind="stable")
    places = np.arange(len(pool)) - (np.cumsum(counts) - counts)[classes[order]]
    return np.sort(pool[order[places < max(MIN_ROWS, SAMPLE_ROWS // rows.n_classes)]])


def _explained_shares(values: Array, target: Array, has_classes: bool) -> Array:
    """Compare the targets of neighbours in each column's order with those of any two rows."""
    _, levels, counts = np.unique(target, return_inverse=True, return_counts=True)
    order = np.argsort(values.T)
    if has_classes:
        by_chance = 1 - (counts * (counts - 1)).sum() / (len(target) * (len(target) - 1))
        return np.asarray(1 - (np.diff(levels[order]) != 0).mean(axis=1) / by_chance)
    ranks = (np.cumsum(counts) - counts / 2)[levels]  # One huge value must not decide.
    return np.asarray(1 - np.square(np.diff(ranks[order])).mean(axis=1) / (2 * ranks.var()))

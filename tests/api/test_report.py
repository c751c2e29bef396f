import numpy as np
import pytest
from sales import as_csv, sales

import treekiln as tk


def suspects(frame, **options):
    report = tk.train(frame, target="y", n_estimators=3, **options).report
    return [line.split("'")[1] for line in report.splitlines() if line.startswith("Suspicious")]


def test_the_report_says_what_was_inferred():
    frame = sales().assign(id=[f"r{n}" for n in range(300)], blank=None, same=5)
    model = tk.train(as_csv(frame, date_format="%d/%m/%Y"), target="units", members=2, n_estimators=5)
    assert tk.load(model.to_bytes()).report.splitlines() == [
        "Task: regression of 'units'.",
        "Dates, day first: 'day'.",
        "Numbers: 'price', 'same'.",
        "Categories: 'shop', 'town'.",
        "Booleans: 'offer'.",
        "Dropped, being empty or an id: 'id', 'blank'.",
        "Unused, being constant or of no help: 'same'.",
        "Validation: 120 rows, drawn at random. Each of 2 averaged models stopped early on its share of them. "
        "To forecast, hold out the latest rows instead with time='day'.",
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"valid": sales(40, seed=1)}, "the 40 rows that `valid` gives"),
        ({"time": "day", "early_stopping": 2}, "rows, the latest ones."),
        ({"group": "shop", "split": "grouped"}, "whole groups"),
        ({}, "Validation: none."),
    ],
)
def test_how_validation_rows_were_chosen(options, words):
    assert words in tk.train(sales(), target="units", n_estimators=3, **options).report


@pytest.mark.parametrize("task", ["regression", "binary", "rare class", "multiclass"])
def test_each_column_that_gives_the_target_away_is_named(task, caplog):
    frame, rng = sales(20_000), np.random.default_rng(1)
    units = frame.pop("units")
    y = {"regression": np.exp(units), "binary": units > 5, "rare class": units > units.quantile(0.997)}.get(
        task, np.digitize(units, [3, 5, 7])
    )
    frame = frame.assign(y=y).sort_values("y")
    assert suspects(frame) == []
    spelt = (frame.y.rank(pct=True) * 30).round().map("grade {}".format)
    leaky = frame.assign(refund=frame.y * 3.0 + rng.normal(size=len(frame)) / 100, grade=spelt)
    assert sorted(suspects(leaky)) == ["grade", "refund"]
    assert "'refund' alone explains" in caplog.text

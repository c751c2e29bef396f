from xml.etree import ElementTree

import lightgbm
import pytest
from customers import customers

import treekiln as tk

MARKUP = "<script>alert('&')</script>"


def rows_of(model):
    summary = ElementTree.fromstring(model._repr_html_())
    assert not list(summary.iter("script"))
    return {row[0].text: ["".join(cell.itertext()).strip() for cell in row[1:]] for row in summary.iter("tr")}


def test_a_notebook_shows_the_summary_with_names_as_text():
    frame = customers().rename(columns={"months": MARKUP, "churned": f"{MARKUP}?"}).replace("yes", MARKUP)
    model = tk.train(frame, target=f"{MARKUP}?", n_estimators=7)
    rows, gains = rows_of(model), model.forest.gain
    assert rows["size"][0].startswith("7 trees")
    assert MARKUP in rows["classes"][0]
    assert rows[MARKUP] == ["number", f"{gains[model.forest.feature == 0].sum() / gains.sum():.1%}"]
    accuracy = (model.predict(frame, output="label") == frame[f"{MARKUP}?"]).mean()
    assert float(rows["accuracy"][0]) == pytest.approx(accuracy)


def test_an_imported_model_has_a_summary_without_metrics():
    frame = customers()
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(frame[["fee"]], frame["months"]), 2)
    rows = rows_of(tk.load(booster))
    assert (rows["fee"], "metric" in rows) == (["number", "100.0%"], False)

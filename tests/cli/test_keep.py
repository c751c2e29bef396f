import csv

import pandas as pd
from sales import as_csv, sales
from typer.testing import CliRunner

import treekiln as tk
from treekiln.cli.main import app

NOTES = ["=1+1", " @cmd", "-5", "+x", "007"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_columns_pass_through_and_stay_text(tmp_path):
    data, saved = tmp_path / "sales.csv", tmp_path / "sales.tkm"
    data.write_bytes(as_csv(sales(), date_format="%d/%m/%Y"))
    assert "Dates, day first: 'day'." in run("train", data, "--target", "units", "--out", saved, "--n-estimators", 3)
    rows = sales(5).assign(**{"=note": NOTES, "prediction": 1})
    data.write_bytes(as_csv(rows, date_format="%m/%d/%Y"))
    for name in ("out.csv", "out.parquet"):
        run("predict", saved, data, "--keep", "=note,Prediction", "--date-order", "mdy", "--out", tmp_path / name)
    expected = tk.load(saved).predict(rows).tolist()

    header, *lines = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'=note", "input_prediction", "prediction"]
    assert [line[0] for line in lines] == ["'=1+1", "' @cmd", "-5", "'+x", "007"]
    assert [float(line[2]) for line in lines] == expected
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert (written["=note"].tolist(), written.prediction.tolist()) == (NOTES, expected)

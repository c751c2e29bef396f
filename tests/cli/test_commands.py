import contextlib
import io
import json
import os
import pty
import re
import signal
import socket
import subprocess
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from customers import customers
from servers import COMMAND, Server, environment, eventually, run

import treekiln as tk

FRAME = customers()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    FRAME.to_csv(folder / "customers.csv", index=False)
    tk.train(FRAME, target="churned", n_estimators=10).save(folder / "churn.tkm")
    return folder


def read_output(result):
    assert result.returncode == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


def test_train_writes_the_model_that_python_trains(folder):
    customers(100, seed=2).to_csv(folder / "valid.csv", index=False)
    options = "--learning-rate 0.3 --growth oblivious --categorical months --valid valid.csv --positive-class no"
    result = run("train", "customers.csv", "--target", "churned", "--out", "new.tkm", *options.split(), cwd=folder)
    settings = {"learning_rate": 0.3, "growth": "oblivious", "positive_class": "no", "categorical": "months"}
    expected = tk.train(FRAME, target="churned", valid=customers(100, seed=2), **settings)
    assert (folder / "new.tkm").read_bytes() == expected.to_bytes()
    assert f"100 validation rows: log_loss {expected.training['metrics']['valid']['log_loss']:.5g}" in result.stdout
    assert result.stderr == ""


def test_train_shows_a_progress_bar_on_a_terminal(folder):
    screen, terminal = pty.openpty()
    command = [COMMAND, "train", "customers.csv", "--target", "churned", "--out", "shown.tkm", "--n-estimators", "70"]
    shown = b""
    with subprocess.Popen(command, cwd=folder, stderr=terminal, env=environment(TERM="xterm", COLUMNS="100")):
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux reports the end of a terminal's output this way.
            while text := os.read(screen, 4096):
                shown += text
    os.close(screen)
    assert b"round 70/70" in shown


def test_predict_names_each_probability_s_class(folder):
    model = tk.load(folder / "churn.tkm")
    table = read_output(run("predict", "churn.tkm", "customers.csv", cwd=folder))
    assert table.to_dict("list") == {
        "probability_yes": model.predict(FRAME).tolist(),
        "label": model.predict(FRAME, "label").tolist(),
    }
    run("predict", "churn.tkm", "customers.csv", "--output", "leaf", "--out", "leaves.csv", cwd=folder)
    assert (pd.read_csv(folder / "leaves.csv").to_numpy() == model.predict(FRAME, "leaf")).all()


def test_labels_stay_text_in_a_spreadsheet(folder):
    labels = FRAME["plan"].map({"basic": "=1+1", "plus": "-1", "pro": "a,b"})
    tk.train(FRAME, labels, n_estimators=10).save(folder / "formulas.tkm")
    table = read_output(run("predict", "formulas.tkm", "customers.csv", cwd=folder))
    assert list(table) == ["probability_-1", "probability_=1+1", "probability_a,b", "label"]
    assert table["label"].tolist() == labels.replace("=1+1", "'=1+1").tolist()
    np.testing.assert_allclose(table.iloc[:, :3].sum(axis=1), 1)


def test_convert_and_explain_a_lightgbm_file(folder):
    X = FRAME[["months", "fee"]]
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, FRAME["churned"] == "yes"), 5)
    booster.save_model(folder / "peer.txt")
    assert "from LightGBM" in run("convert", "peer.txt", "--out", "peer.tkm", cwd=folder).stdout
    table = read_output(run("predict", "peer.tkm", "customers.csv", "--explain", cwd=folder))
    assert list(table) == ["prediction", "shap_months", "shap_fee", "bias"]
    expected = np.column_stack([booster.predict(X), booster.predict(X, pred_contrib=True)])
    np.testing.assert_allclose(table, expected, atol=1e-14)


def test_inspect(folder):
    text = run("inspect", folder / "churn.tkm").stdout
    assert "A binary model for 'churned': 3 features, 10 trees" in text
    assert re.search(r"plan +category +[\d.]+% +\d+  'basic', 'plus', 'pro'", text)
    assert json.loads(run("inspect", folder / "churn.tkm", "--json").stdout) == tk.load(folder / "churn.tkm").describe()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("train customers.csv --target churn --out m.tkm", "Did you mean 'churned'"),
        ("train absent.csv --target churned --out m.tkm", "No such file"),
        ("train --num-leaves 9 customers.csv --target churned --out m.tkm", "Ours is 'max_leaves'"),
        ("train customers.csv more.csv --target churned --out m.tkm", "one argument too many"),
        ("train customers.csv --target churned --out m.tkm --subsample 2", "subsample cannot be '2'"),
        ("train customers.csv --target churned --out absent/m.tkm", "folder that exists"),
        ("train customers.csv --target churned --out customers.csv", "overwrite the input"),
        ("predict churn.tkm customers.csv --out churn.tkm", "overwrite the input"),
        ("predict customers.csv churn.tkm", ".tkm file"),
        ("serve --port http", "--port (TREEKILN_PORT) cannot be 'http'"),
        ("serve churn.tkm other/churn.tkm", "Two models would be called 'churn'"),
        ("serve customers.csv --port 0 --store store", "customers"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(folder, command, words):
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    result = run(*command.split(), cwd=folder)
    assert result.returncode == 1
    assert words in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert {path: path.read_bytes() for path in folder.glob("*.*")} == before


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --host or --port" in run("serve", "--store", tmp_path, "--port", taken.getsockname()[1]).stderr


def test_the_demo_s_first_request_works_and_ctrl_c_is_quiet(tmp_path):
    with Server(tmp_path, command="demo") as server:
        url, body = eventually(lambda: re.search(r"curl (\S+) -d '(.*)'", server.log)).groups()
        assert server.http.post(url, content=body).json()["labels"] == ["yes"]
        assert server.stop(signal.SIGINT) in (0, 130)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_behind_standard_output_is_named(folder):
    with Path("/dev/full").open("wb") as full:
        command = [COMMAND, "predict", "churn.tkm", "customers.csv"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=folder)
    assert result.returncode != 0
    assert "No space left" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("out", "words"), [("churn.tkm/new.tkm", "Give --out"), ("a" * 300, "too long")], ids=len)
def test_an_impossible_output_path_is_refused_before_training(folder, out, words):
    result = run("train", "customers.csv", "--target", "churned", "--out", out, cwd=folder)
    assert words in result.stderr
    assert "Traceback" not in result.stderr

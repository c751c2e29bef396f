"""Train with every kind of option, and gate on the result."""

import json

import pytest
from customers import customers
from policies import OPTIONS, POLICIES
from servers import run
from sklearn.metrics import roc_auc_score

import treekiln as tk


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    POLICIES.to_csv(folder / "policies.csv", index=False)
    customers(seed=1).to_csv(folder / "customers.csv", index=False)
    for name, rounds in (("good", 20), ("weak", 10)):
        tk.train(customers(), target="churned", n_estimators=rounds).save(folder / f"{name}.tkm")
    return folder


@pytest.mark.parametrize(("given", "texts"), OPTIONS)
def test_options_train_the_model_that_python_trains(folder, given, texts):
    options = [f"--{name.replace('_', '-')}={text}" for name, text in texts.items()]
    result = run("train", "policies.csv", "--target=claims", "--n-estimators=5", "--out=new.tkm", *options, cwd=folder)
    assert result.returncode == 0, result.stderr
    assert (folder / "new.tkm").read_bytes() == tk.train(POLICIES, target="claims", n_estimators=5, **given).to_bytes()


def test_a_model_can_be_continued_in_place(folder):
    (folder / "more.tkm").write_bytes((folder / "weak.tkm").read_bytes())
    options = ["--target=churned", "--init-model=more.tkm", "--out=more.tkm", "--n-estimators=3", "--exact"]
    assert "13 trees" in run("train", "customers.csv", *options, cwd=folder).stdout


def test_evaluate_prints_metrics_and_a_reliability_table(folder):
    rows = customers(seed=1)
    auc = roc_auc_score(rows.churned, tk.load(folder / "good.tkm").predict(rows))
    lines = [line.split() for line in run("evaluate", "good.tkm", "customers.csv", cwd=folder).stdout.splitlines()]
    assert ["auc", f"{auc:.6g}"] in lines
    assert sum(int(line[3]) for line in lines if line[1:2] == ["to"]) == len(rows)
    as_json = json.loads(run("evaluate", "good.tkm", "customers.csv", "--json", cwd=folder).stdout)
    assert as_json["metrics"]["auc"] == pytest.approx(auc)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("good.tkm customers.csv --against weak.tkm", 0, "better than"),
        ("good.tkm customers.csv --against good.tkm", 0, "as good as"),
        ("weak.tkm customers.csv --against good.tkm", 3, "worse than"),
        ("weak.tkm customers.csv --against good.tkm --tolerance 0.5", 0, "worse than"),
        ("good.tkm policies.csv", 1, "no target column 'churned'"),
    ],
)
def test_the_exit_status_gates_a_retrain(folder, arguments, status, words):
    result = run("evaluate", *arguments.split(), cwd=folder)
    assert (result.returncode, words in result.stdout + result.stderr) == (status, True)

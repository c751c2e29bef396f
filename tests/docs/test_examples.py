"""Run the examples, and every command and snippet in the README, as a user would."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import lightgbm
import pandas as pd
import pytest
from customers import customers
from servers import PATIENCE_S, Server, environment

ROOT, BIN = Path(__file__).parents[2], Path(sys.executable).parent
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def shell(script, folder, **variables):
    variables = environment(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", no_proxy="*", **variables)
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=variables, capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example(name, folder):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    return shell('exec "$EXAMPLE"', folder, EXAMPLE=str(ROOT / "examples" / name), PORT=str(port))


def test_fraud(tmp_path):
    lines = example("fraud.sh", tmp_path).splitlines()
    replies = [json.loads(line) for line in lines if line.startswith('{"model"')]
    old, new = (
        lightgbm.Booster(model_file=tmp_path / f"fraud-{age}.txt").predict([[950, 3, 2]])[0] for age in ("old", "new")
    )
    assert [reply["version"] for reply in replies] == [1, 2, 1]
    assert [reply["predictions"][0] for reply in replies] == pytest.approx([old, new, old], rel=1e-12)


def test_sales(tmp_path):
    assert "the latest ones" in example("sales.sh", tmp_path)
    given = pd.read_csv(tmp_path / "next-month.csv", sep=";", decimal=",", dtype={"shop": str})
    forecast = pd.read_csv(tmp_path / "forecast.csv", dtype={"shop": str})
    assert forecast[["day", "shop"]].equals(given[["day", "shop"]])
    is_saturday = pd.to_datetime(given.day, dayfirst=True).dt.day_of_week == 5
    usual = given.shop.map({"007": 40, "012": 65, "130": 25})
    truth = usual * (1 + 0.5 * (given["on offer"] == "yes") + 0.4 * is_saturday) - 5 * given.price
    assert (forecast.prediction - truth).abs().mean() < 2  # The noise in training has a spread of 2.


def test_ranker(tmp_path):
    assert "Best first: [1, 2, 0]" in example("ranker.sh", tmp_path)


def test_the_readme(tmp_path):
    customers().rename(columns={"churned": "Churn"}).to_csv(tmp_path / "churn.csv", index=False)
    customers(5).drop(columns="churned").to_csv(tmp_path / "new.csv", index=False)
    (_, making), *others = BLOCKS
    # These two would install, and run these very tests, so make only says what it would do.
    plan = shell(making, ROOT, MAKEFLAGS="--dry-run")
    assert re.search(r"(?s)bin/treekiln demo\n.*bin/pytest ", plan)
    with Server(tmp_path / "store", command="demo") as server:
        scripts = (text if kind == "sh" else f"python - <<'END'\n{text}END" for kind, text in others)
        output = "".join(shell(each.replace("localhost:8000", server.url), tmp_path) for each in scripts)
    assert '"labels":["yes"]' in output
    assert '"state":"succeeded"' in output
    assert '"error"' not in output
    assert "Task: binary classification of 'Churn'" in output


def test_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}, (page, path)
    assert all(f"(docs/{page.name})" in (ROOT / "README.md").read_text() for page in ROOT.glob("docs/*.md"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_demo(tmp_path, monkeypatch, source):
    shell(f"git clone --quiet '{ROOT}' clone && python -m venv venv", tmp_path)
    if source == "wheel":
        shell("venv/bin/pip wheel --quiet --no-deps ./clone && venv/bin/pip install --quiet treekiln*.whl", tmp_path)
    else:
        shell(f"venv/bin/pip install --quiet 'git+file://{tmp_path}/clone'", tmp_path)
    shutil.rmtree(tmp_path / "clone")
    monkeypatch.setattr("servers.COMMAND", str(tmp_path / "venv/bin/treekiln"))
    monkeypatch.chdir(tmp_path)
    with Server(tmp_path / "store", command="demo") as server:
        reply = server.http.post("/predict", json={"model": "demo", "rows": [[3, 79.5, 4, "monthly"]]})
        assert reply.json()["labels"] == ["yes"]
        page = server.http.get("/", headers={"accept": "text/html"}).text
        assets = re.findall(r'(?:src|href)="([^"#:]+\.(?:js|css))"', page)
        assert assets
        assert all(server.http.get(asset).is_success for asset in assets)

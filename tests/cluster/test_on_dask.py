"""Training and prediction on a real cluster of three worker processes, against one machine's."""

import logging
import os
import signal
import subprocess
import sys

import dask.array
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from same_forest import assert_same_forest
from servers import Server, eventually, run

import treekiln as tk
from treekiln.cluster import connection

N_ROWS, N_WORKERS = 3000, 3
UNEVEN = (0, 1, 40, 1200, 1200, 1777, 2100)  # where partitions end. Two are empty, and one has a single row.
FEATURES = ["size", "gaps", "count", "colour", "town", "street", "day", "is_new"]


def make_frame(n_rows=N_ROWS, seed=0):
    """The first partitions lack a class and a category, and have no value in `gaps`."""
    rng, is_late = np.random.default_rng(seed), np.arange(n_rows) >= 1500
    town, street = rng.integers(0, 150, n_rows), rng.integers(0, 80, n_rows)
    frame = pd.DataFrame(
        {
            "size": rng.standard_normal(n_rows).astype(np.float32),
            "gaps": np.where((rng.random(n_rows) < 0.2) | (np.arange(n_rows) < 40), np.nan, rng.random(n_rows)),
            "count": rng.poisson(3, n_rows),
            "colour": np.where(is_late & (rng.random(n_rows) < 0.3), "violet", rng.choice([*"abcdef"], n_rows)),
            "town": [f"town {each}" for each in town],
            "street": [f"street {each}" for each in street],
            "day": np.datetime64("2024-01-01", "s") + rng.integers(0, 400, n_rows) * 86400,
            "is_new": rng.random(n_rows) < 0.3,
        }
    )
    signal = frame["size"] + frame["gaps"].fillna(2) + np.sin(town) + frame["colour"].isin(["b", "violet"])
    amount = signal + rng.standard_normal(n_rows)
    return frame.assign(
        amount=amount,
        positive=np.exp(amount / 3),
        label=np.where(amount > 1, "yes", "no"),
        kind=np.where(amount > 1, 1 + is_late, 0),
        grade=amount.clip(0, 4).astype(int),
        weight=rng.lognormal(size=n_rows) * (rng.random(n_rows) < 0.95),
        query=[f"q{each}" for each in rng.integers(0, 120, n_rows)],  # Every query spans the partitions.
        run=np.arange(n_rows) // 23,
        is_valid=np.arange(n_rows) > 2200,  # Only one worker has any.
        shift=rng.random(n_rows) + 0.5,
    )


FRAME = make_frame()


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # Dask's profiler would take much of the time of these short tasks.
    with (
        dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}),
        LocalCluster(n_workers=N_WORKERS, silence_logs=logging.CRITICAL, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def workers_of(client):
    client.wait_for_workers(N_WORKERS)
    return sorted(client.nthreads())


def spread(client, frame, ends=UNEVEN, n_workers=N_WORKERS):
    """Deal the partitions out in turn. Dask cannot make them again."""
    workers, pieces = (
        workers_of(client),
        [frame.iloc[start:end] for start, end in zip((0, *ends), (*ends, None), strict=True)],
    )
    placed = [client.scatter(each, workers=[workers[at % n_workers]], hash=False) for at, each in enumerate(pieces)]
    return dd.from_delayed(placed, meta=frame.iloc[:0], verify_meta=False)


def assert_same_model(actual, expected):
    assert_same_forest(actual.forest, expected.forest)
    assert actual.schema.model_dump() == expected.schema.model_dump()
    assert actual.training == expected.training
    assert actual.report


def columns_for(options):
    named = [options[role] for role in ("target", "weight", "group", "valid", "offset", "exposure") if role in options]
    return FRAME[FEATURES + named]


CASES = {
    "regression": {"target": "amount", "weight": "weight", "monotone": {"size": 1}, "max_leaves": 100},
    "binary": {"target": "label", "class_weight": "balanced", "offset": "shift", "growth": "oblivious"},
    "multiclass": {"target": "kind", "growth": "depthwise", "category_pairs": 1, "categorical": ["count"]},
    "poisson": {"target": "grade", "objective": "poisson", "exposure": "shift"},
    "gamma": {"target": "positive", "objective": "gamma", "weight": "weight"},
    "tweedie": {"target": "grade", "objective": "tweedie"},
    "mae": {"target": "amount", "objective": "mae", "subsample": 0.5},
    "quantile": {"target": "amount", "objective": "quantile", "quantile": 0.8, "weight": "weight"},
    "huber": {"target": "amount", "objective": "huber", "weight": "weight", "valid": "is_valid"},
    "scattered queries": {"target": "grade", "group": "query", "early_stopping": 2},
    "queries in runs": {"target": "grade", "group": "run", "valid": "is_valid", "weight": "weight"},
    "sampling": {"target": "label", "subsample": 0.6, "colsample": 0.7, "colsample_node": 0.6, "threads": 2},
    "stopping on auc": {
        "target": "label",
        "metric": "auc",
        "weight": "weight",
        "early_stopping": 1,
        "learning_rate": 1,
    },
    "last in time": {"target": "amount", "time": "day", "early_stopping": 2},
    "last in the table": {"target": "amount", "split": "last"},
}


RARER = ("gamma", "tweedie", "mae", "queries in runs", "last in the table")


@pytest.mark.parametrize(
    "options", [pytest.param(CASES[name], id=name, marks=[pytest.mark.slow] * (name in RARER)) for name in CASES]
)
def test_the_model_is_one_machines(client, options):
    frame, options = columns_for(options), {"n_estimators": 4, "max_leaves": 12} | options
    assert_same_model(tk.train(spread(client, frame), cluster=client, **options), tk.train(frame, **options))


@pytest.mark.parametrize(("n_workers", "ends"), [(1, ()), (2, (2999,)), (3, range(250, 3000, 250))])
def test_any_number_of_workers_and_any_partitioning(client, caplog, n_workers, ends):
    frame, options = FRAME[[*FEATURES, "label"]], {"target": "label", "n_estimators": 5}
    with caplog.at_level(logging.INFO, "treekiln"):
        model = tk.train(spread(client, frame, ends, n_workers), cluster=client, **options)
    assert f"Trained on {n_workers} worker" in caplog.text
    assert_same_model(model, tk.train(frame, **options))


def test_sampled_edges_and_dithered_gradients_go_by_the_row_in_the_whole_table(client):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((250_000, 4), np.float32)
    y = X[:, 0] * X[:, 1] + rng.logistic(size=len(X)) > 0
    lazy = [dask.array.from_array(each, 33_333) for each in (X, y)]
    assert_same_forest(tk.train(*lazy, cluster=client, n_estimators=3).forest, tk.train(X, y, n_estimators=3).forest)


def test_a_committee_is_one_machines(client):
    frame = FRAME[["size", "town", "street", "amount"]]
    model = tk.train(spread(client, frame), target="amount", cluster=client, n_estimators=4, max_leaves=8, members=2)
    assert_same_model(model, tk.train(frame, target="amount", n_estimators=4, max_leaves=8, members=2))


@pytest.mark.slow
def test_the_defaults_are_one_machines(client):
    frame = FRAME[[*FEATURES, "label"]]
    model = tk.train(spread(client, frame), target="label", cluster=client)
    assert model.training["params"]["members"] > 1
    assert_same_model(model, tk.train(frame, target="label"))


def test_vectors_a_validation_table_and_an_earlier_model(client):
    valid, options = make_frame(500, 1), {"n_estimators": 20, "early_stopping": 1, "learning_rate": 1}
    options["init_model"] = tk.train(FRAME[FEATURES], FRAME["label"], n_estimators=2)
    expected = tk.train(
        FRAME[FEATURES], FRAME["label"], FRAME["weight"], valid=(valid[FEATURES], valid["label"]), **options
    )
    lazy, lazy_valid = spread(client, FRAME, (1000,), 2), (spread(client, valid[FEATURES], (0, 0)), valid["label"])
    assert expected.n_trees < 22
    assert_same_model(
        tk.train(lazy[FEATURES], lazy["label"], FRAME["weight"], valid=lazy_valid, cluster=client, **options), expected
    )


def test_partitions_whose_types_differ(client):
    pieces = [
        pd.DataFrame({"x": [1, 2, 3] * 20, "text": None, "code": pd.Categorical(["b", "a"] * 30), "y": [0, 1, 1] * 20}),
        pd.DataFrame(
            {"x": [0.5, 7] * 30, "text": ["u", "v"] * 30, "code": pd.Categorical(["c"] * 60), "y": [2.0, 0] * 30}
        ),
    ]
    lazy = dd.from_delayed(client.scatter(pieces), meta=pieces[1].iloc[:0], verify_meta=False)
    expected = tk.train(pd.concat(pieces), target="y", n_estimators=3)
    assert_same_model(tk.train(lazy, target="y", n_estimators=3, cluster=client), expected)


@pytest.mark.slow
def test_more_distinct_values_than_a_summary_holds(client):
    numbers = np.random.default_rng(0).permutation(np.r_[np.arange(110_000), np.arange(900) % 30])
    frame = pd.DataFrame({"id": [f"id {each}" for each in numbers], "y": (numbers < 15) + 0.5})
    model = tk.train(spread(client, frame, (40_000, 80_000)), target="y", n_estimators=1, cluster=client)
    assert set(model.schema.columns[0].categories) == {f"id {each}" for each in range(30)}


def test_a_callback_sees_every_round_and_can_stop(client):
    def watched(**where):
        seen = []

        def callback(progress):
            seen.append((*progress[:4], progress.train_loss and progress.train_loss()))
            return progress.round == 3

        return seen, tk.train(frame, callback=callback, target="amount", valid="is_valid", **where).n_trees

    frame = FRAME[[*FEATURES, "amount", "is_valid"]]
    assert watched(cluster=client) == watched()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("weight", -1.0, "in row 2345, but a weight cannot be negative"),
        ("amount", np.nan, "has no value in row 2345"),
        ("text", "oops", "holds 'oops' in row 2345, but is otherwise numbers"),
    ],
)
def test_a_bad_cell_on_one_worker_is_named_by_its_row_in_the_whole_table(client, column, value, message):
    frame = FRAME[["amount", "weight"]].assign(text=FRAME["shift"].astype(str))
    frame.loc[2345, column] = value
    with pytest.raises(tk.TreekilnError, match=message) as caught:
        tk.train(spread(client, frame), target="amount", weight="weight", cluster=client)
    assert (caught.value.field, caught.value.row) == (column, 2345)


@pytest.mark.parametrize(
    "option",
    [
        {"goss": (0.2, 0.1)},
        {"exact": True},
        {"bundle_features": True},
        {"max_conflict": 0.1},
        {"device": "cuda"},
        {"objective": np.subtract},
    ],
    ids=lambda option: next(iter(option)),
)
def test_options_that_a_cluster_lacks_are_refused_by_name(client, option):
    with pytest.raises(tk.TreekilnError, match=f"A cluster cannot train with .*{next(iter(option))}"):
        tk.train(FRAME, target="amount", cluster=client, **option)


def test_mistakes_in_the_table_and_the_cluster(client, tmp_path):
    lazy = spread(client, FRAME)
    for message, arguments, options in [
        ("no rows", [lazy[lazy["count"] < 0]], {"target": "amount"}),
        ("Did you mean 'amount'", [lazy], {"target": "amont"}),
        ("has 2 partitions", [lazy, dd.from_pandas(FRAME["amount"], npartitions=2)], {}),
        ("not as long", [lazy, lazy[lazy["count"] > 0]["amount"]], {}),
        ("sparse matrix", [scipy.sparse.eye(5), np.arange(5)], {}),
        ("No file matches", [tmp_path / "*.parquet"], {"target": "amount"}),
        ("Give a Dask client", [lazy], {"target": "amount", "cluster": 5}),
        ("Give `cluster`", [lazy], {"target": "amount", "cluster": None}),
    ]:
        with pytest.raises(tk.TreekilnError, match=message):
            tk.train(*arguments, **{"cluster": client} | options)


def test_a_part_that_a_worker_cannot_read_is_explained(client, tmp_path):
    (tmp_path / "damaged.parquet").write_bytes(FRAME.to_parquet()[:300])
    for name in ("absent.parquet", "damaged.parquet"):
        part = dask.delayed(pd.read_parquet)(str(tmp_path / name))
        lazy = dd.from_delayed([part], meta=FRAME.iloc[:0], verify_meta=False)
        with pytest.raises(tk.TreekilnError, match="cannot read its part"):
            tk.train(lazy, target="amount", cluster=client)


def test_dask_is_imported_only_when_used_and_its_absence_is_explained():
    script = """
import sys, treekiln as tk
tk.train, tk.load
assert not {"dask", "distributed"} & sys.modules.keys()
sys.modules["distributed"] = sys.modules["dask"] = None
tk.train([[0], [1]], [0, 1], cluster="tcp://127.0.0.1:8786")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ParameterError: A cluster needs Dask. Install it with: pip install 'treekiln[dask]'" in result.stderr


def test_predictions_are_lazy_and_keep_the_index(client):
    frame = FRAME.set_index(FRAME.index + 7)
    binary, multiclass = (tk.train(FRAME[FEATURES], FRAME[name], n_estimators=3) for name in ("label", "kind"))
    lazy = spread(client, frame)
    for model, output in [(binary, "value"), (binary, "label"), (binary, "leaf"), (multiclass, "value")]:
        scores = client.compute(model.predict(lazy, output)).result()
        assert_array_equal(scores, model.predict(frame, output))
        assert_array_equal(scores.index, frame.index)
    assert list(scores.columns) == [0, 1, 2]
    binary.predict(lazy.map_partitions(lambda _: 1 / 0, meta=frame.iloc[:0]))
    with pytest.raises(tk.TreekilnError, match="town"):
        binary.predict(lazy.drop(columns="town"))


@pytest.mark.parametrize("target", ["amount", "kind"])
def test_predictions_of_a_dask_array(client, target):
    X = FRAME[["size", "gaps"]].to_numpy()
    model = tk.train(X, FRAME[target], n_estimators=3)
    assert_array_equal(client.compute(model.predict(dask.array.from_array(X, (700, 1)))).result(), model.predict(X))


def write_parts(folder, frame, suffix):
    """Twelve, so that their names do not sort as their numbers do."""
    for number, start in enumerate(range(0, len(frame), len(frame) // 12)):
        part = frame.iloc[start : start + len(frame) // 12]
        getattr(part, f"to_{suffix}")(folder / f"part-{number}.{suffix}", index=False)
    return folder / f"part-*.{suffix}"


@pytest.mark.slow
def test_csv_parts_are_read_as_one_file_is(client, tmp_path):
    frame, options = FRAME[[*FEATURES, "kind"]], {"target": "kind", "n_estimators": 3}
    frame.to_csv(tmp_path / "whole.csv", index=False)
    model = tk.train(write_parts(tmp_path, frame, "csv"), cluster=client, **options)
    assert_same_model(model, tk.train(tmp_path / "whole.csv", **options))


def test_the_commands_read_and_write_parquet_parts(client, tmp_path):
    frame, where = FRAME[[*FEATURES, "label"]], ("--cluster", client.scheduler.address)
    pattern, expected = write_parts(tmp_path, frame, "parquet").name, tk.train(frame, target="label", n_estimators=3)
    result = run("train", pattern, "--target", "label", "--n-estimators", 3, "--out", "m.tkm", *where, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert_same_forest(tk.load(tmp_path / "m.tkm").forest, expected.forest)
    result = run("predict", "m.tkm", pattern, "--out", "scores", *where, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    scores = pd.read_parquet(tmp_path / "scores")
    assert_array_equal(scores["probability_yes"], expected.predict(frame))
    assert_array_equal(scores["label"], expected.predict(frame, "label"))


def n_trainings_seen(client):
    def count(dask_scheduler):
        return sum(
            prefix.state_counts["memory"] for name, prefix in dask_scheduler.task_prefixes.items() if name == "treekiln"
        )

    return client.run_on_scheduler(count)


def test_a_server_runs_its_jobs_on_its_cluster_and_callers_cannot_name_one(client, tmp_path):
    frame, address = FRAME[["size", "colour", "label"]], client.scheduler.address
    route, table, n_before = (
        "/train?name=m&target=label&n_estimators=3&wait=true",
        frame.to_csv(index=False),
        n_trainings_seen(client),
    )
    with Server(tmp_path, "--cluster", address) as server:
        assert server.http.post(route, content=table).status_code == 201
        served = tk.load(server.http.get("/models/m/file").content)
        for reply in (
            server.http.post(f"{route}&cluster={address}", content=table),
            server.http.post(route, json={"rows": [{"size": 1, "label": "no"}], "params": {"cluster": address}}),
        ):
            assert (reply.status_code, reply.json()["field"]) == (422, "cluster")
    assert n_trainings_seen(client) > n_before
    assert_same_forest(served.forest, tk.train(table.encode(), target="label", n_estimators=3).forest)


def killing(client, at_round, how=signal.SIGKILL):
    """A callback that ends a worker once, and the list of rounds that it has seen."""
    [victim], rounds = client.run(os.getpid, workers=workers_of(client)[:1]).values(), []

    def callback(progress):
        rounds.append(progress.round)
        if progress.round == at_round and rounds.count(at_round) == 1:
            os.kill(victim, how)

    return callback, rounds, victim


def test_training_resumes_after_a_worker_is_killed(client, tmp_path, caplog):
    frame, options = (
        FRAME[[*FEATURES, "kind"]],
        {"target": "kind", "n_estimators": 8, "early_stopping": 50, "max_leaves": 6},
    )
    callback, rounds, _ = killing(client, at_round=5)
    model = tk.train(write_parts(tmp_path, frame, "parquet"), cluster=client, callback=callback, **options)
    assert "5 finished rounds are kept" in caplog.text
    assert rounds[:9] == list(range(9))
    assert_same_model(model, tk.train(frame, **options))


def test_rows_that_die_with_a_worker_fail_the_training(client):
    callback, _, _ = killing(client, at_round=2)
    with pytest.raises(tk.TreekilnError, match="Part of the table is gone"):
        tk.train(spread(client, FRAME[["size", "amount"]]), target="amount", cluster=client, callback=callback)


@pytest.mark.slow
def test_a_frozen_worker_fails_the_training(client, monkeypatch):
    monkeypatch.setattr(connection, "SILENCE_S", 5)
    lazy, (callback, _, victim) = spread(client, FRAME[["size", "amount"]]), killing(client, 2, signal.SIGSTOP)
    try:
        with pytest.raises(tk.TreekilnError, match="has not been heard from"):
            tk.train(lazy, target="amount", cluster=client, callback=callback)
    finally:
        os.kill(victim, signal.SIGCONT)


@pytest.mark.slow
def test_workers_stop_when_the_client_gives_up(client):
    def interrupt(progress):
        if progress.round:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tk.train(FRAME[["size", "amount"]], target="amount", n_estimators=100_000, cluster=client, callback=interrupt)
    eventually(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.long_running)).values()))


def test_labels_stay_beside_rows_whose_order_varies(client):
    frame = dd.from_pandas(FRAME[["size", "count", "amount"]], 3)
    shuffled = frame.map_partitions(lambda part: part.sample(frac=1), meta=frame._meta)
    model = tk.train(shuffled[["size", "count"]], shuffled["amount"], cluster=client, n_estimators=3)
    alone = tk.train(FRAME[["size", "count"]], FRAME["amount"], n_estimators=3)
    np.testing.assert_allclose(model.predict(FRAME), alone.predict(FRAME), atol=0.01)  # Rounding goes by row number.
    with pytest.raises(tk.TreekilnError, match="compute"):
        model.explain(frame)

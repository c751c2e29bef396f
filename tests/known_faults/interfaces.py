"""The same training and the same prediction through each of the product's interfaces."""

import io
import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.csv
import typer
from numpy.testing import assert_array_equal
from same_forest import assert_same_forest

import treekiln as tk
from treekiln.cli.main import app
from treekiln.compiler.compiled import ENGINES
from treekiln.service.admission import SMALL_BODY_BYTES

TRAINERS = ["python", "estimator", "command", "http"]
TARGET = "y"
STUMP = {"objective": "regression", "n_estimators": 1, "learning_rate": 1, "max_leaves": 2, "early_stopping": 0}
STUMP |= {"min_samples_leaf": 1, "reg_lambda": 0}


def assert_all_equal(predictions, expected):
    for way, found in predictions.items():
        assert_array_equal(found, expected, way)


def strict_json(reply):
    def refuse(token):
        raise AssertionError(f"The reply holds a bare {token}.")

    return json.loads(reply.content, parse_constant=refuse)


def json_rows(frame):
    """JSON has no infinity, so it goes as text."""
    spelt = {np.inf: "inf", -np.inf: "-inf"}
    cells = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{name: spelt.get(cell, cell) for name, cell in row.items()} for row in cells]


class Interfaces:
    def __init__(self, http, folder):
        self.http, self._folder = http, folder
        self._commands = typer.main.get_command(app)

    def train(self, frame, kind=None, **options):
        """The model that every way of training gives."""
        first, *others = (self.train_by(way, frame, kind, **options) for way in TRAINERS)
        for way, other in zip(TRAINERS[1:], others, strict=True):
            assert (other.feature_names, other.classes) == (first.feature_names, first.classes), way
            assert_same_forest(other.forest, first.forest)
        return first

    def train_by(self, way, frame, kind=None, **options):
        """`frame` has the column TARGET. `kind` is the estimator, if not `Regressor`. A refusal is raised."""
        if way == "python":
            return tk.train(frame, target=TARGET, **options)
        if way == "estimator":
            vectors = {"group": frame[options.pop("group")]} if "group" in options else {}
            rows = frame.drop(columns=[TARGET, *(each.name for each in vectors.values())])
            return (kind or tk.Regressor)(**options).fit(rows, frame[TARGET], **vectors).model_
        texts = {name: ",".join(value) if isinstance(value, list) else value for name, value in options.items()}
        table = frame.to_csv(index=False).encode()
        if way == "command":
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in texts.items()]
            self.run("train", self.file(table), "--target", TARGET, "--out", out := self.file(), *flags)
            return tk.load(out)
        query = {"name": (name := _new_name()), "target": TARGET, "wait": True, **texts}
        if (reply := self.http.post("/train", params=query, content=table)).is_client_error:
            raise tk.TreekilnError(strict_json(reply)["error"])
        assert strict_json(reply)["state"] == "succeeded"
        return tk.load(self.http.get(f"/models/{name}/file").content)

    def predictions(self, source, frame, output="value"):
        """By way, what a model or a foreign file's content predicts."""
        content = source if isinstance(source, bytes) else source.to_bytes()
        model = tk.load(source)
        fitting = {kind.name for kind in ENGINES} - model.describe()["engine"]["unfit"].keys()
        found = {engine: model.predict(frame, output, engine=engine) for engine in fitting}
        found["saved"] = tk.load(self.file(model.to_bytes())).predict(frame, output)
        table = frame.to_csv(index=False, na_rep="NA").encode()
        self.run("predict", self.file(content), self.file(table), "--output", output, "--out", out := self.file())
        written = pyarrow.csv.read_csv(out).to_pandas()
        found["command"] = written.drop(columns=["label"] * (output == "value"), errors="ignore").to_numpy()
        found |= self._over_http(self.upload(content), frame, table, output)
        return {way: np.reshape(values, found["saved"].shape) for way, values in found.items()}

    def _over_http(self, name, frame, table, output):
        def post(path, body):
            reply = self.http.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
            assert reply.status_code == 200, reply.text
            return strict_json(reply)

        rows, arrow, stream = json_rows(frame), pa.Table.from_pandas(frame, preserve_index=False), io.BytesIO()
        with pa.ipc.new_stream(stream, arrow.schema) as writer:
            writer.write_table(arrow)
        large = json.dumps({"rows": rows}).encode() + b" " * SMALL_BODY_BYTES
        bodies = {"json": {"rows": rows}, "large json": large, "csv": table, "arrow": stream.getvalue()}
        path = f"/predict?model={name}&output={output}"
        found = {way: post(path, body)["predictions"] for way, body in bodies.items()}
        tensors = [
            {"name": column, "shape": [len(rows)], "datatype": "FP64", "data": [row[column] for row in rows]}
            for column in frame
        ]
        reply = post(f"/v2/models/{name}/infer", {"inputs": tensors, "outputs": [{"name": output}]})
        found["v2"] = reply["outputs"][0]["data"]
        if output == "value":
            found["v1"] = post(f"/v1/models/{name}:predict", {"instances": rows})["predictions"]
        return found

    def upload(self, content):
        self.http.post(f"/models/{(name := _new_name())}", content=content).raise_for_status()
        return name

    def file(self, content=None):
        path = self._folder / _new_name()
        if content is not None:
            path.write_bytes(content)
        return path

    def run(self, *arguments):
        self._commands.main(list(map(str, arguments)), standalone_mode=False)


def _new_name():
    return f"m{uuid.uuid4().hex}"

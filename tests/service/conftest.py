import pytest
from customers import customers
from servers import Server

import treekiln as tk


@pytest.fixture(scope="session")
def churn_model():
    return tk.train(customers(), target="churned", n_estimators=20)


@pytest.fixture(scope="session")
def server(tmp_path_factory, churn_model):
    """Shared by the tests that need no restart. It serves `churn`, which they leave unchanged."""
    with Server(
        tmp_path_factory.mktemp("store"), "--max-request-mb", 2, "--max-upload-mb", 4, "--max-model-mb", 3
    ) as server:
        server.http.post("/models/churn", content=churn_model.to_bytes()).raise_for_status()
        yield server


@pytest.fixture
def http(server):
    return server.http

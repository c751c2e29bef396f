import pytest
from servers import Server

from .interfaces import Interfaces


@pytest.fixture(scope="session")
def interfaces(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store")) as server:
        yield Interfaces(server.http, tmp_path_factory.mktemp("files"))

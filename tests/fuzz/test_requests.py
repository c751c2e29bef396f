import pytest

from treekiln.service.settings import Settings
from treekiln.service.store import Store

from .campaign import run_campaign
from .requests import damaged_requests, served_models
from .wire import Wire


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # A signalling NaN is missing, like any other.
def test_any_request_gets_an_answer_or_a_4xx(tmp_path):
    settings = Settings(store=tmp_path / "store", invocations="mlflow", invocations_model="mixed")
    with Wire(settings, Store(settings.store), served_models()) as wire:
        outcomes = run_campaign(damaged_requests, wire.send_and_check, 300, tmp_path)
    assert outcomes.keys() >= {200, 400, 422, "badly framed"}
    assert outcomes[200] > outcomes.total() / 10

from .campaign import run_campaign
from .model_use import load_and_use
from .own_files import damaged_file


def test_any_model_file_is_refused_or_works(tmp_path):
    outcomes = run_campaign(damaged_file, load_and_use, 150, tmp_path)
    assert min(outcomes["loaded"], outcomes["refused"]) > outcomes.total() / 5

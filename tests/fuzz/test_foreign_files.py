from collections import Counter

from .campaign import run_campaign
from .foreign_files import DAMAGED_FILES
from .model_use import load_and_use


def test_any_foreign_file_is_refused_or_works(tmp_path):
    formats = []

    def damaged_file(rng):
        formats[:] = [rng.choice(list(DAMAGED_FILES))]
        return DAMAGED_FILES[formats[0]](rng)

    outcomes = run_campaign(damaged_file, lambda content: (formats[0], load_and_use(content)), 120, tmp_path)
    assert Counter(name for name, _ in outcomes) == dict.fromkeys(DAMAGED_FILES, 2)  # Some load, and some do not.

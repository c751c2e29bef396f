"""The category hash, against the hashes that CatBoost writes for the categories it has seen."""

import json

import catboost
import numpy as np

from treekiln.core.city_hash import category_hash


def test_every_length_hashes_as_in_catboost(tmp_path):
    rng = np.random.default_rng(0)
    lengths = [*range(200), 255, 256, 257, 1000]  # The algorithm changes after 0, 3, 8, 16, 32 and each 64 bytes.
    texts = sorted({"".join(rng.choice(list(letters), n)) for letters in ("abcXYZ 019", "aé€😀") for n in lengths})
    pool = catboost.Pool([[text, n % 2] for n, text in enumerate(texts)], np.arange(len(texts)) % 2, cat_features=[0])
    peer = catboost.CatBoostRegressor(iterations=1, thread_count=1, verbose=0, allow_writing_files=False).fit(pool)
    peer.save_model(str(tmp_path / "model.json"), "json", pool=pool)
    stored = json.loads((tmp_path / "model.json").read_bytes())["features_info"]["cat_features_hash"]
    assert {text: category_hash(text) % 2**32 for text in texts} == {each["value"]: each["hash"] for each in stored}


def test_hashes_are_signed():
    assert [category_hash(text) for text in ("", "a", "7", "é")] == [797982799, -805065478, -17943309, 468052468]

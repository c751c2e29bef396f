"""A small generated table with a number, a number with gaps, a text category and a text target."""

import numpy as np
import pandas as pd


def customers(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "months": rng.integers(1, 60, n_rows),
            "fee": np.where(rng.random(n_rows) < 0.1, np.nan, rng.uniform(10, 90, n_rows).round(2)),
            "plan": rng.choice(["basic", "plus", "pro"], n_rows),
        }
    )
    risk = frame["fee"].fillna(80) / 20 - frame["months"] / 10 + 2 * (frame["plan"] == "plus")
    return frame.assign(churned=np.where(risk + rng.logistic(size=n_rows) > 0, "yes", "no"))


def as_json_rows(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")

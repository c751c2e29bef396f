"""The demo's generated customers, and its first request."""

import json
from typing import Any

import numpy as np

NAME, TARGET = "demo", "churned"
FIRST_ROW = {"months": 3, "monthly_fee": 79.5, "support_calls": 4, "plan": "monthly"}


def make_customers(n_rows: int = 5000) -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)
    months, fees, calls = rng.integers(1, 72, n_rows), rng.uniform(20, 110, n_rows).round(1), rng.poisson(1.5, n_rows)
    plans = rng.choice(["monthly", "yearly", "two years"], n_rows, p=[0.55, 0.25, 0.2])
    risk = 3 * np.exp(-months / 12) + (fees - 65) / 25 + 0.6 * calls + 2 * (plans == "monthly") - 4
    churned = np.where(risk + rng.logistic(size=n_rows) > 0, "yes", "no")
    columns = (each.tolist() for each in (months, fees, calls, plans, churned))
    return [dict(zip([*FIRST_ROW, TARGET], row, strict=True)) for row in zip(*columns, strict=True)]


def first_request(url: str, needs_key: bool) -> str:
    key = ' -H "Authorization: Bearer $TREEKILN_API_KEY"' if needs_key else ""
    body = json.dumps({"model": NAME, "rows": [FIRST_ROW]})
    request = f"curl {url}/predict{key} -d '{body}'"
    return f"\nOpen {url} in a browser, or ask it from another terminal:\n\n  {request}\n\nCtrl-C stops."

"""A generated table of insurance policies, and training options that touch every kind of role and parameter."""

import numpy as np
import pandas as pd

_RNG = np.random.default_rng(0)
POLICIES = pd.DataFrame(
    {"years": _RNG.uniform(0.1, 2, 600).round(2), "age": _RNG.integers(18, 80, 600), "power": _RNG.integers(4, 15, 600)}
).assign(holder=np.arange(600) // 6, claims=lambda rows: _RNG.poisson(rows.years * rows.power / rows.age * 4))

# Each as Python takes it, and as text.
OPTIONS = [
    (
        {"exposure": "years", "monotone": {"age": -1}, "interactions": [["age", "power"]], "goss": (0.3, 0.3)},
        {"exposure": "years", "monotone": "age:-1", "interactions": "age,power", "goss": "0.3,0.3"},
    ),
    (
        {"group": "holder", "metric": "ndcg@3", "bundle_features": False},
        {"group": "holder", "metric": "ndcg@3", "bundle_features": "false"},
    ),
    ({"objective": "quantile", "quantile": 0.9, "time": "holder", "offset": "years", "early_stopping": 2},) * 2,
    ({"objective": "multiclass", "class_weight": {"0": 0.5}}, {"objective": "multiclass", "class_weight": "0:0.5"}),
]

#!/bin/sh
# Move a LightGBM fraud model behind HTTP, load-test it, promote a new version and roll it back.
# It writes to the current folder, and needs `pip install lightgbm`.
set -eu
URL=localhost:${PORT:=8000}

# Stand-ins for your own model files: last month's, and a retrained one.
python - <<'PYTHON'
import lightgbm
import numpy as np

rng = np.random.default_rng(0)
X = np.column_stack([rng.lognormal(4, 1, 5000), rng.integers(0, 24, 5000), rng.exponential(300, 5000)])
is_fraud = np.log(X[:, 0]) + 2 * (X[:, 1] < 5) - X[:, 2] / 100 + rng.logistic(size=5000) > 6
for file, rounds in {"fraud-old.txt": 20, "fraud-new.txt": 60}.items():
    table = lightgbm.Dataset(X, is_fraud, feature_name=["amount", "hour", "account_days"])
    lightgbm.train({"objective": "binary", "verbose": -1}, table, rounds).save_model(file)
PYTHON

treekiln serve fraud=fraud-old.txt --port "$PORT" &
trap 'kill $!; wait' EXIT
curl --silent --fail --retry 120 --retry-delay 1 --retry-connrefused "$URL/readyz"

ask() {
    curl --silent --fail-with-body --write-out '\n' "$URL/predict" \
        -d '{"model": "fraud", "rows": [{"amount": 950, "hour": 3, "account_days": 2}]}'
}
echo && ask
treekiln loadtest "$URL" --model fraud --rate 500 --duration 1

treekiln push "$URL" fraud fraud-new.txt
treekiln promote "$URL" fraud:2
ask
treekiln rollback "$URL" fraud
ask

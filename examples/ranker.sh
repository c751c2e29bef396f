#!/bin/sh
# Train a ranker over HTTP, and call it from an Open Inference Protocol client.
# It writes to the current folder, and needs `pip install 'tritonclient[http]'`.
set -eu
export URL=localhost:${PORT:=8000}

# A stand-in for your own log: 20 graded results for each of 200 searches.
python - <<'PYTHON'
import numpy as np

rng = np.random.default_rng(0)
match, freshness = rng.random((2, 4000))
grade = np.clip(4 * match + freshness + rng.normal(-1, 0.5, 4000), 0, 4).round()
rows = np.column_stack([np.arange(4000) // 20, match, freshness, grade])
np.savetxt("searches.csv", rows, "%g", ",", header="search,match,freshness,grade", comments="")
PYTHON

treekiln serve --port "$PORT" &
trap 'kill $!; wait' EXIT
curl --silent --fail --retry 120 --retry-delay 1 --retry-connrefused "$URL/readyz"
curl --silent --fail-with-body --write-out '\n' --data-binary @searches.csv \
    "$URL/train?name=search&target=grade&group=search&wait=true"

python - <<'PYTHON'
import os

import numpy as np
import tritonclient.http as oip

candidates = np.array([[0.2, 0.9], [0.9, 0.5], [0.6, 0.1]], np.float32)  # match, freshness
tensor = oip.InferInput("rows", candidates.shape, "FP32").set_data_from_numpy(candidates)
scores = oip.InferenceServerClient(os.environ["URL"]).infer("search", [tensor]).as_numpy("predict")
print("Best first:", np.argsort(-scores.ravel()).tolist())
PYTHON

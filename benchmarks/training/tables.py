"""The training benchmark's tables. Each gives, for a seed from 0 to 4, a training part and a test part."""

from functools import partial

import numpy as np
import scipy.sparse
from common import DATA, make_classification
from public_tables import Part, split


def dense(n_rows, n_features, seed):
    sizes = n_rows, min(200_000, 20_000_000 // n_features)
    return [Part(*make_classification(size, n_features, 2 * seed + at), None, None) for at, size in enumerate(sizes, 1)]


def sparse(n_rows, n_features, seed):
    """Like word counts: about 50 of each row's features are set, the commonest in most rows and the rarest in few."""
    rng, total = np.random.default_rng(seed), n_rows + 100_000
    columns = (n_features * rng.random((total, 50)) ** 3).astype(np.int32)
    values = rng.geometric(0.4, columns.size).astype(np.float32)
    X = scipy.sparse.csr_matrix((values, columns.ravel(), np.arange(total + 1) * 50), (total, n_features))
    X.sum_duplicates()
    signal = X.log1p() @ rng.standard_normal(n_features)
    y = ((signal - signal.mean()) / 3 + rng.logistic(size=total) > 0).astype(np.int64)
    return [Part(X[rows], y[rows], None, None) for rows in (slice(n_rows), slice(n_rows, None))]


def public(name, seed):
    return split(name, 4 - seed)


GENERATED = {
    "2k x 20": (partial(dense, 2000, 20), "binary"),
    "20k x 28": (partial(dense, 20_000, 28), "binary"),
    "1M x 28": (partial(dense, 1_000_000, 28), "binary"),
    "10M x 28": (partial(dense, 10_000_000, 28), "binary"),
    "100k x 200": (partial(dense, 100_000, 200), "binary"),
    "20k x 2,000": (partial(dense, 20_000, 2000), "binary"),
    "sparse 200k x 5,000": (partial(sparse, 200_000, 5000), "binary"),
}
PUBLIC = {
    "adult": "binary",  # categories
    "california_housing": "regression",  # missing values
    "covertype_100k": "multiclass",
    "letter": "multiclass",
    "fremtpl2_freq": "poisson",
    "mq2008": "lambdarank",
}
TABLES = GENERATED | {name: (partial(public, name), task) for name, task in PUBLIC.items() if DATA.exists()}

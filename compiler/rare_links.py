"""The output transforms that only a few imported models use. They run in NumPy, on (n_rows, n_outputs) scores."""

from collections.abc import Callable

import numpy as np

from treekiln.core.aliases import Array

ONNX_ZERO = 1e-7


def _softmax_zero(scores: Array) -> Array:
    """Scores of about 0 stay out of the softmax."""
    is_zero, top = np.abs(scores) <= ONNX_ZERO, scores.max(axis=1, keepdims=True)
    weights = np.where(is_zero, 0, np.exp(scores - top))
    totals = weights.sum(axis=1, keepdims=True)
    shares: Array = weights / np.where(totals > 0, totals, 1)
    return shares


RARE_LINKS: dict[str, Callable[[Array], Array]] = {
    "softplus": lambda scores: np.logaddexp(0, scores),
    "signed_square": lambda scores: scores * np.abs(scores),
    "step": lambda scores: (scores > 0).astype(np.float64),
    "sorted": np.sort,
    "softmax_zero": _softmax_zero,
    "mean_variance": lambda scores: np.column_stack([scores[:, 0], np.exp(2 * scores[:, 1])]),
}

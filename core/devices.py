"""Whether the device that a user names can be used. Only `require_gpu` imports the `gpu` extra."""

import functools
from importlib.util import find_spec
from typing import Literal

from treekiln.core.errors import ParameterError

Device = Literal["cpu", "cuda"]


@functools.cache
def require_gpu() -> None:
    if find_spec("numba_cuda") is None:
        problem = "it needs the gpu extra: pip install 'treekiln[gpu]'"
    else:
        try:
            from treekiln.core.cuda.driver import why_unusable

            problem = why_unusable()
        except ImportError as error:
            problem = f"the gpu extra does not load ({error}). Install it again"
    if problem:
        raise ParameterError(f"device=cuda cannot be used: {problem}. Or use device=cpu.", "device")

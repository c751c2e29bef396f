"""The GPU in use, which is the calling thread's current one. All work is queued on its default stream."""

import importlib
from typing import Any

cuda: Any = importlib.import_module("numba.cuda")
api: Any = importlib.import_module("cuda.bindings.driver")

SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
MIN_CAPABILITY = (7, 5)  # CUDA 13 compiles for nothing older, and a histogram takes 64 KiB of shared memory.


def why_unusable() -> str:
    """The cause and the cure, or nothing."""
    if SIMULATED:
        return ""
    if not cuda.is_available():
        return "no NVIDIA GPU was found. See that nvidia-smi shows one, with a driver for CUDA 13"
    if capability() < MIN_CAPABILITY:
        return "the GPU's compute capability is {}.{}. Use one of {}.{} or more".format(*capability(), *MIN_CAPABILITY)
    return ""


def checked(reply: tuple[Any, ...]) -> Any:
    """The result of a call to the driver, if it has one."""
    if reply[0]:
        raise RuntimeError(f"The CUDA driver reports {reply[0].name}.")
    return reply[-1]


def device_number() -> int:
    """Also make the GPU current for this thread."""
    return 0 if SIMULATED else int(cuda.current_context().device.id)


def capability() -> tuple[int, int]:
    major, minor = cuda.current_context().device.compute_capability
    return major, minor


def n_multiprocessors() -> int:
    return 1 if SIMULATED else int(cuda.current_context().device.MULTIPROCESSOR_COUNT)


def wait() -> None:
    """Return when all queued work is done."""
    if not SIMULATED:
        checked(api.cuStreamSynchronize(0))

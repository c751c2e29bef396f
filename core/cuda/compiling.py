"""Compile a kernel to a GPU's machine code, and keep that on disk.

Numba's own dispatcher cannot be kept from fusing a multiplication with an addition, which rounds once where the CPU
rounds twice. So this calls the compiler below it, and the `gpu` extra pins that narrowly.
"""

import contextlib
import functools
import hashlib
import importlib
import logging
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from treekiln.core.cuda.twins import twin_of
from treekiln.core.errors import FileError
from treekiln.core.files import replacing
from treekiln.core.jit import cache_folder, source_folders

log = logging.getLogger("treekiln")


def compile_kernel(
    function: Callable[..., None], signature: tuple[Any, ...], capability: tuple[int, int], bounds: tuple[int, int]
) -> Any:
    """Return Numba's library, which gives the PTX and the machine code.

    `bounds` are the threads in a block, and the blocks that must fit a multiprocessor's registers.
    """
    compiler = importlib.import_module("numba.cuda.compiler")
    library, _ = compiler._compile_pyfunc_with_fixup(
        twin_of(function), signature, device=False, cc=capability, abi="numba", launch_bounds=bounds
    )
    library._nvvm_options["fma"] = False
    return library


def machine_code(
    function: Callable[..., None], signature: tuple[Any, ...], capability: tuple[int, int], bounds: tuple[int, int]
) -> bytes:
    """A module that holds the one kernel."""
    variant = hashlib.sha256(repr((signature, capability, bounds)).encode()).hexdigest()[:16]
    folder, stamp = cache_folder(function), _hash_sources(source_folders(function))
    path = folder and folder / f"{function.__name__}-{variant}.cubin"
    with contextlib.suppress(OSError):
        stored = path.read_bytes() if path else b""
        if stored[:32] == hashlib.sha256(stamp + stored[32:]).digest():
            return stored[32:]
    _announce()
    code = bytes(compile_kernel(function, signature, capability, bounds).get_cubin(capability).code)
    if path:
        with contextlib.suppress(FileError), replacing(path) as file:
            file.write(hashlib.sha256(stamp + code).digest() + code)
    return code


@functools.cache
def _hash_sources(folders: tuple[Path, ...]) -> bytes:
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources) + version("numba-cuda").encode()).digest()


@functools.cache
def _announce() -> None:
    log.warning("Compiling kernels for this GPU. This takes some seconds, once; they are cached afterwards.")

"""Reading and writing whole files, with errors that a user can act on."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from treekiln.core.errors import FileError, quote

FilePath = str | os.PathLike[str]


@contextmanager
def opened(path: FilePath) -> Iterator[BinaryIO]:
    _check_path(path)
    try:
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise FileError(f"Cannot read {os.fspath(path)!r}: {error.strerror}. Check the path.") from None


def read_file(path: FilePath) -> bytes:
    with opened(path) as file:
        return file.read()


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Write a file so that a crash or a full disk leaves either the old content or the new, whole."""
    _check_path(path)
    try:
        if Path(path).exists() and not Path(path).is_file():  # A pipe or a device must not be replaced.
            with Path(path).open("wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        partial = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with partial.open("wb") as stream:
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        cure = "Check that the folder exists, is writable and has room."
        raise FileError(f"Cannot write {os.fspath(path)!r}: {error.strerror}. {cure}") from None


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FileError(f"{quote(path)} is not a file's path. Give one as text or as a Path.")

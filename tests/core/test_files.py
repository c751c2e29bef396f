import errno
import os

import pytest

from treekiln.core.errors import FileError
from treekiln.core.files import read_file, replacing


def write(path, content, then=lambda: None):
    with replacing(path) as file:
        file.write(content)
        file.flush()
        then()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fill_disk():
        assert path.read_bytes() == b"old"
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model.tkm"
    path.write_bytes(b"old")
    with pytest.raises(FileError, match=r"model\.tkm.*No space left"):
        write(path, b"new", fill_disk)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_replacing_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "model.tkm", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write(link, b"new")
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (True, b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe, b"new")
        assert reader.read() == b"new"


@pytest.mark.parametrize("use", [read_file, lambda path: write(path, b"")])
def test_bad_paths(tmp_path, use):
    causes = {
        tmp_path / "no" / "file": "No such file",
        tmp_path: "Is a directory",
        "a\0": "not a file's",
        5: "not a file's",
    }
    for path, cause in causes.items():
        with pytest.raises(FileError, match=cause):
            use(path)

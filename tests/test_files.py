import errno
import fcntl
import os
import sys

import pytest

from sketchcore.errors import SketchError
from sketchcore.files import write_file
from sketchcore.storage.backends import open_backend

F_FULLFSYNC = 51


@pytest.fixture
def syncs(monkeypatch):
    """Pass for macOS, and list the calls that sync."""
    calls = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    return calls


def failing(code):
    def call(*_):
        raise OSError(code, os.strerror(code))

    return call


def test_macos_flushes_the_drives_cache_for_a_file_and_its_folder(syncs, tmp_path):
    (tmp_path / "scratch").mkdir()
    write_file(tmp_path / "a", b"a")
    open_backend(tmp_path).create("b", b"b")
    assert syncs == [F_FULLFSYNC] * 4


def test_fsync_stands_in_only_where_the_full_sync_is_not_offered(syncs, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "fcntl", failing(errno.ENOTSUP))
    write_file(tmp_path / "a", b"a")
    assert syncs == ["fsync"] * 2
    monkeypatch.setattr(fcntl, "fcntl", failing(errno.EIO))
    with pytest.raises(SketchError, match="Cannot write"):
        write_file(tmp_path / "a", b"b")

"""Writing a file so that a crash leaves either the old content or the new."""

import errno
import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sketchcore.errors import SketchError

PathLike = str | os.PathLike[str]


def sync(descriptor: int) -> None:
    """Wait until what was written to an open file would survive a power cut."""
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the bytes in the drive's cache. Some file systems offer no more.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
        else:
            return
    os.fsync(descriptor)


def sync_folder(folder: PathLike) -> None:
    """Do the same for the names in a folder. Windows has no call for it."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the place of `path` once it is whole and on disk."""
    target = Path(path)
    temporary = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            sync(file.fileno())
        temporary.replace(target)
        # The file is in place, even where its folder cannot be read or synced.
        with suppress(OSError):
            sync_folder(target.parent)
    except OSError as error:
        raise SketchError(f"Cannot write {target}: {error.strerror}. Check the path.") from error
    finally:
        if temporary.exists():
            temporary.unlink()


def write_file(path: PathLike, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with replacing(path) as file:
        file.write(content)


def read_file(path: PathLike, failure: type[SketchError]) -> bytes:
    """Return a file's bytes, or raise `failure` with the reason."""
    try:
        return Path(path).read_bytes()
    except TypeError:
        raise failure(f"Expected the path of a file, not a {type(path).__name__}.") from None
    except OSError as error:
        if re.match(r"\w{2,}:/", os.fspath(path)):
            raise failure(
                "This takes a local file, not a URL. Download it first: a collection's sketch is "
                "at its URL plus /sketch."
            ) from None
        raise failure(f"Cannot read {path}: {error.strerror}. Check the path.") from error

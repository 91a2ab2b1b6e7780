"""Temporary folders. A later process removes those that a killed one left."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

from graphpress.base.errors import InputError
from graphpress.base.interruptions import postponing_signals

_PREFIX = ".graphpress-tmp-"  # As in tools/benchmark/files.cc.
# A new folder is not locked yet, and a lock may not be visible from another machine.
_ABANDONED_SECONDS = 600
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Scratch:
    """A private folder, locked while in use. It is removed on exit or on garbage collection."""

    def __init__(self, parent: Path | None = None) -> None:
        parent = parent or Path(tempfile.gettempdir())
        for folder in parent.glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(folder)
        with postponing_signals():
            made = tempfile.TemporaryDirectory("", _PREFIX, parent, ignore_cleanup_errors=True)
            self._cleanup = contextlib.ExitStack()
            weakref.finalize(self, self._cleanup.close)
            self.path = Path(self._cleanup.enter_context(made))
            with contextlib.suppress(OSError):  # Without locks, old folders are not removed either.
                self._cleanup.enter_context(_locked(self.path))

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        with postponing_signals():
            self._cleanup.close()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with explaining_no_room(), Scratch() as folder:
        try:
            yield folder
        except Exception as error:
            if shutil.disk_usage(folder).free:
                raise
            # A child process may have had no room to write its own error.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error


@contextlib.contextmanager
def explaining_no_room() -> Iterator[None]:
    """For work that writes only temporary files."""
    try:
        yield
    except Exception as error:
        if reason := lack_of_room(error):
            raise InputError(
                f"{tempfile.gettempdir()} cannot hold the temporary files ({reason}): "
                "free some room, or set TMPDIR to another folder"
            ) from None
        raise


def lack_of_room(error: Exception) -> str | None:
    """Returns the system's message for a full disk, if that caused the error."""
    causes = (error, error.__context__)
    return next((os.strerror(n) for n in _NO_ROOM for each in causes if _has_code(each, n)), None)


def _has_code(error: BaseException | None, code: int) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno == code
    return os.strerror(code) in str(error)  # TensorFlow and shutil.copytree keep only the message.


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove_if_abandoned(folder: Path) -> None:
    status = folder.lstat()
    if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _ABANDONED_SECONDS:
        with _locked(folder):
            # Rename first, so that an owner on another machine fails instead of using a partial
            # folder.
            shutil.rmtree(folder.rename(f"{folder}~"))

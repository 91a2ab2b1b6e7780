"""Writing files and folders whole or not at all. docs/limits.md has the promises."""

import contextlib
import ctypes
import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from graphpress.base import formats, manifest
from graphpress.base.errors import InputError
from graphpress.base.interruptions import postponing_signals
from graphpress.base.scratch import Scratch, lack_of_room

# Links to whatever the shell opened, which may be a log that it appends to.
_STREAM = re.compile(r"/dev/std(in|out|err)|/(dev|proc/\w+)/fd/\d+")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_writable(path: Path) -> None:
    """Refuses an output path before the work of making its contents."""
    with _naming_failures(path):
        if (path.exists() and not path.is_file()) or _STREAM.fullmatch(os.path.abspath(path)):
            raise InputError(f"{path} is not a file: give the name of the file to write")
        _check_place(path)
        if not path.exists():
            return
        if formats.is_model_file(path) or formats.is_model_file(real_path(path)):
            raise InputError(
                f"{path} belongs to a Keras model, a checkpoint or a SavedModel, which writing "
                "would destroy: choose another path"
            )
        _check_not_read_only(path)


def check_replaceable(folder: Path) -> None:
    """A folder may be replaced only if it holds nothing but what graphpress wrote."""
    with _naming_failures(folder):
        _check_place(folder)
        if not folder.exists():
            return
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder: give the name of the folder to write")
        if lost := manifest.first_foreign(folder, _files_in(folder)):
            raise InputError(
                f"writing {folder} would lose {lost}, which graphpress has no record of writing: "
                "choose a new or empty folder"
            )
        if real_path(folder).is_mount():
            raise InputError(f"{folder} is a mount point, and cannot be replaced: name one in it")
        # An asset may be read-only because its original was.
        for each in (folder, *filter(Path.is_file, folder.iterdir())):
            _check_not_read_only(each)


def _files_in(folder: Path) -> Iterator[Path]:
    """Links count as files. Unlike `rglob`, this raises for a folder that it cannot read."""
    for path in sorted(folder.iterdir()):
        yield from _files_in(path) if path.is_dir() and not path.is_symlink() else [path]


def _check_not_read_only(path: Path) -> None:
    """A rename would replace a read-only file, so check first. This applies to root too."""
    if not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK, effective_ids=True):
        raise InputError(
            f"cannot write {path}, which is read-only: choose another path, or make it writable"
        )


def real_path(path: Path) -> Path:
    """Unlike `resolve`, it raises nothing for a loop of links."""
    return Path(os.path.realpath(path))


def write_file(pieces: Iterable[bytes], path: Path) -> None:
    """Writes the whole file or, on any failure, leaves what was there."""
    write_files({path: pieces})


def write_files(contents: Mapping[Path, Iterable[bytes]]) -> None:
    """Writes all the files to disk before any of them replaces an existing one."""
    with contextlib.ExitStack() as cleanup:
        drafts = {}
        for path, pieces in contents.items():
            check_writable(path)
            with _naming_failures(path):
                drafts[path] = _Draft(real_path(path), cleanup)
                drafts[path].write(pieces)
        with postponing_signals():
            for step in (_Draft.stage, _Draft.publish):
                for path, draft in drafts.items():
                    with _naming_failures(path):
                        step(draft)


class _Draft:
    """A file that has no name until it is whole, so that not even SIGKILL leaves a part of it."""

    def __init__(self, target: Path, cleanup: contextlib.ExitStack) -> None:
        self._target, self._cleanup = target, cleanup
        self._staged: Path | None = None
        try:
            self._descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        except OSError:  # As on NFS and FAT.
            self._staged = self._private_name()
            self._descriptor = os.open(self._staged, os.O_CREAT | os.O_WRONLY, 0o666)
        cleanup.callback(os.close, self._descriptor)

    def write(self, pieces: Iterable[bytes]) -> None:
        with open(self._descriptor, "wb", closefd=False) as file:
            file.writelines(pieces)
        os.fsync(self._descriptor)

    def stage(self) -> None:
        """A link cannot replace a file, so the draft first gets another name."""
        if not self._staged:
            self._staged = self._private_name()
            # Only with a folder's descriptor does Python follow the link. It goes unused.
            os.link(f"/proc/self/fd/{self._descriptor}", self._staged, src_dir_fd=self._descriptor)
        _copy_access(self._target, self._staged)

    def publish(self) -> None:
        assert self._staged
        self._staged.replace(self._target)
        _sync_names(self._target.parent)

    def _private_name(self) -> Path:
        return self._cleanup.enter_context(Scratch(self._target.parent)) / "new"


@contextlib.contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` once it is filled."""
    check_replaceable(path)
    target = real_path(path)
    with _naming_failures(path), Scratch(target.parent) as scratch:
        (new := scratch / "new").mkdir()
        yield new
        (new / manifest.NAME).write_bytes(manifest.listing(new, _files_in(new)))
        for each in (*new.rglob("*"), new):
            (_sync_names if each.is_dir() else _sync)(each)
        _copy_access(target, new)
        with postponing_signals():
            if target.exists():
                _swap(new, target)
            else:
                new.rename(target)
            _sync_names(target.parent)


def _swap(new: Path, target: Path) -> None:
    """Leaves the earlier folder at `new`."""
    exchange = ctypes.CDLL(None).renameat2
    if exchange(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE) == 0:
        return
    # NFS has no atomic exchange. If this is killed midway, the old folder stays visible.
    earlier = target.rename(target.with_name(f"{target.name}.earlier-{uuid.uuid4().hex[:8]}"))
    try:
        new.rename(target)
    except OSError:
        earlier.rename(target)
        raise
    earlier.rename(new)


def _check_place(path: Path) -> None:
    target = real_path(path)
    if target.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: create its folder, or choose a writable one")


def _copy_access(earlier: Path, new: Path) -> None:
    """Copies the replaced file's access rights, if there is such a file and that is allowed."""
    with contextlib.suppress(OSError):
        status = earlier.stat()
        new.chmod(status.st_mode)
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_names(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Some file systems refuse it, and nothing is lost by that.
        _sync(folder)


@contextlib.contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, InputError) as error:
        if reason := lack_of_room(error):
            problem = f"{reason}; free some room, or choose another path"
        elif isinstance(error, shutil.Error):  # It lists each file's source, target and reason.
            problem = f"{error.args[0][0][2]}; check that file"
        elif isinstance(error, OSError):
            problem = f"{error.strerror or error}; choose another path"
        else:
            raise
        raise InputError(f"cannot write {path}: {problem}") from None

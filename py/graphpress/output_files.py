"""Writing files and folders whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from graphpress.errors import InputError


def check_writable(path: Path) -> None:
    """Refuses an output path before the work of making its contents."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file: give the name of the file to write")
    _check_parent(path)


def check_replaceable(folder: Path, entries: Collection[str]) -> None:
    """A folder may be replaced only if it holds nothing but such entries as the new one has."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder: give the name of the folder to write")
    for entry in sorted(folder.glob("*")):
        if entry.name not in entries:
            raise InputError(f"writing {folder} would lose {entry}: choose a new or empty folder")
    _check_parent(folder.resolve())


def _check_parent(path: Path) -> None:
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: create its folder, or choose a writable one")


def write_file(pieces: Iterable[bytes], path: Path) -> None:
    """Writes the whole file or, on any failure, leaves what was there."""
    write_files({path: pieces})


def write_files(contents: Mapping[Path, Iterable[bytes]]) -> None:
    """None takes its place until all are on the disk."""
    partials = {}
    try:
        for path, pieces in contents.items():
            check_writable(path)
            partials[path] = _hidden_sibling(path.resolve())
            with partials[path].open("wb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path.resolve())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def writing_folder(path: Path, entries: Collection[str]) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` once it is filled."""
    check_replaceable(path, entries)
    target = path.resolve()
    partial, old = _hidden_sibling(target), _hidden_sibling(target)
    try:
        partial.mkdir()
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")):
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
        if target.exists():
            target.rename(old)
        partial.rename(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in (partial, old):
            shutil.rmtree(leftover, ignore_errors=True)


def _hidden_sibling(path: Path) -> Path:
    return path.with_name(f".graphpress-{uuid.uuid4().hex}")

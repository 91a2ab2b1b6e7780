"""The bytes of a model, which a pickle or another signature needs long after it was loaded."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphpress.base import formats
from graphpress.base.errors import InputError

_SAVED_MODEL = "saved_model.pb"
_MAX_BYTES = 2**31 - 1  # Protobuf's limit.


class ModelBytes:
    """A model that came in a pickle."""

    def __init__(self, path: Path, data: bytes | mmap.mmap) -> None:
        self.path, self._data = path, data

    @property
    def is_saved_model(self) -> bool:
        return self.path.name == _SAVED_MODEL

    @contextlib.contextmanager
    def reading(self) -> Iterator[memoryview]:
        """The bytes keep their address for as long as this object lives."""
        yield memoryview(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        with self.reading() as data:
            return ModelBytes, (self.path, bytes(data))


class ModelFile(ModelBytes):
    """Keeps the file mapped, which takes no memory, and outlasts its removal or replacement."""

    def __init__(self, path: Path) -> None:
        try:
            self.path = _model_path(path)
            self._descriptor = os.open(self.path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor).atexit = False
            size, _ = self._opened_version = self._version()
            if size > _MAX_BYTES:
                raise InputError(f"{path} is over the 2 GB that protobuf can hold: split the model")
            self._data = b""
            if size:
                self._data = mmap.mmap(self._descriptor, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def _require_unchanged(self) -> None:
        if self._version() != self._opened_version:
            raise InputError(f"{self.path} has changed since it was opened: load it again")

    @contextlib.contextmanager
    def reading(self) -> Iterator[memoryview]:
        self._require_unchanged()
        yield memoryview(self._data)
        self._require_unchanged()
        if isinstance(self._data, mmap.mmap):
            self._data.madvise(mmap.MADV_DONTNEED)


def _model_path(path: Path) -> Path:
    if path.is_dir():
        if (path / _SAVED_MODEL).is_file():
            return path / _SAVED_MODEL
        inner = sorted(path.glob(f"*/{_SAVED_MODEL}"))
        cure = f"give {inner[-1].parent}" if inner else "give the folder that holds that file"
        raise InputError(f"{path} has no {_SAVED_MODEL}: {cure}")
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}: give a .pb file or a SavedModel's folder")
    if formats.is_keras(path):
        raise InputError(
            f"{path} is a Keras model: convert it with graphpress.load(path).save(new_path)"
        )
    return path

"""The bytes of a model, which a pickle needs long after the engine has read them."""

import os
import weakref
from pathlib import Path
from typing import Any

from graphpress.base import formats
from graphpress.base.errors import InputError

_SAVED_MODEL = "saved_model.pb"
_MAX_BYTES = 2**31 - 1  # Protobuf's limit.


class ModelBytes:
    """A model that came in a pickle."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self._data = path, data

    @property
    def is_saved_model(self) -> bool:
        return self.path.name == _SAVED_MODEL

    def read(self) -> bytes:
        return self._data

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelBytes, (self.path, self.read())


class ModelFile(ModelBytes):
    """Keeps the file open, which takes no memory, and outlasts its removal or replacement."""

    def __init__(self, path: Path) -> None:
        try:
            self.path = _model_path(path)
            self._descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._size, self._time = self._version()
        if self._size > _MAX_BYTES:
            raise InputError(f"{path} is over the 2 GB that protobuf can hold: split the model")

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def read(self) -> bytes:
        # Threads and forks share the descriptor's position, so this does not use it.
        data = b""
        try:
            while piece := os.pread(self._descriptor, self._size - len(data), len(data)):
                data += piece
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        if self._version() != (self._size, self._time):
            raise InputError(f"{self.path} has changed since it was opened: load it again")
        return data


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

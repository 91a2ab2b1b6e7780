"""Reads .npy and .npz files a few rows at a time, so that their size does not matter."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from graphpress.base.errors import InputError

_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


class StoredArray:
    """A .npy file, or one member of a .npz file."""

    def __init__(self, path: Path, member: str | None = None) -> None:
        self._path, self._member = path, member
        with self._open():
            pass
        if self.dtype.hasobject:
            raise InputError(f"{path} holds pickled objects: save arrays of numbers or bytes")

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with _refusing_damage(self._path), contextlib.ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(self._path.open("rb"))
            if self._member is not None:
                file = stack.enter_context(zipfile.ZipFile(file).open(self._member))
            is_first_version = npy.read_magic(file) == (1, 0)
            read_header = (
                npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            )
            self.shape, self._is_fortran, self.dtype = read_header(file)
            yield file

    def _read(self, file: IO[bytes], shape: tuple[int, ...]) -> np.ndarray:
        data = file.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(
            shape, order="F" if self._is_fortran else "C"
        )

    def whole(self) -> np.ndarray:
        with self._open() as file:
            return self._read(file, self.shape)

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """Yields `size` rows at a time, and then the rest."""
        if self._is_fortran:  # A row is spread over the whole file.
            yield from HeldArray(self.whole()).batches(size)
            return
        with self._open() as file:
            for start in range(0, self.shape[0], size):
                yield self._read(file, (min(size, self.shape[0] - start), *self.shape[1:]))


class HeldArray:
    """An array in memory, read like a stored one."""

    def __init__(self, array: np.ndarray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def whole(self) -> np.ndarray:
        return self._array

    def batches(self, size: int) -> Iterator[np.ndarray]:
        for start in range(0, self.shape[0], size):
            yield self._array[start : start + size]


def filled(rows: np.ndarray, size: int) -> np.ndarray:
    """Repeats the rows to fill a batch. Zeros would be unlike any sample."""
    return rows if len(rows) == size else rows[np.arange(size) % len(rows)]


@contextlib.contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise InputError(
            f"{path} is empty, truncated or not a NumPy file: save it again with numpy.savez"
        ) from None


def archive_arrays(path: Path) -> dict[str, StoredArray]:
    with _refusing_damage(path), zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    return {member.removesuffix(".npy"): StoredArray(path, member) for member in members}

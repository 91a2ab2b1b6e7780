"""Keeps samples in a temporary file, for a source that cannot give the same ones twice."""

import itertools
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator

from graphpress.base.errors import InputError
from graphpress.graph.session import Feeds


class Spool:
    """The file has no name, so it is deleted with this object, or however the process ends."""

    def __init__(self) -> None:
        self.count = 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, feeds: Feeds) -> None:
        data = memoryview(pickle.dumps(feeds))
        try:
            while data:  # A write that fills the disk comes up short, and the next one fails.
                data = data[self._file.write(data) :]
        except OSError as error:
            raise InputError(
                f"{tempfile.gettempdir()} cannot hold the calibration samples ({error.strerror}): "
                "give fewer, or set TMPDIR to another folder"
            ) from None
        self.count += 1

    def read(self, wanted: Iterable[bool]) -> Iterator[Feeds]:
        return itertools.compress(self._all(), wanted)

    def _all(self) -> Iterator[Feeds]:
        position = 0  # Each pass has its own, since passes may overlap.
        for _ in range(self.count):
            self._file.seek(position)
            feeds = pickle.load(self._file)
            position = self._file.tell()
            yield feeds

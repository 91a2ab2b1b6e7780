"""Ctrl-C, `kill` and a closed terminal."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 5


@contextlib.contextmanager
def exiting_on_signals() -> Iterator[None]:
    """For a command: it ends by an exception, so that it cleans up, with the shell's status."""
    arrived: list[int] = []

    def stop(number: int, _: object) -> None:
        arrived.append(number)
        if len(arrived) == 1:  # A second one would cut the cleaning short.
            sys.exit(128 + number)

    _enforce_grace()
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, stop)
    try:
        yield
    finally:
        if arrived:  # A library may have turned the exception into one of its own.
            sys.exit(128 + arrived[0])


def _enforce_grace() -> None:
    """Python runs no handler until a call into TensorFlow returns, which may be never."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)

    def watch() -> None:
        (number,) = os.read(reader, 1)
        time.sleep(_GRACE_SECONDS)
        os._exit(128 + number)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def postponing_signals() -> Iterator[None]:
    """Python's handlers run after the block. Masking fails, as another thread takes the signal."""
    arrived: list[int] = []
    is_interruptible = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.signal(number, lambda number, _: arrived.append(number))
        for number in _SIGNALS
        if is_interruptible and callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in arrived:
            signal.raise_signal(each)

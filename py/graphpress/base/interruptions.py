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
    """Turns a signal into SystemExit with the shell's status, so that a command cleans up."""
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
    """Exits a few seconds after a signal: no handler runs while a call into TensorFlow hangs."""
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
    """Runs signal handlers after the block.

    A signal mask would not stop other threads taking it.
    """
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

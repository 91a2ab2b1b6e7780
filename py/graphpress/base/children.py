"""Makes child processes end with their parent, even one that is killed outright.

This file is also the script that starts them: `preexec_fn` may deadlock a process with threads.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def tied(*command: str | os.PathLike[str]) -> list[str]:
    """Wraps a command so that it ends with its parent. The starting thread must wait for it."""
    return [sys.executable, "-IS", __file__, str(os.getpid()), *map(os.fsdecode, command)]


def end_with(parent: int) -> None:
    """For the child to call. SIGTERM lets adb and Bazel stop what they began elsewhere."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != parent:  # It has gone already.
        signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    end_with(int(sys.argv[1]))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited.
    try:
        os.execv(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(f"error: cannot start {sys.argv[2]}: {error.strerror}")

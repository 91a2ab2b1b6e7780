"""Makes a fork wait until no thread is inside the engine.

A child has only the thread that forked. It would inherit the other threads' calls half done, with
the engine's locks held and a model's state partly updated.
"""

import os
import threading
import weakref

is_pending = False

_gate = threading.RLock()  # A thread holds it while it forks.
_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_held: "list[threading.RLock]" = []


def new_lock() -> "threading.RLock":
    """No fork happens while another thread holds it. Do not ask for one while you hold one."""
    with _gate:
        _locks.add(lock := threading.RLock())
    return lock


def wait() -> None:
    """Call it before taking a lock if `is_pending`, or a busy thread could starve the fork."""
    with _gate:
        pass


def _before_fork() -> None:
    global is_pending
    _gate.acquire()
    is_pending = True
    for lock in list(_locks):
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    global is_pending
    while _held:
        _held.pop().release()
    is_pending = False
    _gate.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)

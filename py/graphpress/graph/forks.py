"""Keeps TensorFlow working in a forked process.

A fork copies TensorFlow's thread pools without their threads, and work that is sent to one waits
forever. So in a forked process each new session gets pools of its own. Eager execution and XLA's
compiler have no such setting, and what needs them is refused.
"""

import ctypes
import itertools
import os
import weakref
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.eager import context

from graphpress.base.errors import Error
from graphpress.graph.nodes import is_compiled

_SELF = Path("/proc/self")
_PF_FORKNOEXEC = 0x40
# TensorFlow sets this from TF_OVERRIDE_GLOBAL_THREADPOOL, but reads that only once, in the parent.
_USE_GLOBAL_POOL = "_ZN10tensorflow11LocalDevice22use_global_threadpool_E"
_CURE = 'start the workers with multiprocessing\'s "spawn" method'

generation = 0  # Counts the forks that lost TensorFlow's threads.
_ran_eagerly = False  # In a process that this one was forked from.
_sessions: weakref.WeakSet[tf.compat.v1.Session] = weakref.WeakSet()


def new_session(graph: tf.Graph, config: tf.compat.v1.ConfigProto) -> tf.compat.v1.Session:
    if generation:
        _stop_sharing_pools()
        config.use_per_session_threads = True
        config.inter_op_parallelism_threads = 0
    _sessions.add(session := tf.compat.v1.Session(graph=graph, config=config))
    return session


def require_eager_execution(what: str) -> None:
    if _ran_eagerly:
        raise Error(
            f"{what} needs TensorFlow's eager threads, which were lost when this process was "
            f"forked: load it before the fork, or {_CURE}"
        )
    if generation:
        _stop_sharing_pools()


def xla_node(graph_def: GraphDef) -> str | None:
    """The name of a node that only XLA can run."""
    bodies = (function.node_def for function in graph_def.library.function)
    nodes = itertools.chain(graph_def.node, *bodies)
    return next((x.name for x in nodes if is_compiled(x) or x.op == "XlaCallModule"), None)


def refuse_xla(node: str | None) -> None:
    """Refuses XLA after a fork: its threads may be lost, and there is no way to tell."""
    if generation and node:
        raise Error(f"node {node!r} needs XLA, which may hang after a fork: {_CURE}")


def _stop_sharing_pools() -> None:
    library = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")))
    try:
        ctypes.c_bool.in_dll(library, _USE_GLOBAL_POOL).value = False
    except ValueError:
        raise Error(f"this TensorFlow cannot run in a forked process: {_CURE}") from None


def _has_pools(process: Path) -> bool:
    return any(name.read_bytes().startswith(b"tf_Compute") for name in process.glob("task/*/comm"))


def _was_forked_from_tensorflow(process: Path = _SELF) -> bool:
    """Whether TensorFlow runs in a process that this one is a copy of. True, if in doubt."""
    try:
        fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
        if not int(fields[6]) & _PF_FORKNOEXEC:
            return False
        parent = Path("/proc", fields[1].decode())
        is_orphan = not (parent / "exe").samefile(process / "exe")
        return is_orphan or _has_pools(parent) or _was_forked_from_tensorflow(parent)
    except OSError:
        return True


def _has_eager_context() -> bool:
    return bool(context.context_safe() and context.context_safe()._initialized)


def _count_fork() -> None:
    global generation, _ran_eagerly
    _ran_eagerly = _has_eager_context()
    if generation or _ran_eagerly or _sessions or _was_forked_from_tensorflow():
        generation += 1
    for session in _sessions:  # Freeing one could wait for threads that are gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


os.register_at_fork(after_in_child=_count_fork)
if _SELF.exists() and _was_forked_from_tensorflow():  # Before this module was imported.
    generation, _ran_eagerly = 1, _has_eager_context() and not _has_pools(_SELF)

"""Keeps TensorFlow working in a forked process.

A fork copies TensorFlow's thread pools without their threads, and work that is sent to one waits
forever. So in a forked process each new session gets pools of its own. Eager execution and XLA's
compiler have no such setting, and what needs them is refused.
"""

import contextlib
import ctypes
import os
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.eager import context

from graphpress.errors import Error

_PF_FORKNOEXEC = 0x40
# TensorFlow sets this from TF_OVERRIDE_GLOBAL_THREADPOOL, but reads that only once, in the parent.
_USE_GLOBAL_POOL = "_ZN10tensorflow11LocalDevice22use_global_threadpool_E"
_CURE = 'start the workers with multiprocessing\'s "spawn" method'

generation = 0  # How many forks lie behind this process, as far as is known.
_ran_eagerly = False  # In a process that this one was forked from.


def new_session(graph: tf.Graph, config: tf.compat.v1.ConfigProto) -> tf.compat.v1.Session:
    if generation:
        _stop_sharing_pools()
        config.use_per_session_threads = True
        config.inter_op_parallelism_threads = 0
    return tf.compat.v1.Session(graph=graph, config=config)


def abandon(owner: object) -> None:
    """Never frees a session from before the fork, which would wait for threads that are gone."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


def require_eager_execution(what: str) -> None:
    if _ran_eagerly:
        raise Error(
            f"{what} needs TensorFlow's eager threads, which were lost when this process was "
            f"forked: load it before the fork, or {_CURE}"
        )
    if generation:
        _stop_sharing_pools()


def refuse_xla(graph_def: GraphDef) -> None:
    """XLA's threads may be gone, and nothing tells whether the parent had started them."""
    if not generation:
        return
    for nodes in (graph_def.node, *(each.node_def for each in graph_def.library.function)):
        for node in nodes:
            is_compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
            if is_compiled or node.op == "XlaCallModule":
                raise Error(f"node {node.name!r} needs XLA, which may hang after a fork: {_CURE}")


def _stop_sharing_pools() -> None:
    library = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")))
    try:
        ctypes.c_bool.in_dll(library, _USE_GLOBAL_POOL).value = False
    except ValueError:
        raise Error(f"this TensorFlow cannot run in a forked process: {_CURE}") from None


def _has_eager_context() -> bool:
    return bool(context.context_safe() and context.context_safe()._initialized)


def _count_fork() -> None:
    global generation, _ran_eagerly
    generation, _ran_eagerly = generation + 1, _has_eager_context()


def _count_earlier_fork() -> None:
    """This module may be imported only in the child."""
    global generation, _ran_eagerly
    with contextlib.suppress(OSError):
        if (
            int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
            & _PF_FORKNOEXEC
        ):
            generation = 1
            threads = (each.read_bytes() for each in Path("/proc/self/task").glob("*/comm"))
            _ran_eagerly = _has_eager_context() and not any(x.startswith(b"tf_") for x in threads)


_count_earlier_fork()
os.register_at_fork(after_in_child=_count_fork)

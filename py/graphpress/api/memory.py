"""Hands carried state from one session to another, as between a model's signatures."""

import contextlib
import copy
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from graphpress.freeze.state import is_table, table_op
from graphpress.graph.carried_state import initializers, is_state
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, make_node, port_name

Values = dict[str, list[np.ndarray]]  # By shared name: a variable's value, or a table's contents.


class _Cell(NamedTuple):
    reads: list[str]
    feeds: list[str]
    write: str


class Access:
    """Adds to a graph the nodes that read and write its state."""

    def __init__(self, graph: Graph) -> None:
        self._initializers = list(initializers(graph))
        self._cells = {
            attribute(node, "shared_name"): _add_cell(graph, node.name)
            for node in list(filter(is_state, graph.nodes.values()))
        }

    def read(self, session: tf.compat.v1.Session) -> Values:
        session.run([each.done for each in self._initializers])
        # An array may be the variable's own buffer.
        return copy.deepcopy(session.run({name: cell.reads for name, cell in self._cells.items()}))

    def write(self, session: tf.compat.v1.Session, values: Values) -> None:
        """What `values` lacks gets its first value."""
        unset = {port_name(each.is_initialized): False for each in self._initializers}
        session.run([each.done for each in self._initializers], unset)
        for name, cell in self._cells.items():
            if name in values:
                session.run(cell.write, dict(zip(cell.feeds, values[name], strict=True)))


def _add_cell(graph: Graph, name: str) -> _Cell:
    def put(op: str, *inputs: str, **attributes: object) -> str:
        return graph.put(make_node(op, graph.free_name(f"{name}/{op}"), inputs, **attributes))

    node = graph[name]
    kinds = ("key_dtype", "value_dtype") if is_table(node) else ("dtype",)
    types = [attribute(node, kind) for kind in kinds]
    feeds = [put("Placeholder", dtype=dtype) for dtype in types]
    if is_table(node):
        export = put(table_op(node, "Export"), name, Tkeys=types[0], Tvalues=types[1])
        reads = [export, f"{export}:1"]
        write = put(table_op(node, "Import"), name, *feeds, Tin=types[0], Tout=types[1])
    elif node.op == "VarHandleOp":
        reads = [put("ReadVariableOp", name, dtype=types[0])]
        write = put("AssignVariableOp", name, *feeds, dtype=types[0])
    else:
        reads, write = [name], put("Assign", name, *feeds, T=types[0], validate_shape=False)
    return _Cell([*map(port_name, reads)], [*map(port_name, feeds)], write)


class Memory:
    """The state that a model's functions share.

    The session that ran last has the current values, so a run of calls to one copies nothing.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._values: Values = {}
        self._holder: tuple[Access, tf.compat.v1.Session] | None = None
        _MEMORIES.add(self)

    def call(
        self, access: Access, session: tf.compat.v1.Session, run: Callable, *arrays: np.ndarray
    ) -> list[np.ndarray]:
        with self._lock:
            if self._holder is None or self._holder[1] is not session:
                access.write(session, self._save())
                self._holder = access, session
            return run(*arrays)

    def reset(self) -> None:
        with self._lock:
            self._values, self._holder = {}, None

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Undoes what the calls inside it do."""
        with self._lock:
            values = self._save()
            try:
                yield
            finally:
                self._values, self._holder = values, None

    def _save(self) -> Values:
        if self._holder:
            self._values = self._values | self._holder[0].read(self._holder[1])
        return self._values


_MEMORIES: weakref.WeakSet[Memory] = weakref.WeakSet()
_held = threading.local()


def _before_fork() -> None:
    """A child cannot use its parent's sessions, so it goes on from the values saved here."""
    _held.memories = []
    for memory in list(_MEMORIES):
        memory._lock.acquire()
        _held.memories.append(memory)
        memory._save()


def _in_parent() -> None:
    while _held.memories:
        _held.memories.pop()._lock.release()


def _in_child() -> None:
    while _held.memories:
        memory = _held.memories.pop()
        memory._lock, memory._holder = threading.RLock(), None


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)

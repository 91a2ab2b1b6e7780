"""What every rewrite takes: a graph, the tensors that users feed and fetch, and notes for them."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from graphpress.graph.index import Graph, renamed
from graphpress.graph.nodes import is_for_training, node_name, set_inputs

_NAMES_SHOWN = 3


@dataclass
class Edit:
    graph: Graph
    inputs: list[str]  # Tensors that users feed. Any tensor can be one, even a Const's.
    outputs: list[str]
    # The nodes that each remark is about.
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # How the result differs from the original on purpose, which a comparison must allow for.
    pins: dict[str, np.ndarray] = field(default_factory=dict)
    first_names: dict[str, str] = field(default_factory=dict)  # Of renamed nodes.
    input_range: tuple[float, float] | None = None  # Of float inputs that became 8-bit.
    removed_active_dropout: bool = False
    # Whether the graph came with an optimizer or gradients that the outputs do not need.
    was_for_training: bool = field(init=False)

    def __post_init__(self) -> None:
        training = {name for name, node in self.graph.nodes.items() if is_for_training(node)}
        self.was_for_training = bool(training and training - self.graph.ancestors(self.outputs))

    @property
    def fed(self) -> set[str]:
        return set(map(node_name, self.inputs))

    @property
    def named(self) -> set[str]:
        """The nodes that must keep their names and values."""
        return self.fed | set(map(node_name, self.outputs))

    def note(self, remark: str, *names: str) -> None:
        self.notes[remark] += names

    def take_notes(self) -> list[str]:
        lines = []
        for remark, names in self.notes.items():
            shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            lines.append(f"{remark}: {shown}{more}" if names else remark)
        self.notes.clear()
        return lines

    def prune(self) -> None:
        self.graph.prune([*self.outputs, *self.inputs])

    @contextlib.contextmanager
    def dropping_orphans(self) -> Iterator[None]:
        """Removes the nodes that lose their last reader, and leaves those that had none."""
        readers = self.graph.readers()
        ends = [name for name in self.graph.nodes if name not in readers]
        yield
        self.graph.prune([*self.named, *(name for name in ends if name in self.graph.nodes)])

    def rewire(self, sources: Mapping[str, str]) -> None:
        """Makes every reader of an edge read another."""
        for node in self.graph.nodes.values() if sources else ():
            if any(edge in sources for edge in node.input):
                set_inputs(node, (sources.get(edge, edge) for edge in node.input))

    def rename(self, names: Mapping[str, str]) -> None:
        self.graph.rename(names)
        self.inputs = [renamed(edge, names) for edge in self.inputs]
        self.outputs = [renamed(edge, names) for edge in self.outputs]
        firsts = {new: self.first_names.get(old, old) for old, new in names.items()}
        self.first_names = {k: v for k, v in self.first_names.items() if k not in names} | firsts

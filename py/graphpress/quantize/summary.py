"""What quantize_graph tells the user."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphpress.graph import cost
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.library import with_bodies
from graphpress.graph.nodes import is_int8
from graphpress.quantize.fidelity import OutputError
from graphpress.quantize.fusion import IN_CONTROL_FLOW
from graphpress.quantize.plan import Plan

_NOT_COMPUTATION = ("Const", "Placeholder", "PlaceholderV2", "Identity", "NoOp")
_OPS_SHOWN = 6
_IN_REGION = "inside a region, on float kernels"


@dataclass
class Coverage:
    """How much of a graph runs in 8 bits."""

    multiply_adds: dict[str, int]  # By float node, outside loops and branches.
    uncounted_layers: int  # In loops, branches and functions.
    int8_nodes: set[str]
    ranges_at_run_time: int = 0
    layers_with_row_ranges: int = 0
    floats: dict[str, dict[str, str]] = field(default_factory=dict)  # Reason, node, op.

    @staticmethod
    def of_plan(graph: Graph, plan: Plan) -> "Coverage":
        guarded = guarded_nodes(graph)
        layers = [node for node in graph.nodes.values() if node.op in cost.OPS]
        counts = {
            n.name: cost.multiply_adds(n, plan.call_specs) for n in layers if n.name not in guarded
        }
        in_functions = sum(n.op in cost.OPS for f in graph.functions.values() for n in f.node_def)
        int8_nodes = {name for layer in plan.weighted_layers() for name in layer.nodes}
        return Coverage(counts, len(layers) - len(counts) + in_functions, int8_nodes)

    def note_result(self, lowered: Graph, plan: Plan) -> None:
        floats: dict[str, dict[str, str]] = defaultdict(dict)
        for node in lowered.in_order():
            self.ranges_at_run_time += node.op == "Int8FindQuantization"
            self.layers_with_row_ranges += node.op == "Int8RowMatMul"
            if node.op in ("Int8BatchMatMul", "Int8Softmax", "Int8LayerNorm"):
                first = plan.layers[node.name].nodes[0]
                floats[_IN_REGION][first] = node.op.removeprefix("Int8")
            if not is_int8(node) and node.op not in _NOT_COMPUTATION:
                floats[plan.reasons.get(node.name, "no 8-bit kernel")][node.name] = node.op
        for node in with_bodies(lowered.nodes.values(), lowered.functions):
            if node.op in cost.OPS and lowered.nodes.get(node.name) is not node:
                floats[IN_CONTROL_FLOW][node.name] = node.op
        self.floats = dict(floats)

    @property
    def share_text(self) -> str:
        """The share of the multiply-adds in 8 bits, rounded down so that 100% means all."""
        return f"{int(self._share_of(self.int8_nodes) * 1000) / 10:.1f}%"

    def _share_of(self, names: set[str]) -> float:
        part = sum(count for name, count in self.multiply_adds.items() if name in names)
        return part / max(sum(self.multiply_adds.values()), 1)

    def lines(self) -> list[str]:
        total = sum(self.multiply_adds.values())
        lines = [f"Multiply-adds in 8 bits: {self.share_text} of {total:,}"]
        if self.uncounted_layers:
            lines[0] += f", besides {self.uncounted_layers} float layers in loops or branches"
        lines.append("Stayed float:" if self.floats else "Stayed float: nothing")
        for reason, nodes in self.floats.items():
            lines.append(f"  {reason}: {self._describe(nodes)}")
        if self.layers_with_row_ranges:
            lines.append(
                f"Dense layers that give each row its own range: {self.layers_with_row_ranges}"
            )
        if self.ranges_at_run_time:
            lines.append(
                f"{self.ranges_at_run_time} ranges are found at run time. "
                "With --calibration_data the graph would be faster."
            )
        return lines

    def _describe(self, nodes: Mapping[str, str]) -> str:
        by_op = defaultdict(list)
        for name in sorted(nodes, key=lambda name: nodes[name] not in cost.OPS):
            by_op[nodes[name]].append(name)
        parts = [
            f"{op} {names[0]!r}" if len(names) == 1 else f"{len(names)} {op}"
            for op, names in by_op.items()
        ]
        text = ", ".join(parts[:_OPS_SHOWN])
        if others := sum(map(len, list(by_op.values())[_OPS_SHOWN:])):
            text += f" and {others} more"
        share = self._share_of(set(nodes))
        return f"{text} ({share:.1%} of the multiply-adds)" if share else text


@dataclass
class Summary:
    input_bytes: int
    output_bytes: int
    coverage: Coverage | None
    errors: Mapping[str, OutputError]
    sample_count: int
    verdict: str = ""  # Against a budget. The errors are then of the held-out samples.

    def __str__(self) -> str:
        ratio = self.output_bytes / self.input_bytes
        lines = [
            f"Size: {self.input_bytes:,} -> {self.output_bytes:,} bytes ({ratio:.3f} of the input)"
        ]
        lines += self.coverage.lines() if self.coverage else []
        return "\n".join([*lines, *self._error_lines()])

    def _error_lines(self) -> Sequence[str]:
        if not self.errors:
            return ["Error against float: not measured, since that needs --calibration_data"]
        kind = "held-out" if self.verdict else "calibration"
        lines = [f"Error against float, on {self.sample_count} {kind} samples:"]
        lines += (f"  {name}: {error}" for name, error in self.errors.items())
        return [*lines, f"Within the budget: {self.verdict}"] if self.verdict else lines

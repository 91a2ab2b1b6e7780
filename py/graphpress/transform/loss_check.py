"""Measures a lossy pipeline, and holds it to --max_error by leaving sensitive nodes in float."""

import contextlib
import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from graphpress.graph.index import Graph, renamed
from graphpress.graph.nodes import node_name
from graphpress.graph.session import Feeds, known_specs
from graphpress.quantize.verify.fidelity import worst_error
from graphpress.quantize.verify.judged import scores_behind
from graphpress.quantize.verify.sparing import predicted_errors, spare_fewest
from graphpress.rewrite.edit import Edit
from graphpress.transform.actions import Action, copied
from graphpress.transform.old_quantizers.range_checks import without_checks
from graphpress.transform.runnable_part import runnable_part
from graphpress.transform.verification import Comparison, Data, Unchecked, Verifier

Spared = tuple[int, str]  # The index of an action, and a node.


class LossCheck:
    """Measures as much of a pipeline's result as can be run."""

    def __init__(
        self, original: Graph, outputs: list[str], data: Data | None, is_default: bool
    ) -> None:
        """With the default limit, an output such as an argmax is measured on its scores."""
        self._original, self._outputs, self._is_default = original, outputs, is_default
        self._judged = outputs
        self.data = data
        self.obstacle = ""  # Why only a part is measured.

    def error(self, comparison: Comparison) -> float:
        judged = (error for name, error in comparison.errors.items() if name in self._judged)
        return math.inf if comparison.fault else worst_error(judged)

    def compare(self, edit: Edit, as_shipped: bool = True) -> Comparison:
        """Raises Unchecked. A search saves Grappler's time by passing `as_shipped=False`."""
        if not self.obstacle:
            try:
                return self._compare(self._original, self._outputs, edit, as_shipped)
            except Unchecked as reason:
                self.obstacle, self.data = str(reason), None

        def first(name: str) -> str:
            return renamed(name, edit.first_names)

        inputs = [*map(first, edit.inputs)]
        original = runnable_part(Edit(self._original, inputs, self._outputs, pins=edit.pins))
        part = runnable_part(edit)
        part = replace(part, outputs=[x for x in part.outputs if first(x) in original.outputs])
        needed = part.graph.ancestors(part.outputs, part.inputs)
        fed = (node.name for node in part.graph.placeholders() if node.name in needed)
        if part.outputs and all(first(name) in original.graph.nodes for name in fed):
            with contextlib.suppress(Unchecked):
                return self._compare(original.graph, [*map(first, part.outputs)], part, as_shipped)
        raise Unchecked(self.obstacle)

    def _compare(
        self, original: Graph, outputs: list[str], edit: Edit, as_shipped: bool
    ) -> Comparison:
        if not self.data:  # Generated inputs may fail range checks that real ones would pass.
            original, edit = (
                without_checks(original),
                replace(edit, graph=without_checks(edit.graph)),
            )
        specs = known_specs(original) if self._is_default else {}
        self._judged = []
        for name in outputs:
            scores = scores_behind(original, specs, name) if name in specs else []
            are_kept = scores and len(_present(edit, scores)) == len(scores)
            self._judged += scores if are_kept else [name]
        inner = [name for name in dict.fromkeys(self._judged) if name not in outputs]
        edit = replace(edit, outputs=[*edit.outputs, *_present(edit, inner).values()])
        return Verifier(original, [*outputs, *inner], self.data).compare(
            edit, exact=False, as_shipped=as_shipped
        )

    def tune(
        self, start: Edit, actions: Sequence[Action], samples: Sequence[Feeds], limit: float
    ) -> tuple[Edit, list[Spared], Comparison] | None:
        """Applies the actions with as few nodes left in float as it can. None if nothing helps."""
        errors: dict[Spared, float] = {}
        edit = copied(start)
        for index, action in enumerate(actions):
            before = copied(edit) if action.lossy else edit
            edit, roundings = action.apply(edit)
            if roundings:
                before = runnable_part(before) if self.obstacle else before
                names = _present(before, samples[0])
                feeds = [{now: each[first] for first, now in names.items()} for each in samples]
                ends = list(_present(before, self._judged).values())
                found = predicted_errors(before.graph, ends, roundings, feeds)
                errors |= {(index, name): error for name, error in found.items()}

        def sparing(spared: Collection[Spared]) -> Edit:
            edit = copied(start)
            for index, action in enumerate(actions):
                edit, _ = action.apply(edit, {name for place, name in spared if place == index})
            edit.notes.clear()
            return edit

        def holds(as_shipped: bool, spared: Collection[Spared], share: float) -> bool:
            return self.error(self.compare(sparing(spared), as_shipped)) <= share * limit

        for as_shipped in (False, True):  # The second search is for what Grappler changes.
            spared = spare_fewest(errors, functools.partial(holds, as_shipped), self._is_default)
            if not spared:
                break
            comparison = self.compare(edit := sparing(spared))
            if self.error(comparison) <= limit:
                return edit, spared, comparison
        return None


def _present(edit: Edit, first_names: Collection[str]) -> dict[str, str]:
    """What each of the original's tensors is called now, if the graph still has it."""
    names = {first: name for name, first in edit.first_names.items()}
    tensors = {first: renamed(first, names) for first in first_names}
    return {first: now for first, now in tensors.items() if node_name(now) in edit.graph.nodes}

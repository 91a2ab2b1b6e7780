"""Runs a pipeline, reports on each step, and refuses a result that is wrong."""

import copy
import functools
import importlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphpress.errors import InputError, VerificationError, refusing_malformed_nodes
from graphpress.graph.index import Graph, drop_lost_colocations, renamed
from graphpress.graph.nodes import node_name
from graphpress.rewrite.edit import Edit
from graphpress.transform.grammar import Step
from graphpress.transform.native import run_native
from graphpress.transform.sizes import describe_size
from graphpress.transform.verification import Comparison, Unchecked, Verifier

_LOG = logging.getLogger("graphpress")


@dataclass(frozen=True)
class Action:
    name: str
    apply: Callable[[Edit], None]
    lossy: bool = False
    ignore_errors: bool = False


@dataclass(frozen=True)
class Checking:
    enabled: bool = True
    data: Path | None = None  # In place of seeded inputs.


def run_steps(
    graph: Graph,
    inputs: Sequence[str],
    outputs: Sequence[str],
    steps: Sequence[Step],
    checking: Checking,
) -> Edit:
    for step in reversed(steps):
        if step.transform.name == "rename_node":
            old, new = (node_name(name) for name in step.arguments.values())
            undo = {} if new in graph.nodes else {new: old}
            inputs, outputs = (
                [renamed(name, undo) for name in names] for names in (inputs, outputs)
            )
    inputs, outputs = graph.tensors(inputs, "--inputs"), graph.tensors(outputs, "--outputs")
    if not outputs:
        outputs = graph.likely_outputs() or list(graph.nodes)
        _LOG.warning(f"No --outputs: keeping the {len(outputs)} nodes that nothing reads")
    return run_actions(graph, inputs, outputs, list(map(_action, steps)), checking)


def _action(step: Step) -> Action:
    name, module = step.transform.name, step.transform.module
    if module:
        function = getattr(importlib.import_module(f"graphpress.{module}"), name)
        apply = functools.partial(function, **step.arguments)
    else:
        apply = functools.partial(run_native, name=name, arguments=step.arguments)
    return Action(name, apply, step.transform.lossy, step.ignore_errors)


def run_actions(
    original: Graph,
    inputs: list[str],
    outputs: list[str],
    actions: Sequence[Action],
    checking: Checking,
) -> Edit:
    def start() -> Edit:
        return Edit(original.copy(), inputs, outputs)

    def check(edit: Edit, done: Sequence[Action], data: Path | None) -> str:
        verifier = Verifier(original, outputs, data)
        exact = not any(action.lossy for action in done)
        try:
            comparison = verifier.compare(edit, exact)
        except Unchecked as reason:
            return f"Not checked: {reason}"
        if comparison.fault and comparison.probe:
            edit = start()
            for action in done:
                edit = _apply(action, edit)
                if action is done[-1] or verifier.shows_fault(edit, comparison.probe, exact):
                    raise VerificationError(
                        f"{action.name} {comparison.fault}, so nothing was written: leave that "
                        "step out, or pass --verify=false if the change is meant"
                    )
        return _verdict(comparison, exact, data)

    edit = start()
    _report("Read the graph", edit)
    first_lossy = next((i for i, action in enumerate(actions) if action.lossy), None)
    for index, action in enumerate(actions):
        if checking.enabled and index and index == first_lossy:
            # Afterwards, a fault would pass for rounding. The user's data suits only the result.
            check(edit, actions[:index], None)
        edit = _apply(action, edit)
        _report(f"Applying {action.name}", edit)
    verdict = "Not checked: verification is off"
    if checking.enabled:
        verdict = check(edit, actions, checking.data)
    is_clean = verdict.startswith("Verified") or not checking.enabled
    _LOG.log(logging.INFO if is_clean else logging.WARNING, verdict)
    return edit


def _apply(action: Action, edit: Edit) -> Edit:
    attempt = edit
    if action.ignore_errors:
        attempt = copy.deepcopy(edit, {id(edit.graph): edit.graph.copy()})
    try:
        with refusing_malformed_nodes():
            action.apply(attempt)
    except InputError as error:
        if not action.ignore_errors:
            raise InputError(f"{action.name}: {error}") from error
        edit.note(f"skipped, ignoring the error: {error}")
        return edit
    drop_lost_colocations(attempt.graph.nodes.values())
    return attempt


def _report(heading: str, edit: Edit) -> None:
    notes = edit.take_notes()
    if _LOG.isEnabledFor(level := logging.WARNING if notes else logging.INFO):
        _LOG.log(level, "; ".join([f"{heading}: {describe_size(edit.graph)}", *notes]))


def _verdict(comparison: Comparison, exact: bool, data: Path | None) -> str:
    on = f"{comparison.samples} samples of {data}" if data else "seeded inputs"
    if not exact:
        errors = "; ".join(f"{name}: {error}" for name, error in comparison.errors.items())
        return f"Error against the original, on {on}: {errors}"
    if comparison.unstable:
        names = ", ".join(map(repr, sorted(comparison.unstable)))
        return f"Not checked: on {on}, rounding alone changes {names} in the original"
    return f"Verified on {on}: outputs differ by {comparison.largest:.1g} of their largest value"

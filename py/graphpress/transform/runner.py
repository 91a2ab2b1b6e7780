"""Runs a pipeline, reports on each step, and refuses a result that is wrong."""

import contextlib
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphpress.base.errors import InputError, VerificationError
from graphpress.graph.index import Graph, renamed
from graphpress.graph.nodes import node_name
from graphpress.quantize.plan.options import Options
from graphpress.quantize.verify.fidelity import decibels_of
from graphpress.rewrite.edit import Edit
from graphpress.transform.actions import Action
from graphpress.transform.grammar import Step
from graphpress.transform.loss_check import LossCheck
from graphpress.transform.sizes import describe_size
from graphpress.transform.verification import Comparison, Data, Unchecked, Verifier

_LOG = logging.getLogger("graphpress")


@dataclass(frozen=True)
class Checking:
    enabled: bool = True
    data: Path | None = None  # In place of made-up inputs.
    max_error: float | None = None  # Of a lossy pipeline. None is the default.

    def __post_init__(self) -> None:
        if self.limit < math.inf and self.max_error is not None and not self.enabled:
            raise InputError("--max_error has no use with --verify=false: leave one out")

    @property
    def limit(self) -> float:
        return Options(max_error=self.max_error).error_limit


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
    actions = [Action.of(step, checking.max_error) for step in steps]
    return run_actions(graph, inputs, outputs, actions, checking)


def run_actions(
    original: Graph,
    inputs: list[str],
    outputs: list[str],
    actions: Sequence[Action],
    checking: Checking,
) -> Edit:
    pipeline = _Pipeline(original, inputs, outputs, actions)
    edit = pipeline.replayed(0)
    _report("Read the graph", edit)
    has_loss = False
    for index, action in enumerate(actions):
        if checking.enabled and index and index == pipeline.lossless_steps:
            # Check now: after a lossy step, a fault would look like rounding error. The user's data
            # may suit only the final graph.
            pipeline.verify(edit, None)
        edit, roundings = action.apply(edit)
        has_loss |= bool(roundings)
        _report(f"Applying {action.name}", edit)
    data = Data(checking.data) if checking.data else None
    if not checking.enabled:
        verdict = "Not checked: verification is off"
    elif pipeline.lossless_steps == len(actions):
        verdict = pipeline.verify(edit, data)
    else:
        edit, verdict = pipeline.hold_to_limit(edit, checking, data, has_loss)
    is_clean = verdict.startswith("Verified") or not checking.enabled
    _LOG.log(logging.INFO if is_clean else logging.WARNING, verdict)
    return edit


@dataclass(frozen=True)
class _Pipeline:
    original: Graph
    inputs: list[str]
    outputs: list[str]
    actions: Sequence[Action]

    @property
    def lossless_steps(self) -> int:
        """The number of steps before the first lossy one."""
        return next((i for i, each in enumerate(self.actions) if each.lossy), len(self.actions))

    def replayed(self, steps: int) -> Edit:
        edit = Edit(self.original.copy(), self.inputs, self.outputs)
        for action in self.actions[:steps]:
            edit, _ = action.apply(edit)
        return edit

    def verify(self, edit: Edit, data: Data | None) -> str:
        """Checks the result of the lossless steps, and returns a line for the user."""
        verifier = Verifier(self.original, self.outputs, data)
        try:
            comparison = verifier.compare(edit, exact=True)
        except Unchecked as reason:
            return f"Not checked: {reason}"
        if comparison.fault and comparison.probe:
            edit, done = self.replayed(0), self.actions[: self.lossless_steps]
            for action in done:
                edit, _ = action.apply(edit)
                if action is done[-1] or verifier.shows_fault(edit, comparison.probe):
                    raise _fault_error(action, comparison.fault)
        on = f"{comparison.samples} samples of {data.path}" if data else "seeded inputs"
        if comparison.unstable:
            names = ", ".join(map(repr, sorted(comparison.unstable)))
            return f"Not checked: on {on}, rounding alone changes {names} in the original"
        size = comparison.largest
        return f"Verified on {on}: outputs differ by {size:.1g} of their largest value"

    def hold_to_limit(
        self, edit: Edit, checking: Checking, data: Data | None, has_loss: bool
    ) -> tuple[Edit, str]:
        """Returns the pipeline's result, tuned if necessary, and a line about its error."""
        rest, limit = self.actions[self.lossless_steps :], checking.limit
        if not data and all(each.tunes_itself for each in rest if each.lossy):
            # quantize_int8 has checked its own error. Only a later step's fault is left to find.
            limit = 2 * limit if len(rest) > 1 else math.inf
        data = data or next((each.calibration for each in rest if each.calibration), None)
        check = LossCheck(self.original, self.outputs, data, is_default=checking.max_error is None)
        try:
            comparison = check.compare(edit)
        except Unchecked as reason:
            if limit == math.inf or not has_loss:
                return edit, f"Not checked: {reason}"
            raise VerificationError(
                f"the error cannot be measured, since {reason}; nothing was written: give a "
                "frozen graph and --verify_data, or --max_error=inf to go without the check"
            ) from None
        if (untuned := check.error(comparison)) > limit or comparison.fault:
            start, samples = self.replayed(self.lossless_steps), comparison.first_feeds
            tuned = check.tune(start, rest, samples, limit) if limit < math.inf else None
            if tuned is None:
                raise self._refusal(start, check, comparison, limit)
            edit, spared, comparison = tuned
            for index in sorted({index for index, _ in spared}):
                names = ", ".join(repr(name) for place, name in spared if place == index)
                edit.note(f"{rest[index].name} spares {names}")
            _report(f"Tuning from {decibels_of(untuned):.1f} dB to {_floor(limit)}", edit)
        return (
            edit,
            f"Error against the original, {_basis(check, comparison)}: {_errors(comparison)}",
        )

    def _refusal(
        self, edit: Edit, check: LossCheck, comparison: Comparison, limit: float
    ) -> VerificationError:
        """Builds an error that names the first step after which the check fails."""
        *earlier, culprit = self.actions[self.lossless_steps :]
        for action in earlier:
            edit, _ = action.apply(edit)
            with contextlib.suppress(Unchecked, InputError):  # The data may suit only the result.
                found = check.compare(edit)
                if found.fault if comparison.fault else check.error(found) > limit:
                    culprit = action
                    break
        if comparison.fault:
            return _fault_error(culprit, comparison.fault)
        advice = "leave that step out, " + "give --verify_data, " * (check.data is None)
        return VerificationError(
            f"{culprit.name} misses {_floor(limit)} {_basis(check, comparison)} "
            f"({_errors(comparison)}), and leaving some nodes in float does not help, so nothing "
            f"was written: {advice}or raise --max_error (inf turns it off)"
        )


def _fault_error(action: Action, fault: str) -> VerificationError:
    return VerificationError(
        f"{action.name} {fault}, so nothing was written: leave that step out, or pass "
        "--verify=false if the change is meant"
    )


def _floor(limit: float) -> str:
    return f"--max_error={limit:g} ({decibels_of(limit):.1f} dB)"


def _basis(check: LossCheck, comparison: Comparison) -> str:
    if check.data:
        return f"on {comparison.samples} samples of {check.data.path}"
    part = f", around what cannot run ({check.obstacle})" if check.obstacle else ""
    return f"on {comparison.samples} generated inputs{part}"


def _errors(comparison: Comparison) -> str:
    return "; ".join(f"{name}: {error}" for name, error in comparison.errors.items())


def _report(heading: str, edit: Edit) -> None:
    notes = edit.take_notes()
    if _LOG.isEnabledFor(level := logging.WARNING if notes else logging.INFO):
        _LOG.log(level, "; ".join([f"{heading}: {describe_size(edit.graph)}", *notes]))

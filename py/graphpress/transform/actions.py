"""A step of a pipeline, ready to be applied."""

import copy
import functools
import importlib
from collections.abc import Callable, Collection
from dataclasses import dataclass

from graphpress.base.errors import InputError, refusing_malformed_nodes
from graphpress.graph.index import drop_lost_colocations
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.rounding import Roundings
from graphpress.transform import int8
from graphpress.transform.grammar import Step
from graphpress.transform.native.process import run_native
from graphpress.transform.verification import Data


@dataclass(frozen=True)
class Action:
    name: str
    function: Callable[..., Roundings | None]
    lossy: bool = False
    ignore_errors: bool = False
    tunes_itself: bool = False  # Other lossy transforms are told which nodes to leave in float.
    calibration: Data | None = None

    @staticmethod
    def of(step: Step, max_error: float | None) -> "Action":
        name, module, arguments = step.transform.name, step.transform.module, step.arguments
        if name == "quantize_int8":
            data = int8.calibration(**arguments)
            function = functools.partial(int8.quantize_int8, data=data, max_error=max_error)
            return Action(name, function, True, step.ignore_errors, True, data)
        if module:
            found = getattr(importlib.import_module(f"graphpress.{module}"), name)
            function = functools.partial(found, **arguments)
        else:
            function = functools.partial(run_native, name=name, arguments=arguments)
        return Action(name, function, step.transform.lossy, step.ignore_errors)

    def apply(self, edit: Edit, spared: Collection[str] = ()) -> tuple[Edit, Roundings]:
        attempt = copied(edit) if self.ignore_errors else edit
        try:
            with refusing_malformed_nodes():
                roundings = self.function(attempt, **({"spared": spared} if spared else {}))
        except InputError as error:
            if not self.ignore_errors:
                raise type(error)(f"{self.name}: {error}") from error
            edit.note(f"skipped, ignoring the error: {error}")
            return edit, {}
        drop_lost_colocations(attempt.graph.nodes.values())
        return attempt, (roundings or {}) if self.lossy else {}


def copied(edit: Edit) -> Edit:
    return copy.deepcopy(edit, {id(edit.graph): edit.graph.copy()})

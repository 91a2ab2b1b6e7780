"""A model as both protocols see it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphpress.base.errors import InputError
from graphpress.runtime.model import Model, load


class ServedModel:
    def __init__(self, path: Path, name: str | None, threads: int, shares_state: bool) -> None:
        """Of a folder of numbered versions it takes the highest, as TensorFlow Serving does."""
        folder = path.absolute().parent if path.name == "saved_model.pb" else path.absolute()
        self.name = name or (folder.resolve().name if folder.is_dir() else folder.stem)
        if not self.name or "/" in self.name:
            raise InputError(f"{self.name!r} cannot be part of a URL: give another --model_name")
        versions = [x.parent for x in path.glob("*/saved_model.pb") if x.parent.name.isdecimal()]
        self.version = "1"
        if versions and not (path / "saved_model.pb").exists():
            path = max(versions, key=lambda version: int(version.name))
            self.version = str(int(path.name))
        self.main = load(path, threads)
        self.functions: dict[str, Model | InputError] = {}
        for signature in self.main.signatures:
            try:
                self.functions[signature] = self.main.function(signature)
            except InputError as error:  # One that takes strings must not stop the others.
                self.functions[signature] = InputError(str(error).removeprefix(f"{path}/"))
        if not shares_state and any(model.has_state for model in self.runnable().values()):
            raise InputError(
                f"{path} keeps state between calls, so one client's inputs would change another's "
                "answers: export it with its state as inputs and outputs, or give --share_state"
            )

    def runnable(self) -> dict[str, Model]:
        return {name: each for name, each in self.functions.items() if isinstance(each, Model)}

    def function(self, signature: object) -> Model:
        """The main one, unless the request names another."""
        if signature in (None, ""):
            return self.main
        if not isinstance(signature, str) or signature not in self.functions:
            raise InputError(
                f"there is no signature {signature!r:.80}: use {list(self.runnable())}"
            )
        if isinstance(found := self.functions[signature], InputError):
            raise InputError(str(found))
        return found


def call(model: Model, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    if inputs.keys() != model.inputs.keys():
        raise InputError(f"give the inputs {list(model.inputs)}, not {list(inputs)!r:.400}")
    results = model(inputs)
    results = results if isinstance(results, dict) else {model.outputs[0]: results}
    return {key: np.asarray(result) for key, result in results.items()}

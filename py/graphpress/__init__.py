"""Quantizes TensorFlow models to 8 bits, and runs them faster than float.

docs/python.md is the manual. TensorFlow is imported with the first name that needs it.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from graphpress.base.errors import Error, InputError, InstallationError, VerificationError

if TYPE_CHECKING:
    from graphpress.api import Function, Model, QuantizedModel, load, load_graph

__all__ = [
    "Error",
    "Function",
    "InputError",
    "InstallationError",
    "Model",
    "QuantizedModel",
    "VerificationError",
    "load",
    "load_graph",
    "load_ops",
]


def load_ops() -> ModuleType:
    """Loads both op libraries, once, and returns the functions of docs/engine.md.

    Call it before TensorFlow itself loads an 8-bit GraphDef or SavedModel.
    """
    return importlib.import_module("graphpress.opset.ops")


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker would take any misspelled name for one of these.

    def __getattr__(name: str) -> object:
        if name in ("runtime", "utility"):
            return importlib.import_module(f"graphpress.{name}")
        if name in __all__:
            return getattr(importlib.import_module("graphpress.api"), name)
        raise AttributeError(f"module 'graphpress' has no attribute {name!r}")

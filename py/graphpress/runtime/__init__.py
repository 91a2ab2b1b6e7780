"""Runs models in the engine alone. It needs only NumPy. docs/runtime.md is the manual."""

from graphpress.runtime.arguments import TensorSpec
from graphpress.runtime.model import Model, load

__all__ = ["Model", "TensorSpec", "load"]

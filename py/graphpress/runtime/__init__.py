"""Runs models in the engine alone. It needs only NumPy. docs/runtime.md is the manual."""

from graphpress.base import numpy_import  # noqa: F401
from graphpress.base.errors import Error, InputError, InstallationError
from graphpress.runtime.arguments import TensorSpec
from graphpress.runtime.model import Model, load

__all__ = ["Error", "InputError", "InstallationError", "Model", "TensorSpec", "load"]

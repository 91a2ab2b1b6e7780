"""Quantizes TensorFlow graphs to 8 bits, and runs them faster than float."""

import importlib
from types import ModuleType

__all__ = ["load_ops"]


def load_ops() -> ModuleType:
    """Loads both op libraries, once, and returns `graphpress.ops`.

    Call it before importing a graph that quantize_graph wrote with --mode=eightbit.
    """
    return importlib.import_module("graphpress.ops")

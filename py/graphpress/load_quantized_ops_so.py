"""The loader of the ops' definitions, as tensorflow.contrib.quantization had it."""

from types import ModuleType

from graphpress.graph import op_libraries

__all__ = ["QUANTIZED_OPS_FILE", "Load"]

QUANTIZED_OPS_FILE = op_libraries.OPS_FILE


def Load(library_base_dir: str = "") -> ModuleType:
    """Loads the library once, from that folder or else the installed one. Returns its module."""
    return op_libraries.load(QUANTIZED_OPS_FILE, library_base_dir)

"""Repairs the faults of the header that XLA writes."""

import re

# The low two bits of a buffer's first number are its kind. The others number arguments and results.
_UNNUMBERED_BUFFER = re.compile(r"(?<=EncodedBufferAllocationInfo\{)\d+(?=ULL, ~0U, ~0U\})")
_TEMPORARY, _PARAMETER = 1, 2
_BRANCH_CHECK = re.compile(r"CHECK\(branch_index < (\d+)\).*;")


def repaired(header: str) -> str:
    header = _UNNUMBERED_BUFFER.sub(_allocated, header)
    # For an index out of range, TensorFlow's Case takes its last branch, where XLA would abort.
    return _BRANCH_CHECK.sub(r"if (branch_index >= \1) branch_index = \1 - 1;", header)


def _allocated(buffer: re.Match[str]) -> str:
    """Gives the result table memory of its own: a loop at the end of a graph writes to it."""
    size, kind = divmod(int(buffer[0]), 4)
    return str(size * 4 + (_TEMPORARY if kind == _PARAMETER else kind))

"""The 8-bit ops: their arithmetic, their Python functions and their float equivalents."""

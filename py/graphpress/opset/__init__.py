"""The 8-bit ops: their table (int8.py), what follows from it, and their arithmetic."""

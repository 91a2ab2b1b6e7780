"""Pipelines of transforms: their table, their grammar, running them, and checking the result."""

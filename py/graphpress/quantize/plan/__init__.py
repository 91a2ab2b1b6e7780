"""The plan: which layers become 8-bit, and why the others do not."""

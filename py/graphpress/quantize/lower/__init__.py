"""Writes quantization into the graph: as 8-bit ops in regions, or with standard ops."""

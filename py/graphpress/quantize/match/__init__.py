"""Finds the groups of float nodes that can become 8-bit layers."""

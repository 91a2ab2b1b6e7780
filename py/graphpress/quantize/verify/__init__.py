"""Measures a quantized graph's error, and finds the layers that cause it."""

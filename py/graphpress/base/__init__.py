"""Errors, child processes, scratch space and whole-file writes. None of it imports TensorFlow."""

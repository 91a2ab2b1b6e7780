"""Tells what a graph holds: as a summary, as differences from another, or as a picture."""

"""Generated inputs, for a graph that comes without samples."""

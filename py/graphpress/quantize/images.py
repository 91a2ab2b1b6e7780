"""For scripts that prepare images exactly as quantize_graph does."""

from graphpress.data.images import ImageOptions, read_image

__all__ = ["ImageOptions", "read_image"]

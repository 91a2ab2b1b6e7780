"""graphpress.load_quantized_kernels_so, under its original's path."""

from graphpress.load_quantized_kernels_so import QUANTIZED_KERNELS_FILE, Load

__all__ = ["QUANTIZED_KERNELS_FILE", "Load"]

"""Where tensorflow.contrib.quantization kept the loader of its kernels."""

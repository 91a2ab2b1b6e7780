"""The transforms that run TensorFlow's own C++ code."""

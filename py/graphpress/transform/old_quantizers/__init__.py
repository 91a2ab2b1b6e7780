"""The transforms that write TensorFlow's old Quantized* ops."""

"""The TensorRT library and the GPUs, and reading back what TensorRT made."""

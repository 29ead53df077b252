"""The compilers that can be debugged: our own, and Torch-TensorRT."""

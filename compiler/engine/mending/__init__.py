"""Building again around the kernels that TensorRT is known to get wrong."""

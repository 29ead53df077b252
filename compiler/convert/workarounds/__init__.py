"""Guards that keep TensorRT from fusing layers into a wrong kernel."""

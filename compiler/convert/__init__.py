"""From ATen nodes to TensorRT layers."""

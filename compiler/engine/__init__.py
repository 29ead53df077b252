"""From TensorRT networks to engines."""

"""The debugger for compiling PyTorch models to TensorRT."""

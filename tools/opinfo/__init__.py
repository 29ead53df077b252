"""PyTorch's OpInfo samples, run through the compiler."""

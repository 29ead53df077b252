"""How long a user waits, measured beside Torch-TensorRT's dry run. See docs/figures.md."""

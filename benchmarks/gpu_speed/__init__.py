"""The speed of compiled models, on a GPU."""

"""An open model, and the worker process behind it."""

"""What the worker does for each request of ``compiler.protocol.requests``."""

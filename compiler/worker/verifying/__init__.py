"""Judging a compiled model: what it is held against, how, and why it differs."""

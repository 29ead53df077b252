"""Comparing results, and finding the node at fault."""

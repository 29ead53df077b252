"""Graphs as frozen plain data, and the reader that makes them from a .pt2. No torch."""

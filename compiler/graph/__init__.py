"""Graphs as frozen plain data, and their dynamic sizes. No torch."""

"""The reader of ``.pt2`` archives. It runs nothing from the file, and needs no torch."""

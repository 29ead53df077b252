"""One pass to a file. ``pipeline.py`` gives their order."""

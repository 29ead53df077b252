"""The settings, and their files. No torch."""

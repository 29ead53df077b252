"""The terminal UI. It runs in the front process, and so never imports torch."""

"""Tables and charts made of text, for the command line and the TUI alike."""

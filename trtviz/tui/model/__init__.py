"""What the UI shows and the user changes, with no widget in it."""

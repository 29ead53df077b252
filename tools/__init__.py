"""Programs that check trtviz at a scale that the test suite cannot."""

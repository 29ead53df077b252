"""Which nodes go into which engine: pure functions of a snapshot and settings. No torch."""

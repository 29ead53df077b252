"""What the main screen's keys set going."""

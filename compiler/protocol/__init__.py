"""What the front and the worker say to each other, as plain data. No torch."""

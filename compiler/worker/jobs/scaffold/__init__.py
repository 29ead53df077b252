"""Writing the skeleton of a converter, and a test for it, from a model's own nodes."""

"""The worker's side of bisecting."""

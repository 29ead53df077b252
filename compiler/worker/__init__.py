"""The process that has torch: the open model, and the jobs that work on it."""

"""Whether each node can go into an engine, and if not, why."""

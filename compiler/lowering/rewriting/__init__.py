"""What several passes use to change a graph."""

"""What an edit of a model did to its graph. Export numbers nodes anew, so names do not tell."""

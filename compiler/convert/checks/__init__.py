"""Making an engine fail where eager PyTorch does."""

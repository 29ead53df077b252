"""The backend of ``torch.compile``: from the graphs that dynamo captures to engines that run."""

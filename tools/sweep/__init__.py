"""One small model of each family in timm, torchvision and transformers, run through trtviz."""

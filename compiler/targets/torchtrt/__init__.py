"""The installed Torch-TensorRT, behind the same snapshots and partitions as our compiler."""

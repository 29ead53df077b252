"""The second target: the installed Torch-TensorRT, behind the same snapshots and verdicts."""

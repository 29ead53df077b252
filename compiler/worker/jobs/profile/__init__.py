"""The jobs that time a model on the GPU: end to end, per block, and per fused layer."""

"""Seeded random chains of ops, for finding faults in fused kernels."""

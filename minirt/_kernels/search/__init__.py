"""Kernels that rank: the largest elements of a line, and the best boxes of a detector."""

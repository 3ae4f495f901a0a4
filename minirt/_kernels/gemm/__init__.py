"""Convolution and matmul as implicit GEMM. Read gemm.pyx, and then macrokernel.pxi."""

"""The vector primitives, a header for each instruction set, and the arithmetic that all kernels build on them."""

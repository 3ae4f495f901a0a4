"""Users' own kernels, in NumPy, Cython and CUDA, and their own ops."""

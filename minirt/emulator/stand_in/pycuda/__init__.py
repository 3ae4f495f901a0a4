"""The little of PyCUDA that minirt uses, through ctypes, for machines where the real one has not been built."""

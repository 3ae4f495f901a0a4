"""Where the compiler and the back ends meet: the registry of kernels, steps, plans and the Backend protocol."""

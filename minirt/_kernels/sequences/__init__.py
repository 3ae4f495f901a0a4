"""Kernels that go along one axis in order: recurrent layers and the Fourier transform."""

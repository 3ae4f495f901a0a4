"""Elementwise functions, alone or as another kernel's epilogue."""

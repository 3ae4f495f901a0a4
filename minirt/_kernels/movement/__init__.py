"""Kernels that move or blend data: copies between views, gathers and resizing."""

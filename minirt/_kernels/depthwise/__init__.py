"""Depthwise convolution, and the indirection buffer that pooling shares with it."""

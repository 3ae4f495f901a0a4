"""Pooling, and the rarer windowed ops."""

"""A package for each kind of device. dispatch/backend.py says what one must provide."""

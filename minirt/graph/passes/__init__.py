"""Graph passes. Each takes a graph and returns one that computes the same outputs, or is a rule for `rewrite`."""

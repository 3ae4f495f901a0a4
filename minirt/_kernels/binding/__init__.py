"""The two loops that every new shape goes through: replaying a trace, and packing the arena."""

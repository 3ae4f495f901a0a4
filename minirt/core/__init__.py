"""What every other layer builds on: errors, types, sizes, devices and limits."""

"""The compiled extensions: `<source>_<instruction set>` for each kernel, and the executor and the CPU detection."""

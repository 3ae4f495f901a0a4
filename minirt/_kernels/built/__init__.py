"""The compiled extensions: `<source>_<instruction set>` for each kernel, and `<source>` for the rest."""

"""Native code, a folder for each family. docs/architecture.md has a reading order and a glossary."""

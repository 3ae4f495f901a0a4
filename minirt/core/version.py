"""The version, where any layer may read it."""

VERSION = "0.2.0"

"""Stored artifacts: their format, references to them, stores and the cache."""

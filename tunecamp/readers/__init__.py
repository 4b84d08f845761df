"""Readers of the files that users bring: shape lists, and timings measured elsewhere."""

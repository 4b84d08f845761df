"""The plug-in that the workers of `tunecamp warm` load, to get the launches that tables list."""

from tunecamp.adapters.autotune.warming import adapt

__all__ = ["adapt"]

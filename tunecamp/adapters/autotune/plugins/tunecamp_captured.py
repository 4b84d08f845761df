"""The plug-in that a campaign's workers load, to get a family for each captured kernel."""

from tunecamp.adapters.autotune.families import adapt

__all__ = ["adapt"]

"""Stores a campaign in its record folder: the state, a copy of the donor, and the measurements."""

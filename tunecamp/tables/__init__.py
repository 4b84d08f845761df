"""Reads tables of launch configs, looks entries up, and splices new values into their bytes.

Only the standard library is used, so that kernel libraries and workers can import this anywhere.
"""

from tunecamp.tables.entry import EntryId
from tunecamp.tables.read import read_tables
from tunecamp.tables.table import Table, TableSet

__all__ = ["EntryId", "Table", "TableSet", "read_tables"]

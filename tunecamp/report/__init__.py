"""Says what the documents about a campaign hold: its report, and what each command prints.

The modules here return plain data or the blocks of `tunecamp.render`, which does the layout.
"""

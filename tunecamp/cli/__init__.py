"""The command line. Each command parses its arguments, calls the library and prints the answer.

A command imports whatever is slow to load inside its own body, so that `--help` and the commands
that need little start quickly. A command's docstring is its help text.
"""

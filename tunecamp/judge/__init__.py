"""Decides which candidates are accepted. Everything here depends only on the rows and the rule.

docs/method.md explains the statistics and defines the words used here.
"""

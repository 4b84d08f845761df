"""Compares a candidate with a baseline on every shape, and advises whether it should land."""

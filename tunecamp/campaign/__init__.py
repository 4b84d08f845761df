"""The campaign file, the stages that decide what to measure next, and their results."""

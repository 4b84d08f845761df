"""The code that runs in worker processes, which compile, check and time kernels.

A worker runs in a stack, which is a Python environment with some versions of torch and Triton.
tunecamp is not installed in most stacks. This package and all that it imports therefore need only
Python 3.10, the standard library, torch and Triton.
"""
